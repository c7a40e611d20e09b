package auth

import (
	"context"

	"torpor/internal/sandbox"
)

// IsOperator reports whether the actor runs the server, and so may manage every team's keys and
// quotas. The admins of the default team do.
func IsOperator(actor sandbox.Actor) bool {
	return actor.System || (actor.Team == sandbox.DefaultTeam && actor.Role == sandbox.RoleAdmin)
}

// RequireMember refuses a read-only key.
func RequireMember(ctx context.Context) error {
	if actor := sandbox.ActorOf(ctx); actor.System || actor.Role == sandbox.RoleAdmin || actor.Role == sandbox.RoleMember {
		return nil
	}
	return sandbox.Errorf(sandbox.Forbidden, "this key is read-only: use a member or admin key")
}

// RequireAdmin refuses any key but an admin's.
func RequireAdmin(ctx context.Context) error {
	if actor := sandbox.ActorOf(ctx); actor.System || actor.Role == sandbox.RoleAdmin {
		return nil
	}
	return sandbox.Errorf(sandbox.Forbidden, "this needs an admin key")
}

// RequireOperator refuses any key but an operator's.
func RequireOperator(ctx context.Context) error {
	if IsOperator(sandbox.ActorOf(ctx)) {
		return nil
	}
	return sandbox.Errorf(sandbox.Forbidden, "this needs an operator: an admin key of team %s", sandbox.DefaultTeam)
}
