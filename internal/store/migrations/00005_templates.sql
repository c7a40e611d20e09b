-- +goose Up
-- A template's record holds its builds and tags. Built-in templates have an empty team.
CREATE TABLE templates (
    id     TEXT PRIMARY KEY,
    team   TEXT NOT NULL,
    name   TEXT NOT NULL,
    record TEXT NOT NULL
);
CREATE UNIQUE INDEX templates_by_name ON templates (team, name);

CREATE TABLE build_logs (
    build_id TEXT NOT NULL,
    seq      BIGINT NOT NULL,
    time     BIGINT NOT NULL,
    level    TEXT NOT NULL,
    step     TEXT NOT NULL,
    message  TEXT NOT NULL,
    PRIMARY KEY (build_id, seq)
);
