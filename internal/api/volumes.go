package api

// VolumeDeps are the services behind the volume routes.
type VolumeDeps struct{}
