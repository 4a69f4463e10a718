-- How far the approval of a host reaches.
ALTER TABLE approvals ADD COLUMN scope TEXT;

-- The hosts that a person has allowed for good.
CREATE TABLE remembered_hosts (
    identity  TEXT NOT NULL,
    directory TEXT NOT NULL,
    host      TEXT NOT NULL,
    since     TEXT NOT NULL,
    PRIMARY KEY (identity, directory, host)
) STRICT, WITHOUT ROWID;
