-- +goose Up
-- The objects of a cluster's archive that collection means to delete, or lately has.
CREATE TABLE archive_doomed (
    key        TEXT PRIMARY KEY,
    -- Null once an upload has spared the object, or its deletion has begun.
    doomed_at  BIGINT,
    -- The time by which its last deletion was surely over.
    deleted_by BIGINT NOT NULL DEFAULT 0
);

-- The worker that stored each event.
ALTER TABLE events ADD COLUMN worker TEXT NOT NULL DEFAULT '';
CREATE INDEX events_by_worker ON events (worker, seq) WHERE worker <> '';
