-- +goose Up
-- Where sandboxes went. Rows outlive their sandbox. seq numbers one sandbox's rows without gaps.
CREATE TABLE connections (
    sandbox_id TEXT NOT NULL,
    seq        BIGINT NOT NULL,
    at         BIGINT NOT NULL,
    protocol   TEXT NOT NULL,
    name       TEXT NOT NULL,
    address    TEXT NOT NULL,
    port       INTEGER NOT NULL,
    refused    BOOLEAN NOT NULL,
    attempts   BIGINT NOT NULL,
    sent       BIGINT NOT NULL,
    received   BIGINT NOT NULL,
    secrets    TEXT NOT NULL,
    PRIMARY KEY (sandbox_id, seq)
);
CREATE INDEX connections_by_time ON connections (at, sandbox_id);

ALTER TABLE usage_spans ADD COLUMN sent_bytes BIGINT NOT NULL DEFAULT 0;
ALTER TABLE usage_spans ADD COLUMN received_bytes BIGINT NOT NULL DEFAULT 0;
