-- The same as on Postgres, whose migration explains them.
CREATE INDEX users ON streams (tenant, stream) WHERE type = 'user';

CREATE TABLE said (
    tenant INTEGER NOT NULL,
    stream INTEGER NOT NULL,
    day INTEGER NOT NULL,
    earliest INTEGER NOT NULL,
    latest INTEGER NOT NULL,
    PRIMARY KEY (tenant, stream, day)
) STRICT, WITHOUT ROWID;

CREATE INDEX said_by_time ON said (tenant, latest, stream) WHERE latest >= earliest;

CREATE TABLE said_ends (tenant INTEGER PRIMARY KEY, position INTEGER NOT NULL) STRICT;
