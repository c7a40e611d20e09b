-- +goose Up
-- A secret's value is in its record, sealed. random and request are empty unless it has a randomized
-- placeholder, or was made with an idempotency key.
CREATE TABLE secrets (
    id         TEXT PRIMARY KEY,
    team       TEXT NOT NULL,
    name       TEXT NOT NULL,
    random     TEXT NOT NULL,
    request    TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    record     TEXT NOT NULL,
    UNIQUE (team, name)
);
CREATE INDEX secrets_by_random ON secrets (team, random);
