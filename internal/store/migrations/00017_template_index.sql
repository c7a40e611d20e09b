-- Both tables are derived from the templates' records, so that no request has to read all of those.

-- +goose Up
CREATE TABLE template_index (
    id         TEXT PRIMARY KEY REFERENCES templates (id) ON DELETE CASCADE,
    owner      TEXT NOT NULL,
    -- A piece of the record's text that changes with every write. A record that lacks it has to be indexed again.
    stamp      TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    unfinished BIGINT NOT NULL,
    -- When a failed build's steps are no longer kept.
    expires_at BIGINT
);
CREATE INDEX template_index_by_owner ON template_index (owner, created_at, id);
CREATE INDEX template_index_by_update ON template_index (updated_at);
CREATE INDEX template_index_unfinished ON template_index (owner) WHERE unfinished > 0;
CREATE INDEX template_index_by_expiry ON template_index (expires_at) WHERE expires_at IS NOT NULL;

CREATE TABLE template_layers (
    template_id TEXT NOT NULL REFERENCES templates (id) ON DELETE CASCADE,
    team        TEXT NOT NULL,
    step        TEXT NOT NULL,
    layer       TEXT NOT NULL,
    bytes       BIGINT NOT NULL,
    made_at     BIGINT NOT NULL,
    origin      TEXT NOT NULL
);
CREATE INDEX template_layers_by_template ON template_layers (template_id);
CREATE INDEX template_layers_by_step ON template_layers (step, made_at);
CREATE INDEX template_layers_by_layer ON template_layers (layer, step);
CREATE INDEX template_layers_by_team ON template_layers (team, layer, bytes);
