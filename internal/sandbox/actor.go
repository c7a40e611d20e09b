package sandbox

import "context"

// DefaultTeam owns the first API key.
const DefaultTeam = "default"

// Role is what a key may do within its team.
type Role string

// The roles.
const (
	RoleAdmin    Role = "admin"
	RoleMember   Role = "member"
	RoleReadOnly Role = "read-only"
)

// Actor is who makes a request. The zero Actor sees nothing.
type Actor struct {
	Team  string
	KeyID string
	Role  Role
	// System is Torpor itself, or a caller that has shown a sandbox's own token.
	System bool
}

// Sees reports whether the actor may know of the team's records.
func (a Actor) Sees(team string) bool { return a.System || (a.Team != "" && a.Team == team) }

type actorKey struct{}

// WithActor returns a context whose requests are made by actor.
func WithActor(ctx context.Context, actor Actor) context.Context {
	return context.WithValue(ctx, actorKey{}, actor)
}

// AsSystem returns a context that sees every team.
func AsSystem(ctx context.Context) context.Context { return WithActor(ctx, Actor{System: true}) }

// ActorOf returns the actor of ctx.
func ActorOf(ctx context.Context) Actor {
	actor, _ := ctx.Value(actorKey{}).(Actor)
	return actor
}
