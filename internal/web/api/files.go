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
	"torpor/internal/team/auth"
	"torpor/internal/web/apiv1"
	"torpor/internal/web/httpx"
	"torpor/internal/web/stall"
)

// ReadFile sends a file's content.
func (s *Server) ReadFile(w http.ResponseWriter, r *http.Request, ref string, params apiv1.ReadFileParams) error {
	if err := checkFileRequest(r, params.Path); err != nil {
		return err
	}
	if params.Offset < 0 {
		return errNegativeOffset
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
	return endDownload(w, begun, err)
}

// WriteFile replaces a file with the request's body.
func (s *Server) WriteFile(w http.ResponseWriter, r *http.Request, ref string, params apiv1.WriteFileParams) error {
	if err := checkFileRequest(r, params.Path); err != nil {
		return err
	}
	file := agentclient.File{Path: params.Path, User: params.User}
	if params.Mode != "" {
		mode, err := strconv.ParseUint(params.Mode, 8, 9)
		if err != nil || mode == 0 {
			return sandbox.Errorf(sandbox.Invalid, "%.20q is not a mode: give permissions in octal, such as 644", params.Mode)
		}
		file.Mode = fs.FileMode(mode)
	}
	var entry *filesystempb.EntryInfo
	err := s.Relay.Once(r.Context(), ref, func(ctx context.Context, guest *agentclient.Client) (err error) {
		stall.Watch(w)
		entry, err = guest.Upload(ctx, file, r.Body)
		return err
	})
	return respond(w, http.StatusOK, fileView(entry), err)
}

// RemoveFile removes a file or folder.
func (s *Server) RemoveFile(w http.ResponseWriter, r *http.Request, ref string, params apiv1.RemoveFileParams) error {
	if err := checkFileRequest(r, params.Path); err != nil {
		return err
	}
	err := s.Relay.Do(r.Context(), ref, func(ctx context.Context, guest *agentclient.Client) error {
		_, err := guest.Filesystem.Remove(agentclient.AsUser(ctx, params.User), &filesystempb.RemoveRequest{Path: params.Path})
		return err
	})
	return httpx.NoContent(w, err)
}

// StatFile describes a file or folder.
func (s *Server) StatFile(w http.ResponseWriter, r *http.Request, ref string, params apiv1.StatFileParams) error {
	if err := checkFileRequest(r, params.Path); err != nil {
		return err
	}
	entry, err := s.stat(r.Context(), ref, params.Path, params.User)
	return respond(w, http.StatusOK, fileView(entry), err)
}

// ListFiles lists what a folder holds.
func (s *Server) ListFiles(w http.ResponseWriter, r *http.Request, ref string, params apiv1.ListFilesParams) error {
	if err := checkFileRequest(r, params.Path); err != nil {
		return err
	}
	var list *filesystempb.ListDirResponse
	err := s.Relay.Do(r.Context(), ref, func(ctx context.Context, guest *agentclient.Client) (err error) {
		list, err = guest.Filesystem.ListDir(agentclient.AsUser(ctx, params.User), &filesystempb.ListDirRequest{Path: params.Path})
		return err
	})
	return respond(w, http.StatusOK, apiv1.GuestFileList{Files: httpx.Map(list.GetEntries(), fileView)}, err)
}

func (s *Server) stat(ctx context.Context, ref, path, user string) (*filesystempb.EntryInfo, error) {
	var found *filesystempb.StatResponse
	err := s.Relay.Do(ctx, ref, func(ctx context.Context, guest *agentclient.Client) (err error) {
		found, err = guest.Filesystem.Stat(agentclient.AsUser(ctx, user), &filesystempb.StatRequest{Path: path})
		return err
	})
	return found.GetEntry(), err
}

// checkFileRequest refuses a read-only key and a path that is not valid.
func checkFileRequest(r *http.Request, path string) error {
	if err := auth.RequireMember(r.Context()); err != nil {
		return err
	}
	if path == "" || len(path) > httpx.MaxPathBytes || !utf8.ValidString(path) || strings.ContainsRune(path, 0) {
		return sandbox.Errorf(sandbox.Invalid, "a path is 1 to %d bytes of UTF-8 text without NUL", httpx.MaxPathBytes)
	}
	return nil
}

// endDownload returns err if nothing has been sent yet, and otherwise cuts a failed download off.
func endDownload(w http.ResponseWriter, begun bool, err error) error {
	if err != nil && begun {
		breakOff(w)
	}
	return err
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
