package api

// UsageDeps are the services behind the usage and webhook routes.
type UsageDeps struct{}
