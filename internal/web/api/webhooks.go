package api

import (
	"net/http"

	"torpor/internal/sandbox"
	"torpor/internal/store"
	"torpor/internal/team/auth"
	"torpor/internal/web/apiv1"
)

// ListWebhooks lists the team's webhooks.
func (s *Server) ListWebhooks(w http.ResponseWriter, r *http.Request) {
	if s.mayManageWebhooks(w, r) {
		hooks, err := s.Webhooks.List(r.Context())
		s.respond(w, r, http.StatusOK, apiv1.WebhookList{Webhooks: mapAll(hooks, webhookView)}, err)
	}
}

// CreateWebhook adds a webhook and shows its secret.
func (s *Server) CreateWebhook(w http.ResponseWriter, r *http.Request) {
	var body apiv1.WebhookRequest
	if s.mayManageWebhooks(w, r) && s.readJSON(w, r, &body) {
		types := mapAll(body.Events, func(name string) sandbox.EventType { return sandbox.EventType(name) })
		hook, err := s.Webhooks.Create(r.Context(), body.URL, types)
		s.respond(w, r, http.StatusCreated, webhookView(hook), err)
	}
}

// DeleteWebhook removes a webhook.
func (s *Server) DeleteWebhook(w http.ResponseWriter, r *http.Request, id string) {
	if s.mayManageWebhooks(w, r) {
		s.respond(w, r, http.StatusNoContent, nil, s.Webhooks.Delete(r.Context(), id))
	}
}

// mayManageWebhooks wants an admin, since a webhook outlives the key that made it and its URL may
// hold a secret. If it returns false, it has answered the request.
func (s *Server) mayManageWebhooks(w http.ResponseWriter, r *http.Request) bool {
	err := auth.RequireAdmin(r.Context())
	if err != nil {
		s.fail(w, r, err)
	}
	return err == nil
}

func webhookView(hook store.Webhook) apiv1.Webhook {
	return apiv1.Webhook{
		ID: hook.ID, Team: hook.Team, URL: hook.URL, Secret: hook.Secret, CreatedAt: hook.CreatedAt.UTC(),
		Events:    mapAll(hook.Types, func(kind sandbox.EventType) string { return string(kind) }),
		Delivered: hook.Delivered, Dropped: hook.Dropped, Failures: hook.Failures, LastError: hook.LastError, RetryAt: hook.RetryAt.UTC(),
	}
}

// DescribeEvent returns an event as the API shows it, which is also how webhooks send it.
func DescribeEvent(event sandbox.Event) any { return eventView(event) }
