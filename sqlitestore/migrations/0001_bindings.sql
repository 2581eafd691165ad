CREATE TABLE sandbind_bindings (
    tenant   TEXT    NOT NULL,
    session  TEXT    NOT NULL,
    revision TEXT    NOT NULL CHECK (revision <> ''),
    due_at   INTEGER NOT NULL, -- Unix milliseconds
    data     BLOB    NOT NULL,
    UNIQUE (tenant, session)
);

CREATE INDEX sandbind_bindings_due ON sandbind_bindings (due_at, tenant, session);

CREATE TABLE sandbind_settings (
    name  TEXT NOT NULL PRIMARY KEY,
    value TEXT NOT NULL
) WITHOUT ROWID;
