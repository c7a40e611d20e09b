-- +goose Up
-- One row for each sandbox that ever was. The meter owns the columns from state on.
CREATE TABLE usage_accounts (
    sandbox_id   TEXT PRIMARY KEY,
    team         TEXT NOT NULL,
    name         TEXT NOT NULL,
    labels       TEXT NOT NULL,
    cpus         INTEGER NOT NULL,
    memory_bytes BIGINT NOT NULL,
    created_at   BIGINT NOT NULL,
    state        TEXT NOT NULL DEFAULT '',
    state_since  BIGINT NOT NULL DEFAULT 0,
    stored_bytes BIGINT NOT NULL DEFAULT 0,
    stored_since BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX usage_accounts_by_name ON usage_accounts (team, name);
-- Totals by state read this alone, however many sandboxes have been deleted.
CREATE INDEX usage_accounts_present ON usage_accounts (team, state, cpus, memory_bytes, stored_bytes) WHERE state NOT IN ('', 'deleted');

-- What a sandbox used between two instants. tier counts the times that it was rolled up.
CREATE TABLE usage_spans (
    sandbox_id            TEXT NOT NULL,
    team                  TEXT NOT NULL,
    tier                  INTEGER NOT NULL,
    start_at              BIGINT NOT NULL,
    end_at                BIGINT NOT NULL,
    cpu_seconds           DOUBLE PRECISION NOT NULL,
    sampled_seconds       DOUBLE PRECISION NOT NULL,
    resident_byte_seconds DOUBLE PRECISION NOT NULL,
    running_seconds       DOUBLE PRECISION NOT NULL,
    paused_seconds        DOUBLE PRECISION NOT NULL,
    hibernated_seconds    DOUBLE PRECISION NOT NULL,
    expired_seconds       DOUBLE PRECISION NOT NULL,
    awake_byte_seconds    DOUBLE PRECISION NOT NULL,
    asleep_byte_seconds   DOUBLE PRECISION NOT NULL,
    creations             BIGINT NOT NULL,
    wakes                 BIGINT NOT NULL,
    wake_seconds          DOUBLE PRECISION NOT NULL
);
CREATE INDEX usage_spans_by_sandbox ON usage_spans (sandbox_id, end_at);
CREATE INDEX usage_spans_by_team ON usage_spans (team, end_at);
CREATE INDEX usage_spans_by_tier ON usage_spans (tier, end_at);

-- How much of each guest's CPU counter is already in usage_spans.
CREATE TABLE usage_cursors (
    instance   TEXT PRIMARY KEY,
    cpu_nanos  BIGINT NOT NULL,
    sampled_at BIGINT NOT NULL
);

-- The last event that is already in usage_spans.
CREATE TABLE usage_progress (event_seq BIGINT NOT NULL);
INSERT INTO usage_progress VALUES (0);
