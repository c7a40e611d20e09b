package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"torpor/internal/cli/folder"
	"torpor/internal/sandbox"
	"torpor/internal/web/apiv1"
)

// place is one end of a copy. It is on this machine if sandbox is empty.
type place struct{ sandbox, path string }

// copier carries out one cp.
type copier struct {
	*app

	user     string
	progress progress
}

func (a *app) copyCommand() *cobra.Command {
	c := &copier{app: a}
	var quiet bool
	cmd := &cobra.Command{
		Use:   "cp SRC DST",
		Short: "Copy files and folders to, from or between sandboxes",
		Long: `Copy a file or folder. Write SANDBOX:PATH on either side; a relative PATH is taken from the user's home.
If DST is a folder, SRC is put inside it, and SRC/. means what SRC holds. "-" is standard input or output.

Modes and links are kept. If the copy of a single file is cut short, the old file stays as it was. Nothing
that a sandbox sends is written outside DST. Copying a folder needs tar in the sandbox.`,
		Example: `  torpor cp ./project demo:
  torpor cp demo:project/results .
  torpor cp data.csv demo:/tmp/input.csv
  torpor cp demo:server.log - | tail
  torpor cp demo:model other:`,
		Args:              wantArgs("SRC", "DST"),
		ValidArgsFunction: completeArgs(a.completePlaces, a.completePlaces),
		RunE: func(cmd *cobra.Command, args []string) error {
			from, to := parsePlace(args[0]), parsePlace(args[1])
			if from.sandbox == "" && to.sandbox == "" {
				return usagef("neither side names a sandbox: write SANDBOX:PATH")
			}
			if _, visible := terminalFD(a.err); visible && !quiet && to != (place{path: "-"}) {
				c.progress.out = a.err
			}
			// An interrupted download has a temporary file to remove.
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
			defer stop()
			context.AfterFunc(ctx, stop)
			written, err := c.copy(ctx, from, to)
			c.progress.finish(err)
			switch {
			case ctx.Err() != nil:
				return errors.New("the copy was interrupted")
			case err != nil || !a.json || written == "-":
				return err
			}
			return a.printJSON(map[string]any{"path": written, "bytes": c.progress.done.Load()}, "  ")
		},
	}
	cmd.Flags().StringVarP(&c.user, "user", "u", "", "the `USER` in the sandbox who owns the copy (default the template's)")
	cmd.Flags().BoolVarP(&quiet, "quiet", "q", false, "show no progress")
	cmd.Flags().BoolP("recursive", "r", false, "")
	_ = cmd.Flags().MarkHidden("recursive") // People type it from habit, but folders are copied without it.
	return cmd
}

func parsePlace(text string) place {
	ref, inside, found := strings.Cut(text, ":")
	if !found || sandbox.ValidateName(ref) != nil {
		return place{path: text}
	}
	if inside == "" {
		inside = "."
	}
	return place{sandbox: ref, path: inside}
}

// source is a file's content, or a folder's as a tar stream.
type source struct {
	io.ReadCloser

	folder bool
	mode   fs.FileMode // zero if unknown
	size   int64       // zero if unknown
}

// copy returns the path that it wrote.
func (c *copier) copy(ctx context.Context, from, to place) (string, error) {
	open := c.openRemote
	if from.sandbox == "" {
		open = c.openLocal
	}
	src, err := open(ctx, from)
	if err != nil {
		return "", err
	}
	defer src.Close()
	if to.path, err = c.target(ctx, from, to, src.folder); err != nil {
		return "", err
	}

	content := c.progress.start(src, src.size)
	switch {
	case to.sandbox != "" && src.folder:
		params := &apiv1.WriteFolderParams{Path: to.path, User: c.user}
		err = apiv1.Check(c.api.WriteFolderWithBody(ctx, to.sandbox, params, "application/x-tar", content))
	case to.sandbox != "":
		params := &apiv1.WriteFileParams{Path: to.path, User: c.user, Mode: when(src.mode != 0, fmt.Sprintf("%o", src.mode))}
		err = apiv1.Check(c.api.WriteFileWithBody(ctx, to.sandbox, params, "application/octet-stream", content))
	case to.path == "-":
		_, err = io.Copy(c.out, content)
	case src.folder:
		err = folder.Unpack(content, to.path, c.skipped)
	default:
		err = folder.WriteFile(to.path, src.mode, content)
	}
	if failure := c.progress.failure(); failure != nil {
		err = fmt.Errorf("read %s: %w", from.path, failure)
	}
	return to.path, err
}

