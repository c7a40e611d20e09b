package e2b

// TemplateOptions are what the template routes work with.
type TemplateOptions struct{}

func (h *Handler) templateRoutes() []Route { return nil }
