-- The latest time that each identity came back from a copy, and so lost whatever it did after that was made.
CREATE TABLE gaps (
    identity     TEXT PRIMARY KEY,
    ended        INTEGER NOT NULL, -- in microseconds since 1970
    is_confirmed INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
