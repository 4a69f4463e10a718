-- Amounts are in units of 1e-8 USD. A day is a UTC date, written YYYY-MM-DD.

-- One row for each call that is under way. `call` is the `seq` of the record that admitted it.
-- A payment has a row too, with a `call` from its task's id, and an empty `run` if no run sent that.
CREATE TABLE holds (
    run      TEXT NOT NULL,
    call     INTEGER NOT NULL,
    identity TEXT NOT NULL,
    day      TEXT NOT NULL,
    kind     TEXT NOT NULL,
    subject  TEXT NOT NULL,
    amount   INTEGER NOT NULL,
    PRIMARY KEY (run, call)
) STRICT, WITHOUT ROWID;

-- What has been settled, on the day that it was held.
CREATE TABLE spend (
    run      TEXT NOT NULL,
    day      TEXT NOT NULL,
    kind     TEXT NOT NULL,
    subject  TEXT NOT NULL,
    amount   INTEGER NOT NULL,
    calls    INTEGER NOT NULL,
    PRIMARY KEY (run, day, kind, subject)
) STRICT, WITHOUT ROWID;

-- The same amounts, summed, so that checking a cap reads at most 31 rows.
CREATE TABLE spend_by_day (
    identity TEXT NOT NULL,
    day      TEXT NOT NULL,
    amount   INTEGER NOT NULL,
    PRIMARY KEY (identity, day)
) STRICT, WITHOUT ROWID;
