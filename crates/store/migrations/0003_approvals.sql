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
    arguments  TEXT            -- erased when it closes; last, so that reading the rest stays cheap
) STRICT;

CREATE INDEX waiting ON approvals (run) WHERE outcome IS NULL;
