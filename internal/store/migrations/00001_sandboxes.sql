-- Times are Unix microseconds. A record's truth is its JSON; the other columns index it.

-- +goose Up
CREATE TABLE sandboxes (
    id            TEXT PRIMARY KEY,
    team          TEXT NOT NULL,
    name          TEXT,
    state         TEXT NOT NULL,
    held          BOOLEAN NOT NULL,
    hidden        BOOLEAN NOT NULL,
    placed        BOOLEAN NOT NULL,
    template_id   TEXT NOT NULL,
    template_name TEXT NOT NULL,
    started_at    BIGINT NOT NULL,
    due_at        BIGINT,
    record        TEXT NOT NULL
);
CREATE UNIQUE INDEX sandboxes_by_name ON sandboxes (team, name);
CREATE INDEX sandboxes_by_start ON sandboxes (team, started_at, id);
CREATE INDEX sandboxes_by_due ON sandboxes (due_at) WHERE due_at IS NOT NULL;

CREATE TABLE sandbox_labels (
    sandbox_id TEXT NOT NULL REFERENCES sandboxes (id) ON DELETE CASCADE,
    key        TEXT NOT NULL,
    value      TEXT NOT NULL,
    PRIMARY KEY (sandbox_id, key)
);

CREATE TABLE snapshots (
    id         TEXT PRIMARY KEY,
    team       TEXT NOT NULL,
    name       TEXT,
    sandbox_id TEXT NOT NULL,
    reason     TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    record     TEXT NOT NULL
);
CREATE UNIQUE INDEX snapshots_by_name ON snapshots (team, name);
CREATE INDEX snapshots_by_time ON snapshots (team, created_at, id);
CREATE INDEX snapshots_by_sandbox ON snapshots (sandbox_id);

CREATE TABLE events (
    seq         BIGINT PRIMARY KEY,
    time        BIGINT NOT NULL,
    sandbox_id  TEXT NOT NULL,
    team        TEXT NOT NULL,
    type        TEXT NOT NULL,
    from_state  TEXT NOT NULL,
    to_state    TEXT NOT NULL,
    cause       TEXT NOT NULL,
    duration_us BIGINT NOT NULL,
    error       TEXT NOT NULL,
    detail      TEXT NOT NULL,
    key_id      TEXT NOT NULL
);
CREATE INDEX events_by_sandbox ON events (sandbox_id, seq);
CREATE INDEX events_by_team ON events (team, seq);

-- Files that no record names: half made, or replaced. Only these are ever swept.
CREATE TABLE leftovers (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    PRIMARY KEY (kind, name)
);
