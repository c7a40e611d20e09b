package bucketfs

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"

	"torpor/test/harness"
)

func TestMain(m *testing.M) {
	if len(os.Args) == 3 && os.Args[1] == Command {
		fmt.Fprintln(os.Stderr, Serve(os.Args[2]))
		os.Exit(1)
	}
	harness.Main(m)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func want[T comparable](t *testing.T, what string, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Errorf("%s: got %v, want %v", what, got, wanted)
	}
}

// place is a prefix in a real bucket that keeps versions.
type place struct{ harness.Bucket }

func newPlace(t *testing.T) place {
	p := place{harness.S3(t)}
	for _, variable := range p.Env {
		name, value, _ := strings.Cut(variable, "=")
		check(t, os.Setenv(name, value)) //nolint:usetesting // Every test sets the same, and they run in parallel.
	}
	p.Name = "versioned"
	_ = p.Client.MakeBucket(t.Context(), p.Name, minio.MakeBucketOptions{}) // Another test may have made it.
	check(t, p.Client.EnableVersioning(t.Context(), p.Name))
	// SeaweedFS fails a bucket's first writes while it makes room for them.
	harness.Eventually(t, func() error {
		_, err := p.Client.PutObject(t.Context(), p.Name, "ready", strings.NewReader("yes"), 3, minio.PutObjectOptions{})
		return err
	})
	t.Parallel()
	return p
}

func (p place) put(t *testing.T, name, text string) {
	t.Helper()
	_, err := p.Client.PutObject(t.Context(), p.Name, p.Prefix+name, strings.NewReader(text), int64(len(text)), minio.PutObjectOptions{})
	check(t, err)
}

func (p place) get(t *testing.T, name string) string {
	t.Helper()
	object, err := p.Client.GetObject(t.Context(), p.Name, p.Prefix+name, minio.GetObjectOptions{})
	check(t, err)
	defer object.Close()
	data, err := io.ReadAll(object)
	if err != nil {
		return minio.ToErrorResponse(err).Code
	}
	return string(data)
}

// host is one machine's mount. It reaches the bucket through a proxy, which can refuse requests.
type host struct {
	Mount
	// refused holds the methods that get the status.
	refused atomic.Value
	status  atomic.Int32
	// lag is the most by which an answer is late.
	lag atomic.Int64
}

func (h *host) refuse(status int32, methods string) {
	h.status.Store(status)
	h.refused.Store(methods)
}

func (h *host) accept() { h.refused.Store("") }

func (p place) newHost(t *testing.T) *host {
	h := new(host)
	h.accept()
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: p.Address})
	proxy.ModifyResponse = func(*http.Response) error {
		time.Sleep(rand.N(time.Duration(h.lag.Load() + 1)))
		return nil
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The documented policy allows neither ACLs nor versions.
		if r.Header.Get("X-Amz-Acl") != "" || r.URL.Query().Has("versionId") {
			t.Errorf("%s %s needs more rights than get, put, delete and list", r.Method, r.URL.Path)
		}
		if refused, _ := h.refused.Load().(string); strings.Contains(refused, r.Method) {
			_, _ = io.Copy(io.Discard, r.Body)
			w.WriteHeader(int(h.status.Load()))
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	h.Mount = Mount{
		Address: fmt.Sprintf("s3://%s/%s?region=us-east-1&endpoint=%s", p.Name, p.Prefix, server.URL),
		Dir:     t.TempDir(), Cache: t.TempDir(), SizeBytes: 64 << 20, Own: true,
	}
	return h
}

func (p place) mount(t *testing.T) *host {
	t.Helper()
	h := p.newHost(t)
	check(t, h.Start())
	t.Cleanup(func() { check(t, h.Stop()) })
	return h
}

func (h *host) file(name string) string { return filepath.Join(h.Path(), name) }

func (h *host) sh(t *testing.T, script string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), "bash", "-euc", "cd "+h.Path()+"\n"+script)
	printed, err := command.CombinedOutput()
	if err != nil {
		log, _ := os.ReadFile(h.logFile())
		t.Fatalf("%s: %v\n%s\n%s", script, err, printed, log)
	}
	return strings.TrimSpace(string(printed))
}

// open keeps a file open in a process of its own. Were it open in the test's, each program that another test starts would close it once.
func (h *host) open(t *testing.T, name, text string) (closeFile func()) {
	t.Helper()
	command := exec.CommandContext(t.Context(), "perl", "-e",
		`open F, ">>", $ARGV[0] or die; syswrite F, $ARGV[1] or die; close STDOUT; <STDIN>`, h.file(name), text)
	input, err := command.StdinPipe()
	check(t, err)
	output, err := command.StdoutPipe()
	check(t, errors.Join(err, command.Start()))
	_, _ = io.ReadAll(output)
	return func() { check(t, errors.Join(input.Close(), command.Wait())) }
}

