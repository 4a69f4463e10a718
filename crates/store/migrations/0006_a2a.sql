-- The A2A interface's port on 127.0.0.1. Clients have it in their settings, so only the operator moves it.
CREATE TABLE a2a_ports (
    identity TEXT PRIMARY KEY,
    port     INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE a2a_tokens (
    identity TEXT NOT NULL,
    peer     TEXT NOT NULL,
    salt     BLOB NOT NULL,             -- the token is derived from this and the identity's local secret
    PRIMARY KEY (identity, peer)
) STRICT, WITHOUT ROWID;

-- Push notification configs. One that is replaced gets a new number.
CREATE TABLE a2a_webhooks (
    number   INTEGER PRIMARY KEY AUTOINCREMENT,
    identity TEXT NOT NULL,
    task     TEXT NOT NULL,
    id       TEXT NOT NULL,
    peer     TEXT NOT NULL,
    sealed   BLOB NOT NULL,             -- under the task's secret
    told     INTEGER,                   -- how many of the provider's entries it has had; NULL once it is done
    UNIQUE (identity, task, id)
) STRICT;

-- The keys of calls that took over from one whose connection was lost, so that they too can be repeated.
CREATE TABLE joined_keys (
    identity TEXT NOT NULL,
    key      BLOB NOT NULL,
    task     INTEGER NOT NULL,
    PRIMARY KEY (identity, key)
) STRICT, WITHOUT ROWID;

CREATE INDEX joined_keys_of_tasks ON joined_keys (task);
