-- +goose Up
CREATE TABLE api_keys (
    id         TEXT PRIMARY KEY,
    hash       TEXT NOT NULL UNIQUE,
    hint       TEXT NOT NULL,
    name       TEXT NOT NULL,
    team       TEXT NOT NULL,
    role       TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    revoked_at BIGINT
);
CREATE INDEX api_keys_by_team ON api_keys (team);

-- Zero means no limit.
CREATE TABLE quotas (
    team          TEXT PRIMARY KEY,
    awake         BIGINT NOT NULL,
    cpus          BIGINT NOT NULL,
    memory_bytes  BIGINT NOT NULL,
    storage_bytes BIGINT NOT NULL,
    request_rate  BIGINT NOT NULL
);
