package e2b

// VolumeOptions are what the volume routes work with.
type VolumeOptions struct{}

func (h *Handler) volumeRoutes() []Route { return nil }
