package e2b

// SandboxOptions are what the sandbox routes work with.
type SandboxOptions struct{}

func (h *Handler) sandboxRoutes() []Route { return nil }
