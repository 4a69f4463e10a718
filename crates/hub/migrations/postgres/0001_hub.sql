-- The same tables as SQLite's, where the columns are explained.

-- Each change leaves a dead version of the one row. So it is narrow, and is always found by its key:
-- a scan would read every page that those versions have ever filled.
CREATE TABLE hub (
    id BIGINT PRIMARY KEY,
    members BIGINT NOT NULL,
    envelopes BIGINT NOT NULL,
    mail_bytes BIGINT NOT NULL,
    file_bytes BIGINT NOT NULL,
    directory_bytes BIGINT NOT NULL,
    ledger_bytes BIGINT NOT NULL,
    key_changes BIGINT NOT NULL,
    last_change BIGINT NOT NULL
);
INSERT INTO hub VALUES (1, 0, 0, 0, 0, 0, 0, 0, 0);

CREATE TABLE hub_history (history BYTEA);
INSERT INTO hub_history VALUES (NULL);

CREATE TABLE agents (
    id BYTEA PRIMARY KEY,
    standing TEXT NOT NULL,
    since BIGINT NOT NULL,
    signed BIGINT NOT NULL,
    changed BIGINT NOT NULL DEFAULT 0,
    signer TEXT,
    name BYTEA NOT NULL,
    file_bytes BIGINT NOT NULL DEFAULT 0,
    max_file_bytes BIGINT,
    max_mail_bytes BIGINT,
    max_envelopes BIGINT,
    history BYTEA
);
CREATE INDEX agents_by_standing ON agents (standing, since);
CREATE INDEX agents_by_change ON agents (changed);

-- The latest cosigned checkpoint of each key and epoch.
CREATE TABLE heads (
    agent BYTEA NOT NULL,
    key_index BIGINT NOT NULL,
    epoch BIGINT NOT NULL,
    note BYTEA NOT NULL,
    PRIMARY KEY (agent, key_index, epoch)
);

CREATE TABLE conflicts (
    agent BYTEA PRIMARY KEY,
    notes BYTEA NOT NULL
);

CREATE TABLE listings (
    agent BYTEA PRIMARY KEY,
    issued BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    has_card BIGINT NOT NULL,
    size BIGINT NOT NULL,
    terms BYTEA NOT NULL,
    profile BYTEA NOT NULL
);

CREATE TABLE day_keys (
    agent BYTEA NOT NULL,
    day BIGINT NOT NULL,
    signed BYTEA NOT NULL,
    PRIMARY KEY (agent, day)
);

CREATE TABLE reviews (
    reviewer BYTEA NOT NULL,
    provider BYTEA NOT NULL,
    task BYTEA NOT NULL,
    written BIGINT NOT NULL,
    rating BIGINT NOT NULL,
    counts BIGINT NOT NULL,
    changed BIGINT NOT NULL,
    origin BYTEA,
    size BIGINT NOT NULL,
    signed BYTEA NOT NULL,
    PRIMARY KEY (reviewer, provider, task)
);
CREATE INDEX reviews_that_count ON reviews (provider, written) WHERE counts = 1;
CREATE INDEX reviews_by_change ON reviews (changed);
CREATE INDEX reviews_by_origin ON reviews (origin, reviewer) WHERE origin IS NOT NULL;

CREATE TABLE tallies (
    provider BYTEA PRIMARY KEY,
    reviews BIGINT NOT NULL,
    reviewers BIGINT NOT NULL,
    ratings BIGINT NOT NULL
);

CREATE TABLE endorsements (
    publisher BYTEA PRIMARY KEY,
    key_index BIGINT NOT NULL,
    issued BIGINT NOT NULL,
    size BIGINT NOT NULL,
    signed BYTEA NOT NULL
);

CREATE TABLE mail (
    number BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    recipient BYTEA NOT NULL,
    lane BIGINT NOT NULL,
    account BYTEA NOT NULL,
    id BYTEA NOT NULL,
    expires BIGINT NOT NULL,
    size BIGINT NOT NULL,
    envelope BYTEA NOT NULL
);
CREATE UNIQUE INDEX mail_by_id ON mail (recipient, account, id);
CREATE INDEX mail_in_order ON mail (recipient, lane, number);
CREATE INDEX mail_by_expiry ON mail (expires);

CREATE TABLE waiting (
    recipient BYTEA NOT NULL,
    lane BIGINT NOT NULL,
    account BYTEA NOT NULL,
    envelopes BIGINT NOT NULL,
    bytes BIGINT NOT NULL,
    PRIMARY KEY (recipient, lane, account)
);

CREATE TABLE files (
    id BYTEA PRIMARY KEY,
    digest BYTEA NOT NULL,
    owner BYTEA NOT NULL,
    expires BIGINT NOT NULL
);
CREATE INDEX files_by_digest ON files (digest);
CREATE INDEX files_by_owner ON files (owner);
CREATE INDEX files_by_expiry ON files (expires);

CREATE TABLE chunks (
    file BYTEA NOT NULL,
    place BIGINT NOT NULL,
    charge BIGINT NOT NULL,
    bytes BYTEA NOT NULL,
    PRIMARY KEY (file, place)
);

-- Ciphertext does not compress.
ALTER TABLE mail ALTER envelope SET STORAGE EXTERNAL;
ALTER TABLE chunks ALTER bytes SET STORAGE EXTERNAL;
