package e2b

import (
	"net/http"

	"torpor/internal/team/auth"
	"torpor/internal/volume"
	"torpor/internal/web/httpx"
)

func (h *Handler) volumeRoutes() []Route {
	return []Route{
		{"POST /volumes", Write, h.createVolume},
		{"GET /volumes", Read, h.listVolumes},
		{"GET /volumes/{id}", Read, h.getVolume},
		{"DELETE /volumes/{id}", Write, h.deleteVolume},

		{"GET /volumecontent/{id}/dir", OwnToken, h.inVolume(listVolumeDir)},
		{"POST /volumecontent/{id}/dir", OwnToken, h.inVolume(makeVolumeDir)},
		{"GET /volumecontent/{id}/file", OwnToken, h.inVolume(readVolumeFile)},
		{"PUT /volumecontent/{id}/file", OwnToken, h.inVolume(writeVolumeFile)},
		{"GET /volumecontent/{id}/path", OwnToken, h.inVolume(statVolumePath)},
		{"PATCH /volumecontent/{id}/path", OwnToken, h.inVolume(updateVolumePath)},
		{"DELETE /volumecontent/{id}/path", OwnToken, h.inVolume(removeVolumePath)},
	}
}

type listedVolume struct {
	VolumeID string `json:"volumeID"`
	Name     string `json:"name"`
}

type volumeAndToken struct {
	listedVolume
	Token string `json:"token"`
}

func (h *Handler) createVolume(w http.ResponseWriter, r *http.Request) error {
	var body struct {
		Name string `json:"name"`
	}
	if err := readJSON(r, &body); err != nil {
		return err
	}
	v, err := h.Volumes.Create(r.Context(), volume.Request{Name: body.Name})
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusCreated, volumeAndToken{listedVolume{v.ID, v.Name}, h.Keys.Token(r.Context(), auth.VolumeScope(v.Volume))})
}

func (h *Handler) listVolumes(w http.ResponseWriter, r *http.Request) error {
	volumes, err := h.Volumes.List(r.Context())
	if err != nil {
		return err
	}
	return writePage(w, httpx.Map(volumes, func(v volume.Info) listedVolume { return listedVolume{v.ID, v.Name} }), "")
}

func (h *Handler) getVolume(w http.ResponseWriter, r *http.Request) error {
	v, err := h.Volumes.Get(r.Context(), r.PathValue("id"))
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, volumeAndToken{listedVolume{v.ID, v.Name}, h.Keys.Token(r.Context(), auth.VolumeScope(v.Volume))})
}

func (h *Handler) deleteVolume(w http.ResponseWriter, r *http.Request) error {
	return httpx.NoContent(w, h.Volumes.Delete(r.Context(), r.PathValue("id"), false))
}
