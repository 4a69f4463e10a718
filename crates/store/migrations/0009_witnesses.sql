-- The latest head of each epoch that each witness has cosigned.
CREATE TABLE cosignatures (
    identity TEXT NOT NULL,
    epoch    INTEGER NOT NULL,
    witness  TEXT NOT NULL,
    size     INTEGER NOT NULL,
    cosigned TEXT NOT NULL,
    PRIMARY KEY (identity, epoch, witness)
) STRICT, WITHOUT ROWID;

-- The sign that an identity lives in another home too. It counts only in the epoch in which it was found.
CREATE TABLE twins (
    identity  TEXT PRIMARY KEY,
    epoch     INTEGER NOT NULL,
    is_behind INTEGER NOT NULL,
    twin      TEXT NOT NULL
) STRICT, WITHOUT ROWID;
