-- The same tables as SQLite's, where the columns are explained.

CREATE TABLE accounts (
    kind TEXT NOT NULL,
    owner BYTEA NOT NULL,
    balance BIGINT NOT NULL,
    PRIMARY KEY (kind, owner)
);

CREATE TABLE transfers (
    number BIGINT PRIMARY KEY,
    time BIGINT NOT NULL,
    reference TEXT
);

CREATE TABLE postings (
    transfer BIGINT NOT NULL,
    kind TEXT NOT NULL,
    owner BYTEA NOT NULL,
    amount BIGINT NOT NULL,
    PRIMARY KEY (transfer, kind, owner)
);

CREATE TABLE lines (
    agent BYTEA NOT NULL,
    number BIGINT NOT NULL,
    transfer BIGINT NOT NULL,
    movement TEXT NOT NULL,
    amount BIGINT NOT NULL,
    peer BYTEA,
    available BIGINT NOT NULL,
    held BIGINT NOT NULL,
    PRIMARY KEY (agent, number)
);

CREATE TABLE adjustments (
    key TEXT PRIMARY KEY,
    movement TEXT NOT NULL,
    agent BYTEA NOT NULL,
    amount BIGINT NOT NULL
);

CREATE TABLE escrows (
    payer BYTEA NOT NULL,
    task BYTEA NOT NULL,
    state TEXT NOT NULL,
    since BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    is_void BIGINT NOT NULL,
    reason BYTEA,
    terms BYTEA NOT NULL,
    PRIMARY KEY (payer, task)
);
CREATE INDEX escrows_by_expiry ON escrows (expires) WHERE state = 'held';
CREATE INDEX escrows_held ON escrows (payer, expires) WHERE state = 'held';
CREATE INDEX escrows_void ON escrows (payer, expires) WHERE is_void = 1;

CREATE TABLE redemptions (
    agent BYTEA NOT NULL,
    key TEXT NOT NULL,
    amount BIGINT NOT NULL,
    accepted BIGINT NOT NULL,
    time BIGINT NOT NULL,
    request BYTEA NOT NULL,
    receipt BYTEA NOT NULL,
    PRIMARY KEY (agent, key)
);
CREATE INDEX redemptions_refused ON redemptions (agent, time) WHERE accepted = 0;
