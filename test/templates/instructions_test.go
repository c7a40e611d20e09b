package templates

import (
	"net/http"
	"net/http/cgi"
	"os/exec"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"torpor/test/harness"
	"torpor/test/mocknet"
)

const mounts = `ARG IMAGE
FROM $IMAGE AS tools
COPY <<END /tools/tool
a tool
END

FROM $IMAGE
WORKDIR /app
COPY <<END covered/own
own
END
RUN --mount=type=bind,source=lock,target=lock --mount=source=src,target=covered --mount=from=tools,source=/tools,target=/opt/tools,rw \
    --mount=type=cache,target=covered/cache --mount=type=tmpfs,target=/work,size=1m \
    --mount=type=secret,id=file,required --mount=type=secret,id=variable,env=TOKEN --mount=type=secret,id=absent <<END
set -e
cat lock covered/main /opt/tools/tool > seen
[ "$(cat /run/secrets/file)" = "hush-$((1 + 1))" -a "$TOKEN" = "quiet-$((2 + 2))" -a ! -e /run/secrets/absent -a ! -e covered/own ]
if touch covered/new || head -c 2000000 /dev/zero > /work/large; then exit 1; fi
touch /opt/tools/new covered/cache/new
echo $https_proxy >> seen
END
USER 1234
RUN --mount=type=cache,id=shared,target=/var/cache/tool,uid=1234 echo cached > /var/cache/tool/entry
USER root
RUN --mount=type=cache,id=shared,target=/elsewhere cat /elsewhere/entry >> seen
RUN --mount=type=bind test -e src/main -a ! -e seen
`

func TestRunMounts(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	dir := files{"Dockerfile": mounts, "lock": "locked\n", "src/main": "main\n"}.write(t, t.TempDir())
	secret := files{"secret": "hush-2"}.write(t, t.TempDir()) + "/secret"
	args := []string{"template", "build", "mounts", dir, "--build-arg", "IMAGE=" + pushBusybox(t), "--secret", "id=variable,env=MY_TOKEN"}
	run := func(more ...string) harness.Result {
		cmd := s.Command(append(args, more...)...)
		cmd.Env = append(cmd.Env, "MY_TOKEN=quiet-4")
		return harness.Run(cmd)
	}
	mentions(t, run().Stderr, `line 12: the secret "file" is required`)
	args = append(args, "--secret", "id=file,src="+secret)
	mentions(t, run("--build-arg", "https_proxy=first").Stderr, `without the secret "absent"`, "Built mounts")

	id := s.Create(t, "--template", "mounts")
	prints(t, s, id, "cat seen; find . | sort | xargs", "locked\nmain\na tool\nfirst\ncached\n. ./covered ./covered/own ./seen")
	prints(t, s, id, "ls -d /opt /work /run/secrets /var/cache /elsewhere /.torpor-mounts 2>/dev/null; echo ${TOKEN-unset}", "unset")
	if found := harness.Run(exec.Command("grep", "-rlsF", "-e", "hush-2", "-e", "quiet-4", "--exclude-dir=run", "--exclude-dir=disks*", "--exclude=disks.xfs",
		"--exclude-dir=engines", "--exclude-dir=memory", s.Data, s.LogPath())); found.Stdout != "" {
		t.Errorf("a secret was stored in %s", found.Stdout)
	}

	// Neither a proxy nor a secret's value is an input of the step, but a mounted file is.
	files{"secret": "changed"}.write(t, strings.TrimSuffix(secret, "/secret"))
	mentions(t, run("--build-arg", "https_proxy=second").Stderr, "Built mounts")
	// A step that runs again finds what the cached ones left in a cache mount.
	files{"Dockerfile": strings.Replace(mounts, "entry >> seen", "entry > again", 1)}.write(t, dir)
	mentions(t, run().Stderr, "Built mounts")
	files{"lock": "changed\n"}.write(t, dir)
	mentions(t, run().Stderr, "line 12: RUN", "exited with code 1")
}

