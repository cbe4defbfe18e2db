-- The same as on Postgres, whose migration explains them.
CREATE TABLE family_times (
    tenant INTEGER NOT NULL,
    root INTEGER NOT NULL,
    owner INTEGER NOT NULL,
    latest INTEGER NOT NULL,
    position INTEGER NOT NULL,
    spoken INTEGER NOT NULL,
    PRIMARY KEY (tenant, root)
) STRICT, WITHOUT ROWID;

CREATE INDEX families_by_time ON family_times (tenant, latest, root);

CREATE INDEX families_by_user ON family_times (tenant, owner, latest, root) WHERE owner <> 0;

CREATE INDEX families_by_change ON family_times (tenant, position);

DELETE FROM said;

DELETE FROM said_ends;

DROP INDEX IF EXISTS rewrites;

CREATE INDEX rewrites ON events (tenant)
WHERE kind IN ('retracted', 'message-removed') OR (kind = 'message-appended' AND schema = 2);

CREATE TABLE rewriters (
    tenant INTEGER NOT NULL,
    root INTEGER NOT NULL,
    stream INTEGER NOT NULL,
    position INTEGER NOT NULL,
    PRIMARY KEY (tenant, root, stream)
) STRICT, WITHOUT ROWID;

CREATE INDEX rewriters_by_position ON rewriters (tenant, position);

DROP INDEX streams_by_family;

CREATE INDEX streams_by_family ON streams (tenant, root, base) WHERE parent <> 0;
