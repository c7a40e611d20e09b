package api

// SandboxDeps are the services behind the sandbox routes.
type SandboxDeps struct{}
