package api

import (
	"net/http"

	"torpor/internal/volume"
	"torpor/internal/web/apiv1"
	"torpor/internal/web/httpx"
)

// ListVolumes lists the team's volumes.
func (s *Server) ListVolumes(w http.ResponseWriter, r *http.Request) error {
	volumes, err := s.Volumes.List(r.Context())
	return respond(w, http.StatusOK, apiv1.VolumeList{Volumes: httpx.Map(volumes, volumeView)}, err)
}

// CreateVolume makes a volume.
func (s *Server) CreateVolume(w http.ResponseWriter, r *http.Request) error {
	var body apiv1.VolumeRequest
	if err := readJSON(r, &body); err != nil {
		return err
	}
	v, err := s.Volumes.Create(r.Context(), volume.Request{Name: body.Name, Team: body.Team, SizeBytes: body.SizeBytes, S3: body.S3})
	return respond(w, http.StatusCreated, volumeView(v), err)
}

// GetVolume describes a volume.
func (s *Server) GetVolume(w http.ResponseWriter, r *http.Request, ref string) error {
	v, err := s.Volumes.Get(r.Context(), ref)
	return respond(w, http.StatusOK, volumeView(v), err)
}

// DeleteVolume deletes a volume that no sandbox mounts.
func (s *Server) DeleteVolume(w http.ResponseWriter, r *http.Request, ref string, params apiv1.DeleteVolumeParams) error {
	return httpx.NoContent(w, s.Volumes.Delete(r.Context(), ref, params.Force))
}

func volumeView(v volume.Info) apiv1.Volume {
	return apiv1.Volume{
		ID: v.ID, Name: v.Name, Team: v.Team, SizeBytes: v.SizeBytes, StoredBytes: v.StoredBytes,
		S3: v.S3, Problem: v.Problem, Sandboxes: append([]string{}, v.Sandboxes...), CreatedAt: v.CreatedAt,
	}
}
