-- What the operator should hear of, though it was only refused. The subject is an id, or empty if the caller was unknown.
CREATE TABLE incidents (
    kind TEXT NOT NULL,
    subject BLOB NOT NULL,
    times BIGINT NOT NULL,
    latest BIGINT NOT NULL,
    detail BLOB NOT NULL,
    PRIMARY KEY (kind, subject)
);
CREATE INDEX incidents_in_order ON incidents (kind, latest);
