package e2b

import (
	"context"
	"io"
	"io/fs"
	"math"
	"net/http"
	"path"
	"strconv"
	"strings"
	"time"

	"torpor/internal/sandbox"
	"torpor/internal/store"
	"torpor/internal/team/auth"
	"torpor/internal/volume"
	"torpor/internal/web/httpx"
)

type volumeEntry struct {
	Name   string    `json:"name"`
	Path   string    `json:"path"`
	Type   string    `json:"type"`
	Size   int64     `json:"size"`
	Mode   uint32    `json:"mode"`
	UID    uint32    `json:"uid"`
	GID    uint32    `json:"gid"`
	Atime  time.Time `json:"atime"`
	Mtime  time.Time `json:"mtime"`
	Ctime  time.Time `json:"ctime"`
	Target string    `json:"target,omitempty"`
}

func describeVolumeEntry(entry volume.Entry) volumeEntry {
	kind := "unknown"
	switch {
	case entry.Type.IsRegular():
		kind = "file"
	case entry.Type.IsDir():
		kind = "directory"
	case entry.Type == fs.ModeSymlink:
		kind = "symlink"
	}
	return volumeEntry{
		Name: path.Base(entry.Path), Path: entry.Path, Type: kind, Size: entry.Size, Mode: entry.Mode, UID: entry.UID, GID: entry.GID,
		Atime: entry.Accessed, Mtime: entry.Modified, Ctime: entry.Changed, Target: entry.Target,
	}
}

// contentCall is a request for one path of a volume whose token has been checked.
type contentCall struct {
	*volume.Content
	w    http.ResponseWriter
	r    *http.Request
	path string
}

func (h *Handler) inVolume(handle func(contentCall) error) func(http.ResponseWriter, *http.Request) error {
	return func(w http.ResponseWriter, r *http.Request) error {
		token, _ := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
		ctx, done := r.Context(), func() {}
		content, err := h.Volumes.OpenContent(ctx, r.PathValue("id"), func(v store.Volume) error {
			admitted, cancel, err := h.Keys.Admit(ctx, volume.ErrBadToken, auth.Credential{Scope: auth.VolumeScope(v), Proof: auth.Shown(token)})
			if err == nil {
				ctx, done = admitted, cancel
			}
			return err
		})
		defer done()
		if err != nil {
			return err
		}
		defer content.Close()
		return handle(contentCall{content, w, r.WithContext(ctx), r.URL.Query().Get("path")})
	}
}

func (c contentCall) respond(status int, entry volume.Entry, err error) error {
	if err != nil {
		return err
	}
	return writeJSON(c.w, status, describeVolumeEntry(entry))
}

// creation reads the options of a call that creates a file or directory.
func (c contentCall) creation(forceByDefault bool) (attributes volume.Attributes, force bool, err error) {
	for name, field := range map[string]**uint32{"uid": &attributes.UID, "gid": &attributes.GID, "mode": &attributes.Mode} {
		value, err := queryInt(c.r, name, -1, 0, math.MaxUint32-1)
		if err != nil {
			return attributes, false, err
		}
		if value >= 0 {
			*field = new(uint32(value)) // queryInt checked the range.
		}
	}
	text := c.r.URL.Query().Get("force")
	if text == "" {
		return attributes, forceByDefault, nil
	}
	if force, err = strconv.ParseBool(text); err != nil {
		return attributes, false, sandbox.Errorf(sandbox.Invalid, "force must be true or false, not %.40q", text)
	}
	return attributes, force, nil
}

func listVolumeDir(c contentCall) error {
	depth, err := queryInt(c.r, "depth", 1, 1, volume.MaxDepth)
	if err != nil {
		return err
	}
	entries, err := c.List(c.path, int(depth))
	if err != nil {
		return err
	}
	return writePage(c.w, httpx.Map(entries, describeVolumeEntry), "")
}

func makeVolumeDir(c contentCall) error {
	attributes, parents, err := c.creation(false)
	if err != nil {
		return err
	}
	entry, err := c.MakeDir(c.path, attributes, parents)
	return c.respond(http.StatusCreated, entry, err)
}

func readVolumeFile(c contentCall) error {
	file, err := c.Open(c.path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	// A guest wrote the file, and it is served from the dashboard's origin, so no browser may render it.
	c.w.Header().Set("Content-Type", "application/octet-stream")
	c.w.Header().Set("X-Content-Type-Options", "nosniff")
	c.w.Header().Set("Cache-Control", "no-store")
	http.ServeContent(c.w, c.r, "", time.Time{}, struct {
		io.Reader
		io.Seeker
	}{whileAdmitted{c.r.Context(), file}, file})
	return nil
}

func writeVolumeFile(c contentCall) error {
	attributes, replace, err := c.creation(true)
	if err != nil {
		return err
	}
	entry, err := c.Write(c.path, whileAdmitted{c.r.Context(), c.r.Body}, attributes, replace)
	httpx.DrainIfRefused(c.w, c.r, err)
	return c.respond(http.StatusCreated, entry, err)
}

// whileAdmitted is a transfer's source. It fails once the request's token has ended.
type whileAdmitted struct {
	ctx    context.Context
	source io.Reader
}

func (w whileAdmitted) Read(data []byte) (int, error) {
	n, err := w.source.Read(data)
	if ended := auth.TokenEnded(w.ctx); ended != nil {
		return 0, ended
	}
	return n, err
}

func statVolumePath(c contentCall) error {
	entry, err := c.Stat(c.path)
	return c.respond(http.StatusOK, entry, err)
}

func updateVolumePath(c contentCall) error {
	var body struct {
		UID  *uint32 `json:"uid"`
		GID  *uint32 `json:"gid"`
		Mode *uint32 `json:"mode"`
	}
	if err := readJSON(c.r, &body); err != nil {
		return err
	}
	entry, err := c.Update(c.path, volume.Attributes(body))
	return c.respond(http.StatusOK, entry, err)
}

func removeVolumePath(c contentCall) error {
	return httpx.NoContent(c.w, c.Remove(c.path))
}
