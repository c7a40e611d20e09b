-- A hold counts against a team's storage quota while a copy or an upload is being made.

-- +goose Up
CREATE TABLE storage_holds (
    id     TEXT PRIMARY KEY,
    team   TEXT NOT NULL,
    worker TEXT NOT NULL,
    bytes  BIGINT NOT NULL
);
