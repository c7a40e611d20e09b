package api

import (
	"net/http"

	"torpor/internal/store"
	"torpor/internal/team/auth"
	"torpor/internal/thread"
	"torpor/internal/web/apiv1"
	"torpor/internal/web/httpx"
)

// ListThreads lists a sandbox's threads.
func (s *Server) ListThreads(w http.ResponseWriter, r *http.Request, ref string) error {
	threads, err := s.Threads.List(r.Context(), ref)
	return respond(w, http.StatusOK, apiv1.ThreadList{Threads: httpx.Map(threads, threadView)}, err)
}

// GetThreadLog returns the end of a thread's history.
func (s *Server) GetThreadLog(w http.ResponseWriter, r *http.Request, ref, name string, params apiv1.GetThreadLogParams) error {
	if err := auth.RequireMember(r.Context()); err != nil {
		return err
	}
	limit, err := httpx.PageLimit(params.Limit)
	if err != nil {
		return err
	}
	entries, err := s.Threads.Log(r.Context(), ref, name, params.Before, limit)
	return respond(w, http.StatusOK, apiv1.ThreadLog{Entries: httpx.Map(entries, threadEntryView)}, err)
}

// DeleteThread forgets a thread.
func (s *Server) DeleteThread(w http.ResponseWriter, r *http.Request, ref, name string) error {
	return httpx.NoContent(w, s.Threads.Remove(r.Context(), ref, name))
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
