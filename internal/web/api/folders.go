package api

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"strings"
	"syscall"

	"torpor/internal/base/tail"
	"torpor/internal/guest/agentclient"
	"torpor/internal/guest/wire/filesystempb"
	"torpor/internal/relay"
	"torpor/internal/sandbox"
	"torpor/internal/web/apiv1"
	"torpor/internal/web/httpx"
	"torpor/internal/web/stall"
)

const (
	maxComplaintBytes = 1024
	// tarFileChanged is GNU tar's status for a file that was written to while it was read.
	tarFileChanged = 1
	shellNotFound  = 127
)

// packLine leaves out of the root what is no part of the sandbox's files. Volumes are packed where they are mounted.
const packLine = `[ . -ef / ] && set -- --exclude='./proc/*' --exclude='./sys/*' --exclude='./dev/*' ` +
	`--exclude=.` + sandbox.AgentDir + ` --exclude=.` + sandbox.VolumesDir + `; exec tar -cf - "$@" .`

// ReadFolder sends what a folder holds, packed by the sandbox's own tar.
func (s *Server) ReadFolder(w http.ResponseWriter, r *http.Request, ref string, params apiv1.ReadFolderParams) error {
	if err := checkFileRequest(r, params.Path); err != nil {
		return err
	}
	dir, err := s.folderPath(r.Context(), ref, params.Path, params.User)
	if err != nil {
		return err
	}
	stall.Watch(w)
	// tar runs as root, since single files are read as root too.
	tar, err := s.Relay.Start(r.Context(), ref, agentclient.Command{Line: packLine, Dir: dir, User: "root", Unlisted: true})
	if err != nil {
		return err
	}
	defer tar.Close()
	w.Header().Set("Content-Type", "application/x-tar")
	code, complaint, err := awaitTar(r.Context(), tar, w)
	begun := tar.Offset() > int64(len(complaint))
	if err == nil && code != 0 && (code != tarFileChanged || !strings.Contains(complaint, "as we read it")) {
		err = tarFailure(code, complaint)
	}
	return endDownload(w, begun, err)
}

// WriteFolder has the sandbox's own tar unpack the request's body.
func (s *Server) WriteFolder(w http.ResponseWriter, r *http.Request, ref string, params apiv1.WriteFolderParams) error {
	if err := checkFileRequest(r, params.Path); err != nil {
		return err
	}
	ctx := r.Context()
	err := s.Relay.Do(ctx, ref, func(ctx context.Context, guest *agentclient.Client) error {
		_, err := guest.Filesystem.MakeDir(agentclient.AsUser(ctx, params.User), &filesystempb.MakeDirRequest{Path: params.Path})
		return err
	})
	if err != nil && sandbox.KindOf(err) != sandbox.Conflict {
		return err
	}
	dir, err := s.folderPath(ctx, ref, params.Path, params.User)
	if err != nil {
		return err
	}
	stall.Watch(w)
	tar, err := s.Relay.Start(ctx, ref, agentclient.Command{Line: "exec tar -xpof -", Dir: dir, User: params.User, Stdin: true, Unlisted: true})
	if err != nil {
		return err
	}
	defer tar.Close()

	// tar's output is read during the upload, since tar stops reading its input while its output is blocked.
	outcome := make(chan error, 1)
	go func() {
		code, complaint, err := awaitTar(ctx, tar, io.Discard)
		if err == nil && code != 0 {
			err = tarFailure(code, complaint)
		}
		outcome <- err
	}()
	sendErr := sendChunks(r.Body, func(chunk []byte) error { return tar.Write(ctx, chunk) })
	if sendErr == nil {
		sendErr = tar.CloseStdin(ctx)
	}
	// tar stops reading at the archive's end mark, or when it fails. A write that fails for that reason is no
	// error: tar's exit status decides.
	if kind := sandbox.KindOf(sendErr); kind == sandbox.NotFound || kind == sandbox.Conflict {
		sendErr = nil
	} else if sendErr != nil {
		tar.Depart(syscall.SIGKILL)
	}
	return httpx.NoContent(w, cmp.Or(sendErr, <-outcome))
}

// folderPath returns the absolute path of a folder.
func (s *Server) folderPath(ctx context.Context, ref, path, user string) (string, error) {
	entry, err := s.stat(ctx, ref, path, user)
	if err == nil && entry.GetType() != filesystempb.FileType_FILE_TYPE_DIRECTORY {
		err = sandbox.Errorf(sandbox.Invalid, "%.200q is not a folder", path)
	}
	return entry.GetPath(), err
}

// awaitTar copies tar's output to out. If it returns an error, tar is killed.
func awaitTar(ctx context.Context, tar *relay.Command, out io.Writer) (code int, complaint string, err error) {
	complaints := tail.New(maxComplaintBytes)
	for err == nil {
		var event agentclient.Event
		event, err = tar.Next(ctx)
		switch {
		case err != nil:
		case event.Exit != nil:
			return event.Exit.ShellCode(), complaints.String(), nil
		case event.Missed > 0:
			err = sandbox.Errorf(sandbox.Conflict, "the copy stalled for so long that a part of it was dropped: try again")
		case event.Stream == agentclient.Stderr:
			complaints.Add(event.Data)
		default:
			_, err = out.Write(event.Data)
		}
	}
	tar.Depart(syscall.SIGKILL)
	return 0, complaints.String(), err
}

func tarFailure(code int, complaint string) error {
	switch {
	case code == shellNotFound:
		return sandbox.Errorf(sandbox.Conflict, "copying a folder needs tar in the sandbox: install it, or copy the files one by one")
	case strings.Contains(complaint, "No space left"), strings.Contains(complaint, "Wrote only"):
		return sandbox.Errorf(sandbox.NoSpace, "the sandbox's disk is full: remove some files, or grow it with `torpor update --disk`")
	}
	return sandbox.Errorf(sandbox.Invalid, "tar failed in the sandbox: %q", strings.TrimSpace(complaint))
}
