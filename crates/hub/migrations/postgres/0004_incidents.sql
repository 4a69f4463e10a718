CREATE TABLE incidents (
    kind TEXT NOT NULL,
    subject BYTEA NOT NULL,
    times BIGINT NOT NULL,
    latest BIGINT NOT NULL,
    detail BYTEA NOT NULL,
    PRIMARY KEY (kind, subject)
);
CREATE INDEX incidents_in_order ON incidents (kind, latest);