func TestCopyFlags(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	dir := files{"run.sh": "", "a/x/one.json": "", "a/x/one.md": "", "a/y/z/two.json": "", "notes.md": "", "Dockerfile": "FROM " + pushBusybox(t) + `
ARG TARGETSTAGE VERSION=1.2.3
WORKDIR /out
COPY --chmod=+x run.sh ${TARGETSTAGE}-${VERSION//./_}
COPY --parents a/*/one.json notes.md kept/
COPY --parents a/./**/*.json pivot/
COPY --exclude=**/*.md --exclude=y a *.md some/
`}.write(t, t.TempDir())
	build(t, s, "flags", dir)
	prints(t, s, s.Create(t, "--template", "flags"), "stat -c %a default-1_2_3; find */ -type f | sort | xargs",
		"755\nkept/a/x/one.json kept/notes.md pivot/x/one.json pivot/y/z/two.json some/x/one.json")
}

func TestAddFromGit(t *testing.T) {
	t.Parallel()
	s, root := harness.Shared(t), t.TempDir()
	made := together(t, exec.Command("sh", "-ec", `cd "$0"; git init -q -b main repo.git; cd repo.git; mkdir docs
git config user.name test; git config user.email test@example.com
echo first > docs/page; git add .; git commit -qm first; git tag -am v1 v1; git rev-parse HEAD
echo second > docs/page; git commit -qam second
git init -q -b main ../outer.git; cd ../outer.git; git -c protocol.file.allow=always submodule -q add ../repo.git inner
git -c user.name=test -c user.email=test@example.com commit -qm outer`, root))
	first := strings.TrimSpace(made[0].Stdout)
	git, err := exec.LookPath("git")
	must(t, err)
	backend := &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1"}}
	repository := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, token, _ := r.BasicAuth(); token != "token" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			http.Error(w, "", http.StatusUnauthorized)
			return
		}
		backend.ServeHTTP(w, r)
	})) + "/repo.git"
	from, secret := "FROM "+pushBusybox(t)+"\n", "id=GIT_AUTH_TOKEN,src="+files{"token": "token\r\n"}.write(t, t.TempDir())+"/token"

	build(t, s, "git", "--secret", secret, dockerfile(t, from+"ADD "+repository+" /head\nADD --checksum="+first[:10]+" "+repository+"#v1:docs /tag\n"+
		"ADD --keep-git-dir "+repository+"#"+first+" /commit\n"))
	prints(t, s, s.Create(t, "--template", "git"), "cat /head/docs/page /tag/page /commit/docs/page /commit/.git/HEAD; ls -A /head",
		"second\nfirst\nfirst\n"+first+"\ndocs")
	s.Fails(t, ", not "+first, "template", "build", "git", "--secret", secret, dockerfile(t, from+"ADD --checksum="+first+" "+repository+" /head\n"))

	outer := strings.NewReplacer("://", "://user:token@", "repo.git", "outer.git").Replace(repository)
	build(t, s, "submodule", dockerfile(t, from+"ADD --keep-git-dir "+outer+" /outer\n"))
	prints(t, s, s.Create(t, "--template", "submodule"), "cd /outer; busybox grep -rl :token@ .; ls .git/modules; cat inner/docs/page", "inner\nsecond")
}

func TestOnbuild(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	image := push(t, "onbuild", newImage(t, v1.Config{OnBuild: []string{"COPY note /note", "COPY --from=helper /help /help"}}, busybox(t)))
	text := "FROM scratch AS helper\nCOPY <<END /help\nhelp\nEND\nFROM " + image + "\nONBUILD RUN cat /note /help >> /ran\n"
	build(t, s, "parent", files{"Dockerfile": text, "note": "note\n"}.write(t, t.TempDir()))
	build(t, s, "child", dockerfile(t, "FROM parent AS once\nFROM once\n"))
	prints(t, s, s.Create(t, "--template", "child"), "cat /ran", "note\nhelp")

	// The operator's build reaches private hosts for its own instructions, but not for an image's.
	add := "ADD " + serveAt(t, mocknet.Private, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})) + "/file /file"
	build(t, s, "own-trigger", dockerfile(t, "FROM parent AS first\nONBUILD "+add+"\nFROM first\n"))
	for _, trigger := range []string{add, "COPY --from=" + image + " /bin/busybox /file"} {
		foreign := push(t, "onbuild:foreign", newImage(t, v1.Config{OnBuild: []string{trigger}}, busybox(t)))
		s.Fails(t, "is closed to builds", "template", "build", "foreign-trigger", dockerfile(t, "FROM "+foreign+"\n"))
	}
}
