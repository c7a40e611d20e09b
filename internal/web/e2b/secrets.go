package e2b

import (
	"net/http"
	"time"

	"torpor/internal/sandbox"
	"torpor/internal/secret"
	"torpor/internal/web/httpx"
)

func (h *Handler) secretRoutes() []Route {
	return []Route{
		{"POST /secrets", Write, h.createSecret},
		{"GET /secrets", Read, h.listSecrets},
		{"GET /secrets/{secret}", Read, h.getSecret},
		{"POST /secrets/{secret}", Write, h.updateSecret},
		{"DELETE /secrets/{secret}", Write, h.deleteSecret},
	}
}

type secretView struct {
	SecretID       string            `json:"secretID"`
	Name           string            `json:"name"`
	CurrentVersion int               `json:"currentVersion"`
	Metadata       map[string]string `json:"metadata"`
	Randomized     bool              `json:"randomizedPlaceholder"`
	Placeholder    string            `json:"placeholder,omitempty"`
	CreatedAt      time.Time         `json:"createdAt"`
	UpdatedAt      time.Time         `json:"updatedAt"`
}

func secretViewOf(info secret.Info, withPlaceholder bool) secretView {
	view := secretView{
		SecretID: info.ID, Name: info.Ref.Name, CurrentVersion: info.Version, Metadata: info.Metadata,
		Randomized: info.Ref.Random != "", CreatedAt: info.CreatedAt, UpdatedAt: info.UpdatedAt,
	}
	if view.Metadata == nil {
		view.Metadata = map[string]string{}
	}
	if withPlaceholder {
		view.Placeholder = info.Ref.Placeholder()
	}
	return view
}

type secretUpdate struct {
	Value    string            `json:"value"`
	Metadata map[string]string `json:"metadata"`
}

// readSecretJSON is readJSON with an error that quotes nothing of the body.
func readSecretJSON(r *http.Request, value any) error {
	if err := readJSON(r, value); err != nil {
		return sandbox.Errorf(sandbox.KindOf(err), "the request body must be a JSON object of a secret's fields, in UTF-8 and with a value of at most 64KiB")
	}
	return nil
}

func (h *Handler) createSecret(w http.ResponseWriter, r *http.Request) error {
	var body struct {
		secretUpdate
		Name       string `json:"name"`
		Randomized bool   `json:"randomizedPlaceholder"`
	}
	if err := readSecretJSON(r, &body); err != nil {
		return err
	}
	info, err := h.Secrets.Create(r.Context(), secret.Request{
		Name: body.Name, Value: body.Value, Metadata: body.Metadata, Randomized: body.Randomized, IdempotencyKey: r.Header.Get("Idempotency-Key"),
	})
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusCreated, secretViewOf(info, true))
}

func (h *Handler) listSecrets(w http.ResponseWriter, r *http.Request) error {
	limit, cursor, err := queryPage(r)
	if err != nil {
		return err
	}
	page, next, err := h.Secrets.List(r.Context(), limit, cursor)
	if err != nil {
		return err
	}
	return writePage(w, httpx.Map(page, func(info secret.Info) secretView { return secretViewOf(info, !readOnly(r)) }), next)
}

func (h *Handler) getSecret(w http.ResponseWriter, r *http.Request) error {
	asked := r.URL.Query().Get("includePlaceholder")
	if asked == "true" && readOnly(r) {
		return sandbox.Errorf(sandbox.Forbidden, "a read-only key cannot see a secret's placeholder")
	}
	info, err := h.Secrets.Get(r.Context(), r.PathValue("secret"))
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, secretViewOf(info, asked != "false" && !readOnly(r)))
}

func (h *Handler) updateSecret(w http.ResponseWriter, r *http.Request) error {
	var body secretUpdate
	if err := readSecretJSON(r, &body); err != nil {
		return err
	}
	info, err := h.Secrets.Rotate(r.Context(), r.PathValue("secret"), body.Value, body.Metadata)
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, secretViewOf(info, false))
}

func (h *Handler) deleteSecret(w http.ResponseWriter, r *http.Request) error {
	return httpx.NoContent(w, h.Secrets.Delete(r.Context(), r.PathValue("secret")))
}
