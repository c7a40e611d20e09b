-- +goose Up
-- A webhook's queue is the events table itself: all that comes after event_seq is still owed.
CREATE TABLE webhooks (
    id         TEXT PRIMARY KEY,
    team       TEXT NOT NULL,
    url        TEXT NOT NULL,
    secret     TEXT NOT NULL,
    types      TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    event_seq  BIGINT NOT NULL,
    delivered  BIGINT NOT NULL DEFAULT 0,
    dropped    BIGINT NOT NULL DEFAULT 0,
    failures   INTEGER NOT NULL DEFAULT 0,
    retry_at   BIGINT NOT NULL DEFAULT 0,
    last_error TEXT NOT NULL DEFAULT ''
);
CREATE INDEX webhooks_by_team ON webhooks (team);
