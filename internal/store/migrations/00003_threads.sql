-- +goose Up
CREATE TABLE threads (
    id         TEXT PRIMARY KEY,
    sandbox_id TEXT NOT NULL REFERENCES sandboxes (id) ON DELETE CASCADE,
    name       TEXT NOT NULL,
    user_name  TEXT NOT NULL,
    cwd        TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    UNIQUE (sandbox_id, name)
);

CREATE TABLE thread_entries (
    thread_id  TEXT NOT NULL REFERENCES threads (id) ON DELETE CASCADE,
    seq        BIGINT NOT NULL,
    command_id TEXT NOT NULL,
    command    TEXT NOT NULL,
    key_id     TEXT NOT NULL,
    started_at BIGINT NOT NULL,
    -- Both are NULL until the command ends. Only exit_code is if its end was never seen.
    ended_at   BIGINT,
    exit_code  BIGINT,
    output     TEXT NOT NULL,
    truncated  BOOLEAN NOT NULL,
    PRIMARY KEY (thread_id, seq)
);
