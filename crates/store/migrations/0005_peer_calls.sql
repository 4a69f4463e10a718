-- The calls that declared peers have made of late, so that none is taken twice.
CREATE TABLE peer_calls (
    recipient TEXT NOT NULL,    -- a did:key, as is the sender
    msg_id    TEXT NOT NULL,
    sender    TEXT NOT NULL,
    sent      INTEGER NOT NULL, -- the envelope's own time, in Unix seconds
    PRIMARY KEY (recipient, msg_id)
) STRICT, WITHOUT ROWID;

CREATE INDEX peer_calls_by_sender ON peer_calls (recipient, sender);
CREATE INDEX peer_calls_by_age ON peer_calls (sent);
