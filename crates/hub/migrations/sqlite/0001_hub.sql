-- Times are microseconds since 1970. A large column comes last, so that reading the others skips it.

-- One row: the hub's totals.
CREATE TABLE hub (
    id INTEGER PRIMARY KEY,
    members BIGINT NOT NULL,
    envelopes BIGINT NOT NULL,
    mail_bytes BIGINT NOT NULL,
    file_bytes BIGINT NOT NULL,
    directory_bytes BIGINT NOT NULL,
    ledger_bytes BIGINT NOT NULL,
    key_changes BIGINT NOT NULL,
    -- The last number given out in the feed that peer hubs follow.
    last_change BIGINT NOT NULL
);
INSERT INTO hub VALUES (1, 0, 0, 0, 0, 0, 0, 0, 0);

-- One row: the hub's own key history.
CREATE TABLE hub_history (history BLOB);
INSERT INTO hub_history VALUES (NULL);

CREATE TABLE agents (
    id BLOB PRIMARY KEY,
    standing TEXT NOT NULL,
    since BIGINT NOT NULL,
    -- When the agent signed its latest join or leave.
    signed BIGINT NOT NULL,
    -- Its latest number in the feed, or 0 if it has none.
    changed BIGINT NOT NULL DEFAULT 0,
    signer TEXT,
    name BLOB NOT NULL,
    file_bytes BIGINT NOT NULL DEFAULT 0,
    -- The operator's exceptions to the default quota.
    max_file_bytes BIGINT,
    max_mail_bytes BIGINT,
    max_envelopes BIGINT,
    history BLOB
);
CREATE INDEX agents_by_standing ON agents (standing, since);
CREATE INDEX agents_by_change ON agents (changed);

-- The latest cosigned checkpoint of each key and epoch.
CREATE TABLE heads (
    agent BLOB NOT NULL,
    key_index BIGINT NOT NULL,
    epoch BIGINT NOT NULL,
    note BLOB NOT NULL,
    PRIMARY KEY (agent, key_index, epoch)
);

CREATE TABLE conflicts (
    agent BLOB PRIMARY KEY,
    notes BLOB NOT NULL
);

CREATE TABLE listings (
    agent BLOB PRIMARY KEY,
    issued BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    has_card BIGINT NOT NULL,
    size BIGINT NOT NULL,
    -- What a search looks in, with its case folded.
    terms BLOB NOT NULL,
    profile BLOB NOT NULL
);

CREATE TABLE day_keys (
    agent BLOB NOT NULL,
    day BIGINT NOT NULL,
    signed BLOB NOT NULL,
    PRIMARY KEY (agent, day)
);

CREATE TABLE reviews (
    reviewer BLOB NOT NULL,
    provider BLOB NOT NULL,
    task BLOB NOT NULL,
    written BIGINT NOT NULL,
    rating BIGINT NOT NULL,
    -- 1 for a reviewer's latest review of a provider.
    counts BIGINT NOT NULL,
    -- Its number in the feed if it was written here, or else the peer hub that it came from.
    changed BIGINT NOT NULL,
    origin BLOB,
    size BIGINT NOT NULL,
    signed BLOB NOT NULL,
    PRIMARY KEY (reviewer, provider, task)
);
CREATE INDEX reviews_that_count ON reviews (provider, written) WHERE counts = 1;
CREATE INDEX reviews_by_change ON reviews (changed);
CREATE INDEX reviews_by_origin ON reviews (origin, reviewer) WHERE origin IS NOT NULL;

CREATE TABLE tallies (
    provider BLOB PRIMARY KEY,
    reviews BIGINT NOT NULL,
    reviewers BIGINT NOT NULL,
    -- The sum of those that count.
    ratings BIGINT NOT NULL
) WITHOUT ROWID;

CREATE TABLE endorsements (
    publisher BLOB PRIMARY KEY,
    key_index BIGINT NOT NULL,
    issued BIGINT NOT NULL,
    size BIGINT NOT NULL,
    signed BLOB NOT NULL
);

CREATE TABLE mail (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    recipient BLOB NOT NULL,
    lane BIGINT NOT NULL,
    -- A member's id, or the key of a pass's holder.
    account BLOB NOT NULL,
    id BLOB NOT NULL,
    expires BIGINT NOT NULL,
    size BIGINT NOT NULL,
    envelope BLOB NOT NULL
);
CREATE UNIQUE INDEX mail_by_id ON mail (recipient, account, id);
CREATE INDEX mail_in_order ON mail (recipient, lane, number);
CREATE INDEX mail_by_expiry ON mail (expires);

-- What waits in a lane: from each account, and under the empty account from all of them.
CREATE TABLE waiting (
    recipient BLOB NOT NULL,
    lane BIGINT NOT NULL,
    account BLOB NOT NULL,
    envelopes BIGINT NOT NULL,
    bytes BIGINT NOT NULL,
    PRIMARY KEY (recipient, lane, account)
) WITHOUT ROWID;

CREATE TABLE files (
    id BLOB PRIMARY KEY,
    -- A hash of the file's name, by which a peer hub can ask for it without giving the name away.
    digest BLOB NOT NULL,
    owner BLOB NOT NULL,
    expires BIGINT NOT NULL
) WITHOUT ROWID;
CREATE INDEX files_by_digest ON files (digest);
CREATE INDEX files_by_owner ON files (owner);
CREATE INDEX files_by_expiry ON files (expires);

CREATE TABLE chunks (
    file BLOB NOT NULL,
    place BIGINT NOT NULL,
    charge BIGINT NOT NULL,
    bytes BLOB NOT NULL,
    PRIMARY KEY (file, place)
);
