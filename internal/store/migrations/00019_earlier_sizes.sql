-- +goose Up
-- The sizes that a sandbox had before that of its account. Each held until until_at.
CREATE TABLE usage_sizes (
    sandbox_id   TEXT NOT NULL,
    until_at     BIGINT NOT NULL,
    cpus         INTEGER NOT NULL,
    memory_bytes BIGINT NOT NULL,
    PRIMARY KEY (sandbox_id, until_at)
);
