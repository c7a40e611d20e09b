package templates

import (
	"strings"
	"testing"

	"torpor/test/clients"
	"torpor/test/harness"
)

func TestPythonClient(t *testing.T) {
	t.Parallel()
	private := strings.Replace(pushBusybox(t), openRegistry, privateRegistry, 1)
	context := files{"app/main.txt": "main", "app/deep/other.txt": "other", "app/skip.log": "", ".dockerignore": "**/*.log\n"}.write(t, t.TempDir())
	clients.Run(t, clients.Newest.Python(t, harness.Shared(t), "testdata/client.py", context, private, username, password))
}

// lacksGit is a Debian whose only source of packages is a folder, which has a package that stands for git.
const lacksGit = `FROM slim
RUN <<END
set -e
dpkg --purge --force-depends git
mkdir -p /repo/git/DEBIAN /repo/git/usr/bin && cd /repo
printf '#!/bin/sh\necho provided\n' > git/usr/bin/git && chmod +x git/usr/bin/git
printf 'Package: git\nVersion: 1:99\nArchitecture: all\nMaintainer: none\nDescription: git\n' > git/DEBIAN/control
dpkg-deb --build git
{ cat git/DEBIAN/control; echo "Filename: ./git.deb"; echo "Size: $(stat -c %s git.deb)"; echo "SHA256: $(sha256sum < git.deb | cut -c-64)"; } > Packages
rm -f /etc/apt/sources.list.d/* && echo 'deb [trusted=yes] file:/repo ./' > /etc/apt/sources.list
END
`

func TestBuildsBehaveAsOnE2B(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	build(t, s, "lacks-git", dockerfile(t, lacksGit))
	context := files{"folder/test.txt": "copied"}.write(t, t.TempDir())
	team := harness.Remote(s.URL, s.CLI(t, "key", "create", "--team", "limited"))
	s.CLI(t, "quota", "set", "limited", "--memory", "2GiB")
	s.HTTP(t, "PATCH", "/templates/lacks-git", harness.Object{"public": true})
	clients.Run(t, clients.Newest.Python(t, team, "testdata/like_e2b.py", context))
}

func TestYearOldPythonClient(t *testing.T) {
	t.Parallel()
	clients.Run(t, clients.YearOld.Python(t, harness.Shared(t), "-c", `
import sys
from e2b import Sandbox, Template
Template.build(Template(file_context_path=sys.argv[1]).from_base_image().copy("note", "/opt/"), alias="year-old")
with Sandbox.create("year-old") as sandbox:
    assert sandbox.files.read("/opt/note") == "old"`, files{"note": "old"}.write(t, t.TempDir())))
}

func TestTypeScriptClient(t *testing.T) {
	t.Parallel()
	context := files{"index.html": "served"}.write(t, t.TempDir())
	clients.Run(t, clients.Newest.TypeScript(t, harness.Shared(t), "testdata/client.ts", context))
}

func TestE2BCommandLine(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	dir := files{"Dockerfile": "FROM e2bdev/base\nCOPY note /opt/note\nRUN cp /opt/note /opt/copy\n", "note": "from the CLI"}.write(t, t.TempDir())
	e2b := func(args ...string) string {
		cmd := clients.Newest.CLI(t, s, append([]string{"template"}, args...)...)
		cmd.Dir = dir
		return clients.Run(t, cmd)
	}
	e2b("create", "by-cli")
	mentions(t, e2b("list"), "by-cli")
	e2b("publish", "by-cli", "--yes")
	guest := s.As(s.CLI(t, "key", "create", "--team", "guests"))
	prints(t, guest, guest.Create(t, "--template", "default/by-cli"), "cat /opt/copy", "from the CLI")
	guest.Fails(t, "another team", "template", "rm", "default/by-cli")
	e2b("delete", "by-cli", "--yes")
	s.Fails(t, "not found", "create", "--template", "by-cli")
}
