package agent

import (
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"
)

const (
	passwdFile = "root:x:0:0::/root:/bin/bash\nbroken\nuser:x:1000:1000::/home/user:/bin/bash\r\nhuge:x:4294967295:0::/:\n"
	groupFile  = "user:x:1000:\nsudo:x:27:other,user\n"
	tcpTable   = `  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode
   0: 0100007F:1F40 00000000:0000 0A 00000000:00000000 00:00000000 00000000  1000        0 17 1
   1: 0100007F:1F41 0100007F:D431 01 00000000:00000000 00:00000000 00000000  1000        0 18 1
`
)

func TestChooseAccount(t *testing.T) {
	for _, c := range []struct{ passwd, named, fallback, want string }{
		{passwdFile, "", "", "{user /home/user /bin/bash 1000 1000 [1000 27]}"},
		{passwdFile, "", "root", "{root /root /bin/bash 0 0 [0]}"},
		{passwdFile, "1000:sudo", "root", "{user /home/user /bin/bash 1000 27 [27]}"},
		{passwdFile, "5:6", "", "{5 /  5 6 [6]}"},
		{passwdFile, "huge", "", `no user "huge"`},
		{passwdFile, "user:staff", "", `no group "staff"`},
		{"node:x:7:7::/app:", "user", "node", "{node /app  7 7 [7]}"},
		{"", "user", "", "{root /  0 0 [0]}"},
	} {
		user, err := parseAccounts(c.passwd, groupFile).choose(c.named, c.fallback)
		if got := fmt.Sprint(user, err); !strings.Contains(got, c.want) {
			t.Errorf("choose(%q, %q) = %s, want %s", c.named, c.fallback, got, c.want)
		}
	}
}

func FuzzAccounts(f *testing.F) {
	f.Add(passwdFile, groupFile, "user:sudo")
	f.Add("\xff:x:1:1::..:", "\xff:x:1:", "1")
	f.Fuzz(func(t *testing.T, passwd, groups, name string) {
		all := parseAccounts(passwd, groups)
		user, err := all.choose(name, "")
		if err != nil {
			return
		}
		// The highest id would leave a command running as root.
		if user.uid == math.MaxUint32 || user.gid == math.MaxUint32 || !filepath.IsAbs(user.resolve("~")) {
			t.Errorf("chose %+v", user)
		}
		if names := all.userName(user.uid) + ":" + all.groupName(user.gid); !utf8.ValidString(names) {
			t.Errorf("no message can carry the names %q", names)
		}
	})
}

func TestParseListeners(t *testing.T) {
	got := map[string]uint32{}
	parseListeners(tcpTable, got)
	if want := map[string]uint32{"socket:[17]": 8000}; !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func FuzzParseListeners(f *testing.F) {
	f.Add(tcpTable)
	f.Fuzz(func(t *testing.T, table string) {
		sockets := map[string]uint32{}
		parseListeners(table, sockets)
		if len(sockets) > strings.Count(table, "0A") {
			t.Errorf("found %v, which is more than listen", sockets)
		}
	})
}
