package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strconv"
	"strings"
	"unicode/utf8"

	"torpor/internal/guest/agentclient"
	"torpor/internal/guest/wire/filesystempb"
	"torpor/internal/sandbox"
	"torpor/internal/web/apiv1"
	"torpor/internal/web/stall"
)

const maxPathBytes = 4096

// ReadFile sends a file's content.
func (s *Server) ReadFile(w http.ResponseWriter, r *http.Request, ref string, params apiv1.ReadFileParams) {
	if !s.allowFile(w, r, params.Path) {
		return
	}
	if params.Offset < 0 {
		s.fail(w, r, errNegativeOffset)
		return
	}
	begun, part := false, ""
	if params.Offset > 0 {
		part = fmt.Sprintf("bytes=%d-", params.Offset)
	}
	err := s.Relay.Once(r.Context(), ref, func(ctx context.Context, guest *agentclient.Client) error {
		stall.Watch(w)
		content, err := guest.DownloadRange(ctx, agentclient.File{Path: params.Path, User: params.User}, part)
		if errors.Is(err, agentclient.ErrBadRange) {
			return sandbox.Errorf(sandbox.Invalid, "the file has nothing at offset %d", params.Offset)
		} else if err != nil {
			return err
		}
		defer content.Close()
		begun = true
		w.Header().Set("Content-Type", "application/octet-stream")
		if content.Size >= 0 {
			w.Header().Set("Content-Length", strconv.FormatInt(content.Size, 10))
		}
		_, err = io.Copy(w, content)
		return err
	})
	s.endDownload(w, r, begun, err)
}

// WriteFile replaces a file with the request's body.
func (s *Server) WriteFile(w http.ResponseWriter, r *http.Request, ref string, params apiv1.WriteFileParams) {
	if !s.allowFile(w, r, params.Path) {
		return
	}
	file := agentclient.File{Path: params.Path, User: params.User}
	if params.Mode != "" {
		mode, err := strconv.ParseUint(params.Mode, 8, 9)
		if err != nil || mode == 0 {
			s.fail(w, r, sandbox.Errorf(sandbox.Invalid, "%.20q is not a mode: give permissions in octal, such as 644", params.Mode))
			return
		}
		file.Mode = fs.FileMode(mode)
	}
	var entry *filesystempb.EntryInfo
	err := s.Relay.Once(r.Context(), ref, func(ctx context.Context, guest *agentclient.Client) (err error) {
		stall.Watch(w)
		entry, err = guest.Upload(ctx, file, r.Body)
		return err
	})
	s.respond(w, r, http.StatusOK, fileView(entry), err)
}

// RemoveFile removes a file or folder.
func (s *Server) RemoveFile(w http.ResponseWriter, r *http.Request, ref string, params apiv1.RemoveFileParams) {
	if !s.allowFile(w, r, params.Path) {
		return
	}
	err := s.Relay.Do(r.Context(), ref, func(ctx context.Context, guest *agentclient.Client) error {
		_, err := guest.Filesystem.Remove(agentclient.AsUser(ctx, params.User), &filesystempb.RemoveRequest{Path: params.Path})
		return err
	})
	s.respond(w, r, http.StatusNoContent, nil, err)
}

// StatFile describes a file or folder.
func (s *Server) StatFile(w http.ResponseWriter, r *http.Request, ref string, params apiv1.StatFileParams) {
	if s.allowFile(w, r, params.Path) {
		entry, err := s.stat(r.Context(), ref, params.Path, params.User)
		s.respond(w, r, http.StatusOK, fileView(entry), err)
	}
}

// ListFiles lists what a folder holds.
func (s *Server) ListFiles(w http.ResponseWriter, r *http.Request, ref string, params apiv1.ListFilesParams) {
	if !s.allowFile(w, r, params.Path) {
		return
	}
	var list *filesystempb.ListDirResponse
	err := s.Relay.Do(r.Context(), ref, func(ctx context.Context, guest *agentclient.Client) (err error) {
		list, err = guest.Filesystem.ListDir(agentclient.AsUser(ctx, params.User), &filesystempb.ListDirRequest{Path: params.Path})
		return err
	})
	s.respond(w, r, http.StatusOK, apiv1.GuestFileList{Files: mapAll(list.GetEntries(), fileView)}, err)
}

func (s *Server) stat(ctx context.Context, ref, path, user string) (*filesystempb.EntryInfo, error) {
	var found *filesystempb.StatResponse
	err := s.Relay.Do(ctx, ref, func(ctx context.Context, guest *agentclient.Client) (err error) {
		found, err = guest.Filesystem.Stat(agentclient.AsUser(ctx, user), &filesystempb.StatRequest{Path: path})
		return err
	})
	return found.GetEntry(), err
}

// allowFile returns false, having answered the request, if the key is read-only or the path is not valid.
func (s *Server) allowFile(w http.ResponseWriter, r *http.Request, path string) bool {
	if !s.allowMember(w, r) {
		return false
	}
	if path == "" || len(path) > maxPathBytes || !utf8.ValidString(path) || strings.ContainsRune(path, 0) {
		s.fail(w, r, sandbox.Errorf(sandbox.Invalid, "a path is 1 to %d bytes of UTF-8 text without NUL", maxPathBytes))
		return false
	}
	return true
}

func (s *Server) endDownload(w http.ResponseWriter, r *http.Request, begun bool, err error) {
	switch {
	case err != nil && begun:
		breakOff(w)
	case err != nil:
		s.fail(w, r, err)
	}
}

func fileView(entry *filesystempb.EntryInfo) apiv1.GuestFile {
	file := apiv1.GuestFile{
		Name: entry.GetName(), Path: entry.GetPath(), Type: apiv1.GuestFileTypeOther, Size: max(entry.GetSize(), 0),
		Mode: fmt.Sprintf("%03o", fs.FileMode(entry.GetMode()).Perm()), Owner: entry.GetOwner(), Group: entry.GetGroup(),
		LinkTarget: entry.GetSymlinkTarget(),
	}
	if entry.GetType() == filesystempb.FileType_FILE_TYPE_FILE {
		file.Type = apiv1.GuestFileTypeFile
	} else if entry.GetType() == filesystempb.FileType_FILE_TYPE_DIRECTORY {
		file.Type = apiv1.GuestFileTypeFolder
	}
	if modified := entry.GetModifiedTime(); modified.IsValid() {
		file.ModifiedAt = modified.AsTime()
	}
	return file
}
