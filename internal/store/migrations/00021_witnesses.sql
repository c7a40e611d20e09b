-- +goose Up
-- Until grace_until, a worker whose lease has ended may still run its guests on the promises of its
-- witnesses. Their ids have a space on each side.
ALTER TABLE workers ADD COLUMN witnesses TEXT NOT NULL DEFAULT '';
ALTER TABLE workers ADD COLUMN grace_until BIGINT NOT NULL DEFAULT 0;
-- The latest time at which the worker is known to have been bound by no promise.
ALTER TABLE workers ADD COLUMN unbound_at BIGINT NOT NULL DEFAULT 0;

-- A recalled admission is a spare one, which its worker is asked to give up.
ALTER TABLE admissions ADD COLUMN recalled BOOLEAN NOT NULL DEFAULT FALSE;
