-- Amounts are units of 1e-8 USD. Transfers, postings and lines are only ever added to.

CREATE TABLE accounts (
    kind TEXT NOT NULL,
    -- An agent or a peer hub. It is empty for the hub's own accounts.
    owner BLOB NOT NULL,
    balance BIGINT NOT NULL,
    PRIMARY KEY (kind, owner)
) WITHOUT ROWID;

CREATE TABLE transfers (
    number BIGINT PRIMARY KEY,
    time BIGINT NOT NULL,
    -- A task's id, or a key.
    reference TEXT
) WITHOUT ROWID;

-- Two for each transfer, which cancel out.
CREATE TABLE postings (
    transfer BIGINT NOT NULL,
    kind TEXT NOT NULL,
    owner BLOB NOT NULL,
    amount BIGINT NOT NULL,
    PRIMARY KEY (transfer, kind, owner)
) WITHOUT ROWID;

-- The agents' statements, with the balance after each line.
CREATE TABLE lines (
    agent BLOB NOT NULL,
    number BIGINT NOT NULL,
    transfer BIGINT NOT NULL,
    movement TEXT NOT NULL,
    amount BIGINT NOT NULL,
    peer BLOB,
    available BIGINT NOT NULL,
    held BIGINT NOT NULL,
    PRIMARY KEY (agent, number)
) WITHOUT ROWID;

-- The operator's grants and debits that have a key.
CREATE TABLE adjustments (
    key TEXT PRIMARY KEY,
    movement TEXT NOT NULL,
    agent BLOB NOT NULL,
    amount BIGINT NOT NULL
) WITHOUT ROWID;

CREATE TABLE escrows (
    payer BLOB NOT NULL,
    task BLOB NOT NULL,
    state TEXT NOT NULL,
    since BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    -- 1 if it was released without ever being held.
    is_void BIGINT NOT NULL,
    reason BLOB,
    terms BLOB NOT NULL,
    PRIMARY KEY (payer, task)
);
CREATE INDEX escrows_by_expiry ON escrows (expires) WHERE state = 'held';
CREATE INDEX escrows_held ON escrows (payer, expires) WHERE state = 'held';
CREATE INDEX escrows_void ON escrows (payer, expires) WHERE is_void = 1;

CREATE TABLE redemptions (
    agent BLOB NOT NULL,
    key TEXT NOT NULL,
    amount BIGINT NOT NULL,
    accepted BIGINT NOT NULL,
    time BIGINT NOT NULL,
    -- What the agent signed, and what the hub signed.
    request BLOB NOT NULL,
    receipt BLOB NOT NULL,
    PRIMARY KEY (agent, key)
);
CREATE INDEX redemptions_refused ON redemptions (agent, time) WHERE accepted = 0;
