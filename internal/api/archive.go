package api

// ArchiveDeps are the services behind the archive routes.
type ArchiveDeps struct{}
