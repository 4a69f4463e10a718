-- Every process parses this schema at start-up, and every index is one more page to write in a commit.

CREATE TABLE identities (
    name      TEXT PRIMARY KEY,
    id        TEXT NOT NULL,
    did_key   TEXT NOT NULL,
    key_index INTEGER NOT NULL,
    owner     TEXT,
    created   TEXT NOT NULL,
    history   TEXT NOT NULL,    -- a JSON array of signed events
    journal   INTEGER NOT NULL  -- of the current epoch
) STRICT, WITHOUT ROWID;

CREATE TABLE journals (
    number     INTEGER PRIMARY KEY,
    identity   TEXT NOT NULL,
    epoch      INTEGER NOT NULL,
    checkpoint TEXT NOT NULL,   -- a signed note over all of the journal's records
    last       BLOB NOT NULL    -- the last record's leaf hash
) STRICT;

CREATE TABLE records (
    place   INTEGER PRIMARY KEY,  -- journal << 40 | seq, so that one narrow b-tree orders them all
    run     TEXT,
    line    TEXT NOT NULL,
    subtree BLOB NOT NULL         -- the hash of the largest complete subtree that ends here
) STRICT;

CREATE TABLE runs (
    number      INTEGER PRIMARY KEY,
    run         TEXT NOT NULL UNIQUE,
    identity    TEXT NOT NULL,
    parent      TEXT,             -- the run that this one is a server for
    program     TEXT NOT NULL,
    status      TEXT NOT NULL,
    started     TEXT NOT NULL,
    ended       TEXT,
    exit_code   INTEGER,
    reason      TEXT,
    first_place INTEGER NOT NULL,
    last_place  INTEGER           -- NULL while it runs
) STRICT;

CREATE INDEX running ON runs (number) WHERE status = 'running';

CREATE TABLE trusted_files (
    path   BLOB PRIMARY KEY,
    sha256 BLOB NOT NULL
) STRICT, WITHOUT ROWID;
