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
    identity TEXT NOT NULL,
    peer     TEXT NOT NULL,
    name     TEXT,
    address  TEXT,                      -- of its listener, as the operator gave it
    standing TEXT NOT NULL DEFAULT 'stranger',
    horizon  INTEGER NOT NULL DEFAULT 0,
    history  TEXT,                      -- pinned: only an extension replaces it
    rival    TEXT,                      -- a history that forks from the pinned one
    disputed INTEGER NOT NULL DEFAULT 0,-- until the operator has chosen between the two
    pass     TEXT,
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
    number      INTEGER PRIMARY KEY,
    identity    TEXT NOT NULL,
    id          TEXT NOT NULL,
    role        TEXT NOT NULL,
    peer        TEXT NOT NULL,
    skill       TEXT,
    context     TEXT NOT NULL,
    created     INTEGER NOT NULL,
    is_stranger INTEGER NOT NULL,
    approval    TEXT,
    request_key BLOB,                   -- the hash of the idempotency key
    key_id      BLOB NOT NULL UNIQUE,   -- what envelopes call our key for the task
    secret      BLOB NOT NULL,          -- encrypted under the key of the day on which it was created
    run         TEXT,                   -- the run that sent it
    unanswered  BLOB,                   -- a keyed hash of the request, until its caller has had an answer
    state       TEXT NOT NULL,
    updated     INTEGER NOT NULL,
    stage       TEXT,                   -- NULL once there is nothing left to do
    machine     TEXT NOT NULL,
    UNIQUE (identity, id, role)
) STRICT;

CREATE INDEX tasks_in_order ON tasks (identity);
CREATE INDEX active_tasks ON tasks (identity, role, stage, peer, skill, is_stranger) WHERE stage NOT NULL;
CREATE INDEX tasks_of_runs ON tasks (run) WHERE run NOT NULL;
CREATE INDEX conversations ON tasks (context) WHERE context != id;
CREATE INDEX unanswered ON tasks (unanswered) WHERE unanswered NOT NULL;
CREATE UNIQUE INDEX request_keys ON tasks (identity, request_key) WHERE request_key NOT NULL;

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
