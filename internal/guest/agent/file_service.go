package agent

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"syscall"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"torpor/internal/guest/wire"
	"torpor/internal/guest/wire/filesystempb"
)

// caller is who makes a file call. As with E2B, the agent acts as root all the same: the user
// decides only where relative paths start, and who owns what is made.
type caller struct {
	account
	all accounts
}

func (a *agent) callerOf(header http.Header) (caller, error) {
	name, err := url.QueryUnescape(header.Get(wire.UserHeader))
	if err != nil {
		return caller{}, failf(connect.CodeInvalidArgument, "malformed user name")
	}
	all := readAccounts()
	user, err := all.choose(name, a.settings.Load().user)
	return caller{account: user, all: all}, err
}

func (a *agent) rpcCaller(ctx context.Context) (caller, error) {
	var header http.Header
	if call, ok := connect.CallInfoForHandlerContext(ctx); ok {
		header = call.RequestHeader()
	}
	return a.callerOf(header)
}

func (c caller) describe(path string) (*filesystempb.EntryInfo, error) {
	entry, err := describe(c.all, path)
	if errors.Is(err, syscall.ENOTDIR) {
		err = fs.ErrNotExist
	}
	if err != nil {
		return nil, pathError(path, err)
	}
	return entry, nil
}

// resolveDir returns the absolute path of a directory that must exist.
func (c caller) resolveDir(name string) (string, error) {
	path := c.resolve(name)
	info, err := os.Stat(path)
	if err != nil {
		return "", pathError(path, err)
	}
	if !info.IsDir() {
		return "", failf(connect.CodeInvalidArgument, "path %q is not a directory", path)
	}
	return path, nil
}

// fileService serves the unary calls of E2B's file service.
type fileService struct {
	filesystempb.UnimplementedFilesystemHandler
	agent *agent
}

func (s fileService) Stat(ctx context.Context, request *filesystempb.StatRequest) (*filesystempb.StatResponse, error) {
	who, err := s.agent.rpcCaller(ctx)
	if err != nil {
		return nil, err
	}
	entry, err := who.describe(who.resolve(request.GetPath()))
	return &filesystempb.StatResponse{Entry: entry}, err
}

func (s fileService) MakeDir(ctx context.Context, request *filesystempb.MakeDirRequest) (*filesystempb.MakeDirResponse, error) {
	who, err := s.agent.rpcCaller(ctx)
	if err != nil {
		return nil, err
	}
	path := who.resolve(request.GetPath())
	if isDir(path) {
		return nil, failf(connect.CodeAlreadyExists, "directory %q already exists", path)
	}
	if err := makeDirs(path, &who.account); err != nil {
		return nil, pathError(path, err)
	}
	entry, err := who.describe(path)
	return &filesystempb.MakeDirResponse{Entry: entry}, err
}

func (s fileService) Move(ctx context.Context, request *filesystempb.MoveRequest) (*filesystempb.MoveResponse, error) {
	who, err := s.agent.rpcCaller(ctx)
	if err != nil {
		return nil, err
	}
	source, destination := who.resolve(request.GetSource()), who.resolve(request.GetDestination())
	if _, err := who.describe(source); err != nil {
		return nil, err
	}
	if err = makeDirs(filepath.Dir(destination), &who.account); err == nil {
		err = os.Rename(source, destination)
	}
	if errors.Is(err, syscall.EXDEV) {
		return nil, failf(connect.CodeInvalidArgument, "%q and %q are on different file systems: run mv instead", source, destination)
	}
	if err != nil {
		return nil, pathError(destination, err)
	}
	entry, err := who.describe(destination)
	return &filesystempb.MoveResponse{Entry: entry}, err
}

func (s fileService) Remove(ctx context.Context, request *filesystempb.RemoveRequest) (*filesystempb.RemoveResponse, error) {
	who, err := s.agent.rpcCaller(ctx)
	if err != nil {
		return nil, err
	}
	path := who.resolve(request.GetPath())
	// An empty path, as from an unset variable, would mean the whole home directory.
	if request.GetPath() == "" || path == "/" {
		return nil, failf(connect.CodeInvalidArgument, "refusing to remove %q: name a file or directory", request.GetPath())
	}
	if err := os.RemoveAll(path); err != nil {
		return nil, pathError(path, err)
	}
	return &filesystempb.RemoveResponse{}, nil
}

func (s fileService) ListDir(ctx context.Context, request *filesystempb.ListDirRequest) (*filesystempb.ListDirResponse, error) {
	who, err := s.agent.rpcCaller(ctx)
	if err != nil {
		return nil, err
	}
	dir, err := who.resolveDir(request.GetPath())
	if err != nil {
		return nil, err
	}
	list := listing{all: who.all}
	if err := list.add(ctx, dir, max(request.GetDepth(), 1)); err != nil {
		return nil, err
	}
	return &filesystempb.ListDirResponse{Entries: list.entries}, nil
}

type listing struct {
	all     accounts
	entries []*filesystempb.EntryInfo
	bytes   int
}

// add lists dir depth first, by name. It follows no link beneath dir.
func (l *listing) add(ctx context.Context, dir string, depth uint32) error {
	const framing = 4
	children, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return pathError(dir, err)
	}
	for _, child := range children {
		path := filepath.Join(dir, child.Name())
		entry, err := describe(l.all, path)
		if err != nil {
			continue // removed meanwhile
		}
		l.entries, l.bytes = append(l.entries, entry), l.bytes+proto.Size(entry)+framing
		if len(l.entries) > wire.MaxEntries || l.bytes > wire.MaxListBytes {
			return failf(connect.CodeInvalidArgument, "the listing has more than %d entries or %d MiB: list with less depth, or run find",
				wire.MaxEntries, wire.MaxListBytes>>20)
		}
		if child.IsDir() && depth > 1 {
			if err := l.add(ctx, path, depth-1); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}
