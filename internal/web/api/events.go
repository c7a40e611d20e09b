package api

import (
	"cmp"
	"context"
	"net/http"

	"torpor/internal/sandbox"
	"torpor/internal/web/apiv1"
	"torpor/internal/web/httpx"
)

// ListEvents returns the newest events, or a page of those after one.
func (s *Server) ListEvents(w http.ResponseWriter, r *http.Request, params apiv1.ListEventsParams) error {
	limit, err := httpx.PageLimit(params.Limit)
	if err != nil {
		return err
	}
	filter := sandbox.EventFilter{SandboxID: params.Sandbox, Since: params.Since, Limit: limit, Newest: params.After == nil}
	if params.After != nil {
		filter.AfterSeq = *params.After
	}
	events, err := s.Sandboxes.Events(r.Context(), filter)
	return respond(w, http.StatusOK, apiv1.EventList{Events: httpx.Map(events, eventView)}, err)
}

// FollowEvents streams events until the caller leaves.
func (s *Server) FollowEvents(w http.ResponseWriter, r *http.Request, params apiv1.FollowEventsParams) error {
	newest, err := s.newestEvent(r.Context(), params.Sandbox)
	if err != nil {
		return err
	}
	filter := sandbox.EventFilter{AfterSeq: newest.Seq}
	if params.Sandbox != "" { // The id stays valid if the sandbox is deleted meanwhile, and a name does not.
		filter.SandboxID = cmp.Or(newest.SandboxID, params.Sandbox)
	}
	if params.After != nil {
		filter.AfterSeq = *params.After
	}
	stream := lineStream{w: w}
	defer stream.keepAlive()()
	if stream.start() != nil {
		return nil
	}
	err = s.Sandboxes.FollowEvents(r.Context(), filter, func(event sandbox.Event) error { return stream.send(eventView(event)) })
	if err != nil && r.Context().Err() == nil {
		s.Log.Warn("event stream ended", "error", err)
	}
	return nil
}

// newestEvent returns the last event of a sandbox, or of the team if ref is empty. It fails unless
// ref names a sandbox or is the id of a deleted one.
func (s *Server) newestEvent(ctx context.Context, ref string) (sandbox.Event, error) {
	events, err := s.Sandboxes.Events(ctx, sandbox.EventFilter{SandboxID: ref, Limit: 1, Newest: true})
	if len(events) == 0 {
		return sandbox.Event{}, err
	}
	return events[0], err
}