// target returns the path to write. It is built only from the user's arguments, never from names that a sandbox
// sent.
func (c *copier) target(ctx context.Context, from, to place, isFolder bool) (string, error) {
	if to == (place{path: "-"}) {
		return "-", nil
	}
	exists, toFolder, err := c.look(ctx, to)
	if err != nil {
		return "", err
	}
	name := path.Base(from.path)
	switch {
	case exists && !toFolder && isFolder:
		return "", fmt.Errorf("%s is a folder, and cannot replace the file %s", from.path, to.path)
	case !toFolder && (isFolder || !strings.HasSuffix(to.path, "/")):
		if !exists && strings.HasSuffix(to.path, "/") && !meansContents(name) {
			return path.Join(to.path, name), nil
		}
		return to.path, nil
	case from == (place{path: "-"}):
		return "", fmt.Errorf("%s is a folder: name the file to write", to.path)
	case meansContents(name):
		return to.path, nil
	}
	inside := strings.TrimSuffix(to.path, "/") + "/" + name
	if _, notLink := os.Readlink(inside); to.sandbox == "" && isFolder && notLink == nil {
		// The link is not followed, since an earlier copy from a sandbox may have made it.
		return "", fmt.Errorf("%s is a link: remove it, or copy %s/. to where it leads", inside, from.path)
	}
	return inside, nil
}

func meansContents(name string) bool {
	return name == "." || name == ".." || name == "/" || name == "~"
}

func (c *copier) look(ctx context.Context, at place) (exists, isFolder bool, err error) {
	if at.sandbox == "" {
		info, err := os.Stat(at.path)
		if errors.Is(err, fs.ErrNotExist) {
			return false, false, nil
		}
		return err == nil, err == nil && info.IsDir(), err
	}
	file, err := apiv1.Decode[apiv1.GuestFile](c.api.StatFile(ctx, at.sandbox, &apiv1.StatFileParams{Path: at.path, User: c.user}))
	if sandbox.KindOf(err) == sandbox.NotFound {
		// The sandbox itself may be missing, which is better reported before the upload.
		return false, false, apiv1.Check(c.api.GetSandbox(ctx, at.sandbox))
	}
	return err == nil, file.Type == apiv1.GuestFileTypeFolder, err
}

func (c *copier) openLocal(ctx context.Context, at place) (source, error) {
	if at.path == "-" {
		return source{ReadCloser: interruptible(ctx, c.in)}, nil
	}
	info, err := os.Stat(at.path)
	if errors.Is(err, fs.ErrNotExist) {
		return source{}, fmt.Errorf("%s does not exist on this machine: for a path in a sandbox, write SANDBOX:PATH", at.path)
	} else if err != nil {
		return source{}, err
	}
	if !info.IsDir() {
		file, err := os.Open(filepath.Clean(at.path))
		if err == nil {
			context.AfterFunc(ctx, func() { _ = file.Close() }) // The file may be a named pipe with nothing to read.
		}
		return source{ReadCloser: file, mode: info.Mode().Perm(), size: info.Size()}, err
	}
	size, err := folder.PackedSize(at.path)
	if err != nil {
		return source{}, err
	}
	reader, writer := io.Pipe()
	go func() { writer.CloseWithError(folder.Pack(writer, at.path, c.skipped)) }()
	return source{ReadCloser: reader, folder: true, size: size}, nil
}

// interruptible ends a read when ctx ends. A request does not return while its body is being read.
func interruptible(ctx context.Context, in io.Reader) io.ReadCloser {
	reader, writer := io.Pipe()
	context.AfterFunc(ctx, func() { writer.CloseWithError(ctx.Err()) })
	go func() {
		_, err := io.Copy(writer, in)
		writer.CloseWithError(err)
	}()
	return reader
}

func (c *copier) openRemote(ctx context.Context, at place) (source, error) {
	file, err := apiv1.Decode[apiv1.GuestFile](c.api.StatFile(ctx, at.sandbox, &apiv1.StatFileParams{Path: at.path, User: c.user}))
	if err != nil {
		return source{}, err
	}
	if file.Type == apiv1.GuestFileTypeFolder {
		body, err := apiv1.Open(c.readAhead(c.api.ReadFolder(ctx, at.sandbox, &apiv1.ReadFolderParams{Path: at.path, User: c.user})))
		return source{ReadCloser: body, folder: true}, err
	}
	mode, _ := strconv.ParseUint(file.Mode, 8, 32)
	body, err := apiv1.Open(c.api.ReadFile(ctx, at.sandbox, &apiv1.ReadFileParams{Path: at.path, User: c.user}))
	return source{ReadCloser: body, mode: fs.FileMode(mode).Perm(), size: file.Size}, err
}

func (c *copier) skipped(name string) {
	c.notef("torpor: left out %q, which is not a file, folder or link", name)
}
