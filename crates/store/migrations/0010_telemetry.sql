-- How far the collector has taken each journal.
CREATE TABLE exported (
    identity TEXT NOT NULL,
    epoch    INTEGER NOT NULL,
    seq      INTEGER NOT NULL,
    PRIMARY KEY (identity, epoch)
) STRICT, WITHOUT ROWID;

-- What has gone wrong with the collector, in at most one row.
CREATE TABLE collector (health TEXT NOT NULL) STRICT;
