-- A volume is not ready while it is being made or removed. A server that starts removes those.

-- +goose Up
CREATE TABLE volumes (
    id         TEXT PRIMARY KEY,
    team       TEXT NOT NULL,
    name       TEXT NOT NULL,
    token      TEXT NOT NULL,
    size_bytes BIGINT NOT NULL,
    s3         TEXT NOT NULL,
    ready      BOOLEAN NOT NULL,
    created_at BIGINT NOT NULL
);
CREATE UNIQUE INDEX volumes_by_name ON volumes (team, name);
