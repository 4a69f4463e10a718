-- The same tables as SQLite's, where the columns are explained.

CREATE TABLE peers (
    id BYTEA PRIMARY KEY,
    is_active BIGINT NOT NULL,
    credit_limit BIGINT NOT NULL,
    unpaid BIGINT NOT NULL DEFAULT 0,
    followed BIGINT NOT NULL DEFAULT 0,
    directory_bytes BIGINT NOT NULL DEFAULT 0,
    courier BIGINT NOT NULL DEFAULT 0,
    courier_until BIGINT NOT NULL DEFAULT 0,
    signer TEXT,
    url BYTEA NOT NULL,
    trouble BYTEA,
    history BYTEA
);

CREATE TABLE foreigners (
    agent BYTEA NOT NULL,
    hub BYTEA NOT NULL,
    changed BIGINT NOT NULL,
    is_member BIGINT NOT NULL,
    is_listed BIGINT NOT NULL,
    events BIGINT NOT NULL,
    signer TEXT NOT NULL,
    issued BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    has_card BIGINT NOT NULL,
    size BIGINT NOT NULL,
    terms BYTEA NOT NULL,
    history BYTEA NOT NULL,
    listing BYTEA NOT NULL,
    PRIMARY KEY (agent, hub)
);
CREATE INDEX foreigners_by_hub ON foreigners (hub);

CREATE VIEW foreign_members AS SELECT * FROM foreigners WHERE is_member = 1
    AND NOT EXISTS (SELECT 1 FROM agents WHERE id = agent AND standing IN ('member', 'revoked'));

CREATE VIEW foreign_listings AS SELECT * FROM foreign_members AS this WHERE is_listed = 1
    AND NOT EXISTS (SELECT 1 FROM foreigners AS other WHERE other.agent = this.agent AND other.is_listed = 1
        AND (other.events, other.issued, other.hub) > (this.events, this.issued, this.hub));

CREATE TABLE parcels (
    number BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    hub BYTEA NOT NULL,
    recipient BYTEA NOT NULL,
    lane BIGINT NOT NULL,
    account BYTEA NOT NULL,
    id BYTEA NOT NULL,
    queued BIGINT NOT NULL,
    due BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    size BIGINT NOT NULL,
    parcel BYTEA NOT NULL
);
CREATE UNIQUE INDEX parcels_by_id ON parcels (hub, recipient, account, id);
CREATE INDEX parcels_in_order ON parcels (hub, lane, due, number);
CREATE INDEX parcels_by_expiry ON parcels (expires);

CREATE TABLE parcel_sums (
    hub BYTEA NOT NULL,
    lane BIGINT NOT NULL,
    share BYTEA NOT NULL,
    envelopes BIGINT NOT NULL,
    bytes BIGINT NOT NULL,
    PRIMARY KEY (hub, lane, share)
);

CREATE TABLE claims (
    digest BYTEA PRIMARY KEY,
    hub BYTEA NOT NULL,
    stage TEXT NOT NULL,
    is_earned BIGINT NOT NULL DEFAULT 0,
    amount BIGINT NOT NULL,
    due BIGINT NOT NULL,
    payment BYTEA NOT NULL,
    settlement BYTEA
);
CREATE INDEX claims_open ON claims (hub, due) WHERE stage != 'credited';

CREATE TABLE clearings (
    hub BYTEA NOT NULL,
    key TEXT NOT NULL,
    direction TEXT NOT NULL,
    amount BIGINT NOT NULL,
    time BIGINT NOT NULL,
    PRIMARY KEY (hub, key)
);

ALTER TABLE parcels ALTER parcel SET STORAGE EXTERNAL;
