-- Keys are bytes, so that no collation or encoding can confuse two of them.
CREATE TABLE {bindings} (
    tenant   bytea  NOT NULL,
    session  bytea  NOT NULL,
    revision text   NOT NULL CHECK (revision <> ''),
    due_at   bigint NOT NULL, -- Unix milliseconds
    data     bytea  NOT NULL,
    PRIMARY KEY (tenant, session)
);

CREATE INDEX sandbind_bindings_due ON {bindings} (due_at, tenant, session);

CREATE TABLE {settings} (
    name  bytea PRIMARY KEY,
    value bytea NOT NULL
);
