package build

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/moby/sys/user"

	"torpor/internal/sandbox"
	"torpor/internal/template/layer"
)

const (
	passwdFile = "/etc/passwd"
	groupFile  = "/etc/group"
	shadowFile = "/etc/shadow"
	sudoersDir = "/etc/sudoers.d/"

	firstUserID = 1000
)

// Account is a user of a template.
type Account struct {
	layer.Owner
	Home string
}

func readIfThere(tree *layer.Tree, name string) ([]byte, error) {
	data, err := tree.ReadFile(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

// lookup resolves NAME or UID, with an optional :GROUP or :GID, by the tree's own account files.
func lookup(tree *layer.Tree, who string) (Account, error) {
	passwd, err := readIfThere(tree, passwdFile)
	if err != nil {
		return Account{}, err
	}
	groups, err := readIfThere(tree, groupFile)
	if err != nil {
		return Account{}, err
	}
	// An image with no account files still has a root, and a bare number is its own group.
	passwd, groups = append(passwd, "\nroot:x:0:0::/root:\n"...), append(groups, "\nroot:x:0:\n"...)
	defaults := user.ExecUser{Home: "/"}
	defaults.Gid, _ = strconv.Atoi(who)
	found, err := user.GetExecUser(who, &defaults, bytes.NewReader(passwd), bytes.NewReader(groups))
	if err != nil {
		return Account{}, sandbox.Errorf(sandbox.NotFound, "the template has no user %.100q: add it, and its group, in an earlier step", who)
	}
	return Account{Owner: layer.Owner{UID: found.Uid, GID: found.Gid}, Home: found.Home}, nil
}

// Account returns a user of the state.
func (b *Builder) Account(state State, who string) (account Account, err error) {
	err = b.View(state, func(tree *layer.Tree) error {
		account, err = lookup(tree, who)
		return err
	})
	return account, err
}

var userName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_-]*$`)

// EnsureUser adds a user, with a home and the right to use sudo, unless there is one of that name.
func (b *Builder) EnsureUser(ctx context.Context, state *State, name string) error {
	if _, err := b.Account(*state, name); sandbox.KindOf(err) != sandbox.NotFound || !userName.MatchString(name) {
		return err
	}
	b.Log.Notef(LevelInfo, "Adding the account %s.", name)
	return b.edit(ctx, state, []any{"user", name}, func(writer *layer.Writer) error { return addUser(ctx, writer, name) })
}

func addUser(ctx context.Context, writer *layer.Writer, name string) error {
	passwd, passwdErr := readIfThere(writer.Tree, passwdFile)
	groups, groupErr := readIfThere(writer.Tree, groupFile)
	if err := errors.Join(passwdErr, groupErr); err != nil {
		return err
	}
	// The parsers fail only on a line of over 64 KiB, and return what came before it.
	knownUsers, _ := user.ParsePasswd(bytes.NewReader(passwd))
	knownGroups, _ := user.ParseGroup(bytes.NewReader(groups))
	taken := map[int]bool{}
	for _, u := range knownUsers {
		taken[u.Uid] = true
	}
	for _, g := range knownGroups {
		taken[g.Gid] = true
	}
	id := firstUserID
	for taken[id] {
		id++
	}
	owner, home, shell := layer.Owner{UID: id, GID: id}, "/home/"+name, "/bin/bash"
	if _, err := writer.Tree.Stat(shell); err != nil {
		shell = "/bin/sh"
	}

	additions := map[string]string{}
	if len(knownUsers) == 0 {
		additions[passwdFile] = "root:x:0:0::/root:" + shell + "\n"
	}
	if len(knownGroups) == 0 {
		additions[groupFile] = "root:x:0:\n"
	}
	if i := slices.IndexFunc(knownGroups, func(g user.Group) bool { return g.Name == name }); i >= 0 {
		owner.GID = knownGroups[i].Gid
	} else {
		additions[groupFile] += fmt.Sprintf("%s:x:%d:\n", name, id)
	}
	additions[passwdFile] += fmt.Sprintf("%s:x:%d:%d::%s:%s\n", name, owner.UID, owner.GID, home, shell)
	if _, err := writer.Tree.Stat(shadowFile); err == nil {
		additions[shadowFile] = name + ":*:::::::\n"
	}
	for file, lines := range additions {
		if err := appendLines(ctx, writer, file, lines); err != nil {
			return err
		}
	}
	return errors.Join(
		writer.Add(ctx, &tar.Header{Name: home, Typeflag: tar.TypeDir, Mode: 0o755, Uid: owner.UID, Gid: owner.GID, ModTime: time.Now()}, nil),
		allowSudo(ctx, writer, name),
	)
}

func allowSudo(ctx context.Context, writer *layer.Writer, name string) error {
	return writer.WriteFile(ctx, sudoersDir+name, 0o440, name+" ALL=(ALL:ALL) NOPASSWD: ALL\n")
}

// appendLines keeps the file's owner and mode, if it exists.
func appendLines(ctx context.Context, writer *layer.Writer, name, lines string) error {
	old, err := readIfThere(writer.Tree, name)
	if err != nil {
		return err
	}
	text := strings.TrimPrefix(strings.TrimSuffix(string(old), "\n")+"\n", "\n") + lines
	entry := &tar.Header{Name: name, Typeflag: tar.TypeReg, Mode: 0o644, Size: int64(len(text)), ModTime: time.Now()}
	if info, err := writer.Tree.Stat(name); err == nil {
		if stat, ok := info.Sys().(*syscall.Stat_t); ok {
			entry.Mode, entry.Uid, entry.Gid = int64(info.Mode().Perm()), int(stat.Uid), int(stat.Gid)
		}
	}
	return writer.Add(ctx, entry, strings.NewReader(text))
}
