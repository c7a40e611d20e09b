package api

import (
	"cmp"
	"context"
	"net/http"

	"torpor/internal/sandbox"
	"torpor/internal/web/apiv1"
)

// ListEvents returns the newest events, or a page of those after one.
func (s *Server) ListEvents(w http.ResponseWriter, r *http.Request, params apiv1.ListEventsParams) {
	limit, limitErr := pageLimit(params.Limit)
	id, err := s.pastOrPresentID(r.Context(), params.Sandbox)
	if err = cmp.Or(limitErr, err); err != nil {
		s.fail(w, r, err)
		return
	}
	filter := sandbox.EventFilter{SandboxID: id, Since: params.Since, Limit: limit, Newest: params.After == nil}
	if params.After != nil {
		filter.AfterSeq = *params.After
	}
	events, err := s.Sandboxes.Events(r.Context(), filter)
	s.respond(w, r, http.StatusOK, apiv1.EventList{Events: mapAll(events, eventView)}, err)
}

// FollowEvents streams events until the caller leaves.
func (s *Server) FollowEvents(w http.ResponseWriter, r *http.Request, params apiv1.FollowEventsParams) {
	filter, err := s.followFilter(r.Context(), params)
	if err != nil {
		s.fail(w, r, err)
		return
	}
	stream := lineStream{w: w}
	defer stream.keepAlive()()
	if stream.start() != nil {
		return
	}
	err = s.Sandboxes.FollowEvents(r.Context(), filter, func(event sandbox.Event) error { return stream.send(eventView(event)) })
	if err != nil && r.Context().Err() == nil {
		s.Log.Warn("event stream ended", "error", err)
	}
}

func (s *Server) followFilter(ctx context.Context, params apiv1.FollowEventsParams) (sandbox.EventFilter, error) {
	id, err := s.pastOrPresentID(ctx, params.Sandbox)
	if err != nil {
		return sandbox.EventFilter{}, err
	}
	if params.After != nil {
		return sandbox.EventFilter{SandboxID: id, AfterSeq: *params.After}, nil
	}
	filter := sandbox.EventFilter{SandboxID: id}
	newest, err := s.Sandboxes.Events(ctx, sandbox.EventFilter{SandboxID: id, Limit: 1, Newest: true})
	if len(newest) > 0 {
		filter.AfterSeq = newest[0].Seq
	}
	return filter, err
}

// pastOrPresentID resolves an optional ref, which may be the id of a sandbox that was deleted.
func (s *Server) pastOrPresentID(ctx context.Context, ref string) (string, error) {
	if ref == "" {
		return "", nil
	}
	sb, err := s.Sandboxes.Get(ctx, ref)
	if sandbox.KindOf(err) == sandbox.NotFound {
		if events, eventsErr := s.Sandboxes.Events(ctx, sandbox.EventFilter{SandboxID: ref, Limit: 1}); eventsErr != nil || len(events) > 0 {
			return ref, eventsErr
		}
	}
	return sb.ID, err
}
