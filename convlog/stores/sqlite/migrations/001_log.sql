-- The same tables as on Postgres, whose migration explains them.
CREATE TABLE store (one INTEGER PRIMARY KEY DEFAULT 1 CHECK (one = 1), secret BLOB NOT NULL) STRICT;

CREATE TABLE tenants (
    tenant INTEGER PRIMARY KEY,
    epoch INTEGER NOT NULL DEFAULT 0,
    name BLOB NOT NULL UNIQUE,
    sealed BLOB NOT NULL
) STRICT;

CREATE TABLE streams (
    tenant INTEGER NOT NULL,
    stream INTEGER NOT NULL,
    parent INTEGER NOT NULL,
    root INTEGER NOT NULL,
    owner INTEGER NOT NULL,
    updated INTEGER NOT NULL,
    base INTEGER NOT NULL,
    version INTEGER NOT NULL,
    revision INTEGER NOT NULL DEFAULT 0,
    epoch INTEGER NOT NULL DEFAULT 0,
    type TEXT NOT NULL,
    link BLOB NOT NULL,
    revision_link BLOB NOT NULL DEFAULT x'',
    PRIMARY KEY (tenant, stream)
) STRICT, WITHOUT ROWID;

CREATE INDEX streams_by_activity ON streams (tenant, updated, stream) WHERE type = 'session';

CREATE INDEX streams_by_user ON streams (tenant, owner, updated, stream) WHERE type = 'session' AND owner <> 0;

CREATE INDEX streams_by_family ON streams (tenant, root) WHERE parent <> 0;

CREATE TABLE names (
    tenant INTEGER NOT NULL,
    stream INTEGER NOT NULL,
    name BLOB NOT NULL,
    sealed BLOB NOT NULL,
    PRIMARY KEY (tenant, stream),
    UNIQUE (tenant, name)
) STRICT, WITHOUT ROWID;

CREATE TABLE events (
    position INTEGER PRIMARY KEY,
    tenant INTEGER NOT NULL,
    stream INTEGER NOT NULL,
    micros INTEGER NOT NULL,
    owner INTEGER NOT NULL,
    version INTEGER NOT NULL,
    revision INTEGER NOT NULL,
    replaces INTEGER NOT NULL,
    schema INTEGER NOT NULL,
    kind TEXT NOT NULL,
    digest BLOB NOT NULL,
    link BLOB NOT NULL,
    body BLOB NOT NULL
) STRICT;

CREATE UNIQUE INDEX events_by_version ON events (tenant, stream, version);

CREATE INDEX events_by_position ON events (tenant) WHERE position > 0;

CREATE UNIQUE INDEX facts_by_revision ON events (tenant, owner, revision) WHERE revision <> 0;

CREATE INDEX facts_by_time ON events (tenant, owner, micros) WHERE owner <> 0;

CREATE INDEX landmarks ON events (tenant, stream, version)
WHERE kind IN ('started', 'forked', 'assigned', 'labelled', 'retracted');

CREATE INDEX approvals ON events (tenant, stream, kind) WHERE kind IN ('approval-requested', 'approval-decided');

CREATE TABLE marks (
    tenant INTEGER NOT NULL,
    scope INTEGER NOT NULL,
    name INTEGER NOT NULL,
    stream INTEGER NOT NULL,
    version INTEGER NOT NULL,
    PRIMARY KEY (tenant, scope, name)
) STRICT, WITHOUT ROWID;

CREATE TABLE snapshots (
    tenant INTEGER NOT NULL,
    stream INTEGER NOT NULL,
    version INTEGER NOT NULL,
    fold TEXT NOT NULL,
    sealed BLOB NOT NULL,
    PRIMARY KEY (tenant, stream, fold, version)
) STRICT;

CREATE VIEW directory AS
SELECT s.tenant, s.stream, s.type, n.name, n.sealed, s.parent, s.base, s.root, s.owner,
       s.version, s.link, s.updated, s.revision, s.revision_link, s.epoch
FROM streams s LEFT JOIN names n ON n.tenant = s.tenant AND n.stream = s.stream;

CREATE TRIGGER no_update BEFORE UPDATE ON events
WHEN coalesce(substr(NEW.body, 1, 1), x'') NOT IN (x'01', x'02') OR substr(OLD.body, 1, 1) = x'02'
  OR (NEW.position, NEW.tenant, NEW.stream, NEW.micros, NEW.owner, NEW.version, NEW.revision, NEW.replaces,
      NEW.schema, NEW.kind, NEW.digest, NEW.link)
  <> (OLD.position, OLD.tenant, OLD.stream, OLD.micros, OLD.owner, OLD.version, OLD.revision, OLD.replaces,
      OLD.schema, OLD.kind, OLD.digest, OLD.link)
BEGIN SELECT RAISE(ABORT, 'events is append-only'); END;

CREATE TRIGGER no_delete BEFORE DELETE ON events BEGIN SELECT RAISE(ABORT, 'events is append-only'); END;
