CREATE TABLE layouts (
    name TEXT NOT NULL,
    version INTEGER NOT NULL,
    layout TEXT NOT NULL,
    live INTEGER NOT NULL,
    obstacle TEXT,
    PRIMARY KEY (name, version)
) STRICT, WITHOUT ROWID;

CREATE TABLE cursors (
    name TEXT NOT NULL,
    version INTEGER NOT NULL,
    tenant INTEGER NOT NULL,
    position INTEGER NOT NULL,
    ready INTEGER NOT NULL,
    repaired INTEGER,
    failed_position INTEGER,
    failure TEXT,
    PRIMARY KEY (name, version, tenant)
) STRICT, WITHOUT ROWID;
