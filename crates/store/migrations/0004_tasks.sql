-- Times are in microseconds since 1970. What is `sealed` is encrypted under the task's secret.

CREATE TABLE nodes (
    identity TEXT PRIMARY KEY,
    setup    TEXT,                      -- the Agentfile that `up` was given, as JSON
    horizon  INTEGER NOT NULL DEFAULT 0 -- strangers' requests up to this time may have been refused
) STRICT, WITHOUT ROWID;

CREATE TABLE hubs (
    identity   TEXT NOT NULL,
    hub        TEXT NOT NULL,
    url        TEXT NOT NULL,
    is_leaving INTEGER NOT NULL,
    PRIMARY KEY (identity, hub)
) STRICT, WITHOUT ROWID;

CREATE TABLE peers (
    identity  TEXT NOT NULL,
    peer      TEXT NOT NULL,
    name      TEXT,
    address   TEXT,                       -- of its listener, as the operator gave it
    standing  TEXT NOT NULL DEFAULT 'stranger',
    horizon   INTEGER NOT NULL DEFAULT 0,
    history   TEXT,                       -- pinned: only an extension replaces it
    rival     TEXT,                       -- a history that forks from the pinned one
    is_forked INTEGER NOT NULL DEFAULT 0, -- until the operator has chosen between the two
    pass      TEXT,
    UNIQUE (identity, peer)
) STRICT;

-- The reviews that we wrote. They are public.
CREATE TABLE reviews (
    identity TEXT NOT NULL,
    task     TEXT NOT NULL,
    signed   TEXT NOT NULL,
    UNIQUE (identity, task)
) STRICT;

-- The latest list of each publisher that was ever seen, our own included.
CREATE TABLE endorsements (
    identity  TEXT NOT NULL,
    publisher TEXT NOT NULL,
    signed    TEXT NOT NULL,
    UNIQUE (identity, publisher)
) STRICT;

CREATE TABLE tasks (
    number      INTEGER PRIMARY KEY AUTOINCREMENT,
    identity    TEXT NOT NULL,
    id          TEXT NOT NULL,
    role        TEXT NOT NULL,
    peer        TEXT NOT NULL,
    skill       TEXT,
    context     TEXT NOT NULL,          -- an id, or else a keyed hash
    created     INTEGER NOT NULL,
    is_stranger INTEGER NOT NULL,
    approval    TEXT,
    request_key BLOB,                   -- the hash of the idempotency key
    key_id      BLOB NOT NULL UNIQUE,   -- what envelopes call our key for the task
    secret      BLOB NOT NULL,          -- with the context, encrypted under the key `wrapping`
    run         TEXT,                   -- the run that sent it
    unanswered  BLOB,                   -- a keyed hash of the request, until its caller has had an answer
    state       TEXT NOT NULL,
    updated     INTEGER NOT NULL,
    stage       TEXT,                   -- NULL once there is nothing left to do
    machine     TEXT NOT NULL,
    wrapping    INTEGER NOT NULL,
    is_dated    INTEGER,                -- whether `ended` is a time, or how much time had been seen to pass
    ended       INTEGER,
    UNIQUE (identity, id, role)
) STRICT;

CREATE INDEX tasks_by_wrapping ON tasks (identity, wrapping);
CREATE INDEX tasks_by_end ON tasks (identity, is_dated, ended) WHERE ended NOT NULL;
CREATE INDEX tasks_in_order ON tasks (identity);
CREATE INDEX active_tasks ON tasks (identity, role, stage, peer, skill, is_stranger) WHERE stage NOT NULL;
CREATE INDEX tasks_of_runs ON tasks (run) WHERE run NOT NULL;
CREATE INDEX conversations ON tasks (context) WHERE context != id;
CREATE INDEX unanswered ON tasks (unanswered) WHERE unanswered NOT NULL;
CREATE UNIQUE INDEX request_keys ON tasks (identity, request_key) WHERE request_key NOT NULL;

-- The numbers of the keys in the vault that tasks' secrets are under.
CREATE TABLE task_keys (
    identity TEXT PRIMARY KEY,
    last     INTEGER NOT NULL,
    current  INTEGER,                   -- for the tasks that begin on `day`
    day      INTEGER
) STRICT, WITHOUT ROWID;

-- Keys that are yet to be erased.
CREATE TABLE retired_keys (
    identity TEXT NOT NULL,
    key      INTEGER NOT NULL,
    PRIMARY KEY (identity, key)
) STRICT, WITHOUT ROWID;

CREATE TABLE expired_tasks (
    identity      TEXT NOT NULL,
    id            TEXT NOT NULL,
    role          TEXT NOT NULL,
    peer          TEXT NOT NULL,
    state         TEXT NOT NULL,
    run           TEXT,
    is_for_agents INTEGER,
    request_key   BLOB,
    expired       INTEGER NOT NULL,
    files         BLOB,                 -- names their directory, until that is removed
    UNIQUE (identity, id, role)
) STRICT;

CREATE INDEX expired_in_order ON expired_tasks (identity, expired);
CREATE INDEX expired_request_keys ON expired_tasks (identity, request_key) WHERE request_key NOT NULL;
CREATE INDEX expired_files ON expired_tasks (identity, files) WHERE files NOT NULL;

-- What is known of the time, as JSON.
CREATE TABLE clocks (
    identity TEXT PRIMARY KEY,
    clock    TEXT NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE grants (
    run      TEXT PRIMARY KEY,
    identity TEXT NOT NULL,
    peers    TEXT NOT NULL,             -- its `delegation.to`, as JSON
    room     INTEGER NOT NULL,          -- how many more bytes it may send
    purse    TEXT NOT NULL              -- what it may pay, as JSON
) STRICT, WITHOUT ROWID;

-- Apart from `tasks`, whose rows change often and stay small.
CREATE TABLE task_papers (
    task   INTEGER PRIMARY KEY,
    sealed BLOB NOT NULL
) STRICT;

CREATE TABLE entries (
    place  INTEGER PRIMARY KEY,         -- task << 21 | is_providers << 20 | seq
    hash   BLOB NOT NULL,
    sealed BLOB NOT NULL
) STRICT;

-- Requests that must never run, kept until they have expired.
CREATE TABLE refusals (
    identity TEXT NOT NULL,
    peer     TEXT NOT NULL,
    task     TEXT NOT NULL,
    lane     TEXT NOT NULL,             -- the peer if it is allowed, else empty
    place    INTEGER NOT NULL,          -- counts up in each lane
    asked    INTEGER NOT NULL,
    reason   TEXT NOT NULL,
    PRIMARY KEY (identity, peer, task)
) STRICT, WITHOUT ROWID;

CREATE INDEX refusals_in_order ON refusals (identity, lane, place);
