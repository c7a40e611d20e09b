package api

import (
	"net/http"

	"torpor/internal/volume"
	"torpor/internal/web/apiv1"
)

// ListVolumes lists the team's volumes.
func (s *Server) ListVolumes(w http.ResponseWriter, r *http.Request) {
	volumes, err := s.Volumes.List(r.Context())
	s.respond(w, r, http.StatusOK, apiv1.VolumeList{Volumes: mapAll(volumes, volumeView)}, err)
}

// CreateVolume makes a volume.
func (s *Server) CreateVolume(w http.ResponseWriter, r *http.Request) {
	var body apiv1.VolumeRequest
	if !s.readJSON(w, r, &body) {
		return
	}
	v, err := s.Volumes.Create(r.Context(), volume.Request{Name: body.Name, Team: body.Team, SizeBytes: body.SizeBytes, S3: body.S3})
	s.respond(w, r, http.StatusCreated, volumeView(v), err)
}

// GetVolume describes a volume.
func (s *Server) GetVolume(w http.ResponseWriter, r *http.Request, ref string) {
	v, err := s.Volumes.Get(r.Context(), ref)
	s.respond(w, r, http.StatusOK, volumeView(v), err)
}

// DeleteVolume deletes a volume that no sandbox mounts.
func (s *Server) DeleteVolume(w http.ResponseWriter, r *http.Request, ref string, params apiv1.DeleteVolumeParams) {
	s.respond(w, r, http.StatusNoContent, nil, s.Volumes.Delete(r.Context(), ref, params.Force))
}

func volumeView(v volume.Info) apiv1.Volume {
	return apiv1.Volume{
		ID: v.ID, Name: v.Name, Team: v.Team, SizeBytes: v.SizeBytes, StoredBytes: v.StoredBytes,
		S3: v.S3, Sandboxes: append([]string{}, v.Sandboxes...), CreatedAt: v.CreatedAt,
	}
}
