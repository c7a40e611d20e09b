package api

import (
	"net/http"

	"torpor/internal/sandbox"
	"torpor/internal/store"
	"torpor/internal/team/auth"
	"torpor/internal/web/apiv1"
	"torpor/internal/web/httpx"
)

// The webhook routes need an admin, since a webhook outlives the key that made it and its URL may
// hold a secret.

// ListWebhooks lists the team's webhooks.
func (s *Server) ListWebhooks(w http.ResponseWriter, r *http.Request) error {
	if err := auth.RequireAdmin(r.Context()); err != nil {
		return err
	}
	hooks, err := s.Webhooks.List(r.Context())
	return respond(w, http.StatusOK, apiv1.WebhookList{Webhooks: httpx.Map(hooks, webhookView)}, err)
}

// CreateWebhook adds a webhook and shows its secret.
func (s *Server) CreateWebhook(w http.ResponseWriter, r *http.Request) error {
	if err := auth.RequireAdmin(r.Context()); err != nil {
		return err
	}
	var body apiv1.WebhookRequest
	if err := readJSON(r, &body); err != nil {
		return err
	}
	types := httpx.Map(body.Events, func(name string) sandbox.EventType { return sandbox.EventType(name) })
	hook, err := s.Webhooks.Create(r.Context(), body.URL, types)
	return respond(w, http.StatusCreated, webhookView(hook), err)
}

// DeleteWebhook removes a webhook.
func (s *Server) DeleteWebhook(w http.ResponseWriter, r *http.Request, id string) error {
	if err := auth.RequireAdmin(r.Context()); err != nil {
		return err
	}
	return httpx.NoContent(w, s.Webhooks.Delete(r.Context(), id))
}

func webhookView(hook store.Webhook) apiv1.Webhook {
	return apiv1.Webhook{
		ID: hook.ID, Team: hook.Team, URL: hook.URL, Secret: hook.Secret, CreatedAt: hook.CreatedAt.UTC(),
		Events:    httpx.Map(hook.Types, func(kind sandbox.EventType) string { return string(kind) }),
		Delivered: hook.Delivered, Dropped: hook.Dropped, Failures: hook.Failures, LastError: hook.LastError, RetryAt: hook.RetryAt.UTC(),
	}
}

// DescribeEvent returns an event as the API shows it, which is also how webhooks send it.
func DescribeEvent(event sandbox.Event) any { return eventView(event) }
