package api

import (
	"net/http"

	"torpor/internal/store"
	"torpor/internal/thread"
	"torpor/internal/web/apiv1"
)

// ListThreads lists a sandbox's threads.
func (s *Server) ListThreads(w http.ResponseWriter, r *http.Request, ref string) {
	threads, err := s.Threads.List(r.Context(), ref)
	s.respond(w, r, http.StatusOK, apiv1.ThreadList{Threads: mapAll(threads, threadView)}, err)
}

// GetThreadLog returns the end of a thread's history.
func (s *Server) GetThreadLog(w http.ResponseWriter, r *http.Request, ref, name string, params apiv1.GetThreadLogParams) {
	if !s.allowMember(w, r) {
		return
	}
	limit, err := pageLimit(params.Limit)
	if err != nil {
		s.fail(w, r, err)
		return
	}
	entries, err := s.Threads.Log(r.Context(), ref, name, params.Before, limit)
	s.respond(w, r, http.StatusOK, apiv1.ThreadLog{Entries: mapAll(entries, threadEntryView)}, err)
}

// DeleteThread forgets a thread.
func (s *Server) DeleteThread(w http.ResponseWriter, r *http.Request, ref, name string) {
	s.respond(w, r, http.StatusNoContent, nil, s.Threads.Remove(r.Context(), ref, name))
}

func threadView(status thread.Status) apiv1.Thread {
	return apiv1.Thread{
		Name: status.Name, User: status.User, Cwd: status.Cwd, Commands: status.LastSeq, Pending: status.Pending,
		CreatedAt: status.CreatedAt, LastUsedAt: status.LastUsedAt,
	}
}

func threadEntryView(entry store.ThreadEntry) apiv1.ThreadEntry {
	return apiv1.ThreadEntry{
		Seq: entry.Seq, CommandID: entry.CommandID, Command: entry.Command, Key: entry.KeyID,
		StartedAt: entry.StartedAt, EndedAt: entry.EndedAt, ExitCode: entry.ExitCode, Output: entry.Output, Truncated: entry.Truncated,
	}
}
