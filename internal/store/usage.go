package store

import (
	"context"
	"database/sql"

	"torpor/internal/sandbox"
)

func noteAccount(context.Context, *sql.Tx, sandbox.Sandbox) error { return nil }
