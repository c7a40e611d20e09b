package api

// TemplateDeps are the services behind the template routes.
type TemplateDeps struct{}
