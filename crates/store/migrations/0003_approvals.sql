CREATE TABLE approvals (
    id         TEXT NOT NULL UNIQUE,
    run        TEXT,           -- NULL for a standing question, such as a task's
    identity   TEXT NOT NULL,
    kind       TEXT NOT NULL,
    server     TEXT NOT NULL,
    subject    TEXT NOT NULL,
    digest     TEXT NOT NULL,
    salt       BLOB,           -- NULL if there is an approver, who signs an unsalted digest
    approver   TEXT,
    asked      TEXT NOT NULL,
    expires    TEXT NOT NULL,
    on_timeout TEXT NOT NULL,
    outcome    TEXT,           -- the event that closed it
    scope      TEXT,           -- how far the approval of a host reaches
    arguments  TEXT            -- erased when it closes; last, so that reading the rest stays cheap
) STRICT;

CREATE INDEX waiting ON approvals (run) WHERE outcome IS NULL;

-- The hosts that a person has allowed for good.
CREATE TABLE remembered_hosts (
    identity  TEXT NOT NULL,
    directory TEXT NOT NULL,
    host      TEXT NOT NULL,
    since     TEXT NOT NULL,
    PRIMARY KEY (identity, directory, host)
) STRICT, WITHOUT ROWID;
