-- Only what the operator has set. The rest has its default.
CREATE TABLE settings (
    identity TEXT NOT NULL,             -- empty if it holds for the whole home
    key      TEXT NOT NULL,
    value    TEXT NOT NULL,             -- as it was typed
    PRIMARY KEY (identity, key)
) STRICT, WITHOUT ROWID;
