-- On one machine every worker column is empty, and so are these tables.

-- +goose Up
CREATE TABLE workers (
    id           TEXT PRIMARY KEY,
    pool         TEXT NOT NULL,
    draining     BOOLEAN NOT NULL,
    joined_at    BIGINT NOT NULL,
    -- These three are by the database's clock, the only one that all workers share.
    lease_until  BIGINT NOT NULL,
    steady_since BIGINT NOT NULL,
    refused_at   BIGINT NOT NULL DEFAULT 0,
    record       TEXT NOT NULL
);

-- Files on a worker's disk that are no longer its own.
CREATE TABLE strays (
    worker TEXT NOT NULL,
    id     TEXT NOT NULL,
    newer  BOOLEAN NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (worker, id)
);

CREATE TABLE cluster_secrets (
    name   TEXT PRIMARY KEY,
    secret TEXT NOT NULL
);

ALTER TABLE sandboxes ADD COLUMN worker TEXT NOT NULL DEFAULT '';
ALTER TABLE sandboxes ADD COLUMN fence BIGINT NOT NULL DEFAULT 0;
ALTER TABLE sandboxes ADD COLUMN movable BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE snapshots ADD COLUMN worker TEXT NOT NULL DEFAULT '';
ALTER TABLE leftovers ADD COLUMN worker TEXT NOT NULL DEFAULT '';
CREATE INDEX sandboxes_by_worker ON sandboxes (worker, movable);
CREATE INDEX sandboxes_placed ON sandboxes (team) WHERE placed;
CREATE INDEX snapshots_by_worker ON snapshots (worker);
CREATE INDEX leftovers_by_worker ON leftovers (worker);
