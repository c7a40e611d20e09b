-- Until now every key was shown the same tokens: the seeds in the records. Later keys never see those.

-- +goose Up
ALTER TABLE api_keys ADD COLUMN saw_seeds BOOLEAN NOT NULL DEFAULT TRUE;
