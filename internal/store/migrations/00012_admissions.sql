-- +goose Up
-- Sandboxes that a quota has made room for, and that are not yet stored as running.
CREATE TABLE admissions (
    id           TEXT PRIMARY KEY,
    sandbox_id   TEXT NOT NULL,
    team         TEXT NOT NULL,
    worker       TEXT NOT NULL,
    cpus         BIGINT NOT NULL,
    memory_bytes BIGINT NOT NULL
);
CREATE INDEX admissions_by_team ON admissions (team);