func TestAnotherHostSeesTheSameTree(t *testing.T) {
	p := newPlace(t)
	p.mount(t).sh(t, `mkdir -p empty/too d; chmod 700 empty; echo hi >'d/a +%?é'; ln -s 'd/a +%?é' link
		echo x >run; chown 7:8 run; chmod 4751 run; touch -d @1000000 run; mv d e; mv e d; : >nothing
		exec 3>open; echo 1 >&3; chmod 600 open; mv open moved; echo 2 >&3; exec 3>&-
		perl -e 'open F, ">owned"; chown 5, 6, "owned"; (stat "owned")[4] == 5 or die "owner"; chmod 0640, "owned"; print F 1; utime 9, 9, "owned"'
		exec 3<>gone; rm gone; echo 3 >&3; test "$(cat /dev/fd/3)" = 3; exec 3>&-
		head -c 26M /dev/urandom >big; echo end >>big; md5sum big >sum`)
	got := p.mount(t).sh(t, `ls -A; cat link moved; stat -c '%a %u:%g %Y' run; stat -c %a empty moved; stat -c '%a %u' owned; ls empty; md5sum -c sum; rm -r ./*; ls -A`)
	want(t, "the tree", strings.Join(strings.Fields(got), " "),
		"big d empty link moved nothing owned run sum hi 1 2 4751 7:8 1000000 700 600 640 5 too big: OK")
}

func TestPlainObjectsAreOpenToAll(t *testing.T) {
	p := newPlace(t)
	p.put(t, "a/b/c", "old")
	for i := range 1100 { // A listing has 1,000 keys a page.
		p.put(t, fmt.Sprint("many/<&>", i), "")
	}
	h := p.mount(t)
	want(t, "the number of files", h.sh(t, `ls -f many | grep -c '^<&>'`), "1100")
	want(t, "the attributes", h.sh(t, `stat -c '%a %u %F' a/b a/b/c`), "777 1000 directory\n777 1000 regular file")
	h.sh(t, `printf er >>a/b/c; chmod 750 a/b; mv a z`)
	want(t, "the object", p.get(t, "z/b/c"), "older")
	want(t, "the folder", p.mount(t).sh(t, `stat -c '%a %u' z/b`), "750 1000")
}

func TestDeletedFilesStayDeletedWithVersions(t *testing.T) {
	p := newPlace(t)
	p.mount(t).sh(t, `for f in a b; do echo old >$f; echo new >$f; done; rm a; mv b c`)
	want(t, "the objects", p.get(t, "a")+" "+p.get(t, "b")+" "+p.get(t, "c"), "NoSuchKey NoSuchKey new\n")
}

func TestSizeCountsWhatOthersStored(t *testing.T) {
	p := newPlace(t)
	p.put(t, "theirs", strings.Repeat("x", 15<<20))
	h := p.newHost(t)
	h.SizeBytes = 16 << 20
	check(t, h.Start())
	defer func() { check(t, h.Stop()) }()
	refused := h.sh(t, `head -c 2M /dev/zero 2>&1 >mine || true; truncate -s 1G sparse 2>&1 || true`)
	want(t, "refusals in "+refused, strings.Count(refused, "No space left"), 2)
	h.sh(t, `rm theirs; head -c 9M /dev/zero >mine; head -c 9M /dev/zero >mine`)
}

func TestFsyncWaitsAndFailedUploadsAreRepeated(t *testing.T) {
	p := newPlace(t)
	h := p.mount(t)
	closeFile := h.open(t, "f", "synced")
	h.sh(t, `sync f`)
	want(t, "the object of an open file", p.get(t, "f"), "synced")
	closeFile()

	closeFile = h.open(t, "f", ", and more")
	h.refuse(http.StatusForbidden, "PUT")
	want(t, "fsync's error", strings.Contains(h.sh(t, `sync f 2>&1 || true`), "Input/output error"), true)
	closeFile()
	want(t, "the status", h.Status(), Status{Unsent: true, Problem: `"/f" has not reached the bucket: the bucket answered 403 Forbidden`})
	h.accept()
	harness.Until(t, "the upload is repeated", func() bool { return h.Status() == Status{} })
	want(t, "the object", p.get(t, "f"), "synced, and more")
}

func TestAnOutageIsNoMissingFile(t *testing.T) {
	p := newPlace(t)
	p.put(t, "f", "kept")
	h := p.newHost(t)
	h.refuse(http.StatusServiceUnavailable, "HEAD GET")
	check(t, h.Start())
	defer func() { check(t, h.Stop()) }()
	_, err := os.Stat(h.file("f"))
	want(t, fmt.Sprint("whether this is EIO: ", err), errors.Is(err, syscall.EIO), true)
}

