-- +goose Up
-- The archive that this data directory writes to. There is at most one row.
CREATE TABLE archive_binding (
    archive_id TEXT NOT NULL,
    server_id  TEXT NOT NULL,
    recovered  BOOLEAN NOT NULL
);

-- One row for each sandbox or snapshot that may have a manifest. It is written before the manifest
-- and removed after it, so a row without a record is a deletion still owed to the archive.
CREATE TABLE archive_entries (
    id     TEXT PRIMARY KEY,
    kind   TEXT NOT NULL,
    seen   TEXT NOT NULL,
    digest TEXT NOT NULL,
    files  TEXT NOT NULL,
    asleep BOOLEAN NOT NULL
);

-- Sandboxes that ran again while the archive could not be told.
CREATE TABLE archive_unsent_runs (
    id       TEXT PRIMARY KEY,
    revision BIGINT NOT NULL
);
