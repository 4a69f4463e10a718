-- A removed peer keeps its row, for the sake of its debt and its open escrows.
CREATE TABLE peers (
    id BLOB PRIMARY KEY,
    is_active BIGINT NOT NULL,
    credit_limit BIGINT NOT NULL,
    -- The sum of the escrows that it did not pay, although they were held and their capture was asked for.
    unpaid BIGINT NOT NULL DEFAULT 0,
    -- How far its feed has been taken, and the size of what is kept of that.
    followed BIGINT NOT NULL DEFAULT 0,
    directory_bytes BIGINT NOT NULL DEFAULT 0,
    -- The replica whose turn it is to forward mail, and until when.
    courier BIGINT NOT NULL DEFAULT 0,
    courier_until BIGINT NOT NULL DEFAULT 0,
    signer TEXT,
    url BLOB NOT NULL,
    trouble BLOB,
    history BLOB
);

-- What each peer hub last said of one of its agents.
CREATE TABLE foreigners (
    agent BLOB NOT NULL,
    hub BLOB NOT NULL,
    changed BIGINT NOT NULL,
    is_member BIGINT NOT NULL,
    is_listed BIGINT NOT NULL,
    -- The length of the key history, and its last key.
    events BIGINT NOT NULL,
    signer TEXT NOT NULL,
    -- Of the latest profile, even if that has been withdrawn.
    issued BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    has_card BIGINT NOT NULL,
    size BIGINT NOT NULL,
    terms BLOB NOT NULL,
    history BLOB NOT NULL,
    listing BLOB NOT NULL,
    PRIMARY KEY (agent, hub)
);
CREATE INDEX foreigners_by_hub ON foreigners (hub);

-- The members of peer hubs, but for those on whom this hub has its own word.
CREATE VIEW foreign_members AS SELECT * FROM foreigners WHERE is_member = 1
    AND NOT EXISTS (SELECT 1 FROM agents WHERE id = agent AND standing IN ('member', 'revoked'));

-- The latest listing of each.
CREATE VIEW foreign_listings AS SELECT * FROM foreign_members AS this WHERE is_listed = 1
    AND NOT EXISTS (SELECT 1 FROM foreigners AS other WHERE other.agent = this.agent AND other.is_listed = 1
        AND (other.events, other.issued, other.hub) > (this.events, this.issued, this.hub));

-- Mail on its way to a peer hub.
CREATE TABLE parcels (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    hub BLOB NOT NULL,
    recipient BLOB NOT NULL,
    lane BIGINT NOT NULL,
    account BLOB NOT NULL,
    id BLOB NOT NULL,
    queued BIGINT NOT NULL,
    due BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    size BIGINT NOT NULL,
    parcel BLOB NOT NULL
);
CREATE UNIQUE INDEX parcels_by_id ON parcels (hub, recipient, account, id);
CREATE INDEX parcels_in_order ON parcels (hub, lane, due, number);
CREATE INDEX parcels_by_expiry ON parcels (expires);

-- What waits in a lane to a peer hub: in all, from each sender, and for each recipient.
CREATE TABLE parcel_sums (
    hub BLOB NOT NULL,
    lane BIGINT NOT NULL,
    share BLOB NOT NULL,
    envelopes BIGINT NOT NULL,
    bytes BIGINT NOT NULL,
    PRIMARY KEY (hub, lane, share)
) WITHOUT ROWID;

-- This hub's side of the escrows that peer hubs hold for its members.
CREATE TABLE claims (
    -- A hash of the authorization's terms.
    digest BLOB PRIMARY KEY,
    hub BLOB NOT NULL,
    stage TEXT NOT NULL,
    -- 1 once the payee has asked for its capture.
    is_earned BIGINT NOT NULL DEFAULT 0,
    amount BIGINT NOT NULL,
    -- When to ask the peer about it next.
    due BIGINT NOT NULL,
    payment BLOB NOT NULL,
    settlement BLOB
);
CREATE INDEX claims_open ON claims (hub, due) WHERE stage != 'credited';

-- Debts between hubs that were settled outside.
CREATE TABLE clearings (
    hub BLOB NOT NULL,
    key TEXT NOT NULL,
    direction TEXT NOT NULL,
    amount BIGINT NOT NULL,
    time BIGINT NOT NULL,
    PRIMARY KEY (hub, key)
) WITHOUT ROWID;