func TestALateFileReplacesNoNewerOne(t *testing.T) {
	p := newPlace(t)
	late := p.mount(t)
	closeFiles := []func(){late.open(t, "plan", "old"), late.open(t, "alone", "mine")}
	time.Sleep(2 * lateAfter)
	p.put(t, "plan", "new")
	for _, closeFile := range closeFiles {
		closeFile()
	}
	want(t, "the files", p.mount(t).sh(t, `ls | wc -l; cat plan plan.conflict-* alone`), "3\nnewoldmine")
}

func TestALateFileKeepsItsTextThroughAChmod(t *testing.T) {
	p := newPlace(t)
	p.put(t, "plan", "")
	late := p.mount(t)
	closeFile := late.open(t, "plan", "old")
	time.Sleep(2 * lateAfter)
	p.put(t, "plan", "new")
	late.sh(t, `sync plan; chmod 600 plan`)
	closeFile()
	want(t, "the files", p.mount(t).sh(t, `cat plan plan.conflict-*`), "newold")
}

func TestAMountThatIsKilledAsItStartsEnds(t *testing.T) {
	h := newPlace(t).newHost(t)
	isListed := func() bool {
		mounts, _ := os.ReadFile("/proc/self/mounts")
		return strings.Contains(string(mounts), h.Path())
	}
	for round := range 20 {
		check(t, errors.Join(os.Mkdir(h.Path(), 0o700), os.Mkdir(h.source(), 0o700)))
		exited, err := h.launch()
		check(t, err)
		for deadline := time.Now().Add(harness.Patience); !isListed() && time.Now().Before(deadline); {
			time.Sleep(50 * time.Microsecond)
		}
		time.Sleep(rand.N(time.Millisecond))
		check(t, h.Stop())
		select {
		case <-exited:
		case <-time.After(harness.Patience):
			t.Fatalf("in round %d, the process does not end", round)
		}
	}
}

func TestNoLinkIsFollowedOnTheHost(t *testing.T) {
	h, outside := newPlace(t).mount(t), t.TempDir()
	check(t, os.Symlink(outside, h.file("link")))
	err := os.WriteFile(filepath.Join(h.source(), "link", "f"), nil, 0o600)
	want(t, fmt.Sprint("whether this is ELOOP: ", err), errors.Is(err, syscall.ELOOP), true)
}

func TestNoNameLeadsOutOfThePrefix(t *testing.T) {
	h := newPlace(t).mount(t)
	for _, name := range []string{`..\ready`, `..\..\ready`, `a\..\..\new`} {
		_, err := os.ReadFile(h.file(name))
		want(t, fmt.Sprintf("whether reading %s gave EINVAL: %v", name, err), errors.Is(err, syscall.EINVAL), true)
		err = os.WriteFile(h.file(name), []byte("yes"), 0o600)
		want(t, fmt.Sprintf("whether writing %s gave EINVAL: %v", name, err), errors.Is(err, syscall.EINVAL), true)
	}
}

func TestProbeNamesTheMissingRight(t *testing.T) {
	h := newPlace(t).newHost(t)
	probe := func(address string) error {
		b, err := Open(address)
		check(t, err)
		defer b.Close()
		return b.Probe(t.Context())
	}
	check(t, probe(h.Address))
	for method, words := range map[string]string{"GET": "cannot list", "PUT": "cannot write", "DELETE": "cannot delete"} {
		h.refuse(http.StatusForbidden, method)
		if err := probe(h.Address); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("with %s refused: got %v, want %q", method, err, words)
		}
	}
	h.refuse(http.StatusForbidden, "PUT DELETE")
	check(t, probe(h.Address+"&access=read"))
}

func TestFilesLeftByRcloneAreUploaded(t *testing.T) {
	p := newPlace(t)
	h := p.newHost(t)
	leave := func(name, data, ranges string, written time.Time) {
		path := filepath.Join("volume{AbCdE}", p.Name, p.Prefix, name)
		record, err := json.Marshal(map[string]any{"Dirty": true, "Rs": json.RawMessage(ranges)})
		check(t, err)
		for folder, content := range map[string][]byte{"vfs": []byte(data), "vfsMeta": record} {
			file := filepath.Join(h.Cache, folder, path)
			check(t, errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, content, 0o600), os.Chtimes(file, written, written)))
		}
	}
	p.put(t, "log", "one ")
	p.put(t, "plan", "new")
	long := time.Unix(0, 0)
	leave("log", "\x00\x00\x00\x00two", `[{"Pos": 4, "Size": 3}]`, time.Now())
	leave("plan", "old", `[{"Pos": 0, "Size": 3}]`, long)
	check(t, h.FinishRcloneUploads(t.Context()))
	want(t, "the objects", p.get(t, "log")+p.get(t, "plan")+p.get(t, "plan"+conflictSuffix(long)), "one twonewold")
	want(t, "the status", h.Status(), Status{})
}
