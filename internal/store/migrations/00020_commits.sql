-- Only a cluster uses these tables.

-- +goose Up
-- Events that are stored, and are about to get their numbers and move to the table of events.
CREATE TABLE new_events (
    id          BIGSERIAL PRIMARY KEY,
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
    key_id      TEXT NOT NULL,
    worker      TEXT NOT NULL
);

-- The token of the last transaction in each of a worker's slots. It tells whether a commit that got no answer was stored.
CREATE TABLE commits (
    worker TEXT NOT NULL,
    slot   INTEGER NOT NULL,
    token  TEXT NOT NULL,
    PRIMARY KEY (worker, slot)
);
