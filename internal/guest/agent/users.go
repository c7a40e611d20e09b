package agent

import (
	"cmp"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"connectrpc.com/connect"
)

const (
	rootName = "root"
	// usualName is E2B's default user, which older clients name in every call.
	usualName = "user"
)

// account is who a command runs as, or who owns a new file.
type account struct {
	name, home string
	shell      string
	uid, gid   uint32
	groups     []uint32
}

type group struct {
	name    string
	gid     uint32
	members []string
}

// accounts are the contents of /etc/passwd and /etc/group, which commands may change at any time.
// os/user does not fit: it caches, and lacks Docker's ways of naming a user.
type accounts struct {
	users  []account
	groups []group
}

func readAccounts() accounts {
	return parseAccounts(readSystemFile("/etc/passwd"), readSystemFile("/etc/group"))
}

func parseAccounts(passwd, groups string) accounts {
	var all accounts
	for line := range strings.Lines(passwd) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) < 6 {
			continue
		}
		uid, uidOK := parseID(fields[2])
		gid, gidOK := parseID(fields[3])
		if uidOK && gidOK {
			shell := strings.Join(fields[6:], ":")
			all.users = append(all.users, account{name: fields[0], uid: uid, gid: gid, home: filepath.Join("/", fields[5]), shell: shell})
		}
	}
	for line := range strings.Lines(groups) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) < 4 {
			continue
		}
		if gid, ok := parseID(fields[2]); ok {
			all.groups = append(all.groups, group{name: fields[0], gid: gid, members: strings.Split(fields[3], ",")})
		}
	}
	return all
}

// parseID refuses the highest id, which tells the kernel to change nothing.
func parseID(text string) (uint32, bool) {
	id, err := strconv.ParseUint(text, 10, 32)
	return uint32(id), err == nil && id != 1<<32-1
}

func formatID(id uint32) string { return strconv.FormatUint(uint64(id), 10) }

// choose returns the user that a call names, or else the sandbox's default. In an image that
// has no account called "user", that name means the image's default user, or else root.
func (all accounts) choose(named, fallback string) (account, error) {
	_, hasUsual := all.findUser(usualName)
	for _, name := range []string{named, fallback, usualName} {
		if name != "" && (name != usualName || hasUsual) {
			return all.lookup(name)
		}
	}
	return all.lookup(rootName)
}

// lookup takes a name or a uid, with an optional :group or :gid.
func (all accounts) lookup(spec string) (account, error) {
	name, groupName, hasGroup := strings.Cut(spec, ":")
	user, ok := all.findUser(name)
	if !ok {
		return account{}, failf(connect.CodeUnauthenticated, "invalid username: the sandbox has no user %q", name)
	}
	if hasGroup {
		if i := slices.IndexFunc(all.groups, func(g group) bool { return g.name == groupName }); i >= 0 {
			user.gid = all.groups[i].gid
		} else if user.gid, ok = parseID(groupName); !ok {
			return account{}, failf(connect.CodeUnauthenticated, "the sandbox has no group %q", groupName)
		}
	}
	user.groups = []uint32{user.gid}
	for _, g := range all.groups {
		if !hasGroup && g.gid != user.gid && slices.Contains(g.members, user.name) {
			user.groups = append(user.groups, g.gid)
		}
	}
	return user, nil
}

func (all accounts) findUser(name string) (account, bool) {
	uid, numeric := parseID(name)
	if i := slices.IndexFunc(all.users, func(u account) bool { return u.name == name || (numeric && u.uid == uid) }); i >= 0 {
		return all.users[i], true
	}
	if numeric {
		return account{name: name, uid: uid, home: "/"}, true
	}
	return account{name: name, home: "/"}, name == rootName
}

func (all accounts) userName(uid uint32) string {
	user, _ := all.findUser(formatID(uid))
	return validText(cmp.Or(user.name, formatID(uid)))
}

func (all accounts) groupName(gid uint32) string {
	if i := slices.IndexFunc(all.groups, func(g group) bool { return g.gid == gid }); i >= 0 {
		return validText(all.groups[i].name)
	}
	return formatID(gid)
}

// loginShell passes over a shell that only refuses logins, since the caller may run any command as the user anyway.
func (u account) loginShell() string {
	for _, shell := range []string{u.shell, usualShell} {
		if name := filepath.Base(shell); name != "nologin" && name != "false" && isExecutable(shell) {
			return shell
		}
	}
	return "/bin/sh"
}

// resolve takes a relative path, or one that starts with ~, from the user's home.
func (u account) resolve(path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	if path == "~" || strings.HasPrefix(path, "~/") {
		path = path[1:]
	}
	return filepath.Join(u.home, path)
}
