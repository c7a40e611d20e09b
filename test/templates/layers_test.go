package templates

import (
	"archive/tar"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"torpor/test/harness"
	"torpor/test/isolate"
	"torpor/test/mocknet"
)

// mirror shows the open registry on a mock host, which every team may pull from, and counts its downloads.
type mirror struct {
	address string
	// down makes it answer every request with an error.
	down atomic.Bool
	// lostBlob is the digest of one that it no longer has.
	lostBlob atomic.Value

	mu        sync.Mutex
	downloads map[string]int
}

// newMirror uses a private address, since images are pulled from a public one only over TLS.
func newMirror(t *testing.T) *mirror {
	t.Helper()
	m := &mirror{downloads: map[string]int{}}
	registry := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: openRegistry})
	m.address = strings.TrimPrefix(serveAt(t, mocknet.Private, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if m.down.Load() || m.lostBlob.Load() == filepath.Base(r.URL.Path) {
			http.NotFound(w, r)
			return
		}
		m.mu.Lock()
		m.downloads[filepath.Base(r.URL.Path)]++
		m.mu.Unlock()
		registry.ServeHTTP(w, r)
	})), "http://")
	return m
}

func (m *mirror) push(t *testing.T, repository string, image v1.Image) string {
	t.Helper()
	return strings.Replace(push(t, repository, image), openRegistry, m.address, 1)
}

// wantDownloads checks how often an image's layer has been asked for.
func (m *mirror) wantDownloads(t *testing.T, image v1.Image, layer, want int) {
	t.Helper()
	manifest, err := image.Manifest()
	must(t, err)
	m.mu.Lock()
	defer m.mu.Unlock()
	if got := m.downloads[manifest.Layers[layer].Digest.String()]; got != want {
		t.Errorf("layer %d was downloaded %d times, want %d", layer, got, want)
	}
}

func wantCopies(t *testing.T, s *harness.Server, name string, want int) {
	t.Helper()
	if got := count(s, "layers/*/"+name); got != want {
		t.Errorf("%d layers hold %s, want %d", got, name, want)
	}
}

// together runs commands at once, and returns what each has printed.
func together(t testing.TB, commands ...*exec.Cmd) []harness.Result {
	t.Helper()
	results := make([]harness.Result, len(commands))
	var running sync.WaitGroup
	for i, cmd := range commands {
		running.Go(func() { results[i] = harness.Run(cmd) })
	}
	running.Wait()
	for _, result := range results {
		if result.Code != 0 {
			t.Fatal(result)
		}
	}
	return results
}

func TestSharedLayers(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--allow-private", mocknet.Private+"/32", "--template-max-size", "8MiB", "--max-templates", "7")
	m := newMirror(t)
	base := []entry{file("common/data", strings.Repeat("c", 3<<20)), file("common/old", ""), link(tar.TypeSymlink, "linked", "common")}
	task := func(entries ...entry) v1.Image { return newImage(t, v1.Config{}, busybox(t), base, entries) }
	one, two := task(file("linked/task", "one"), file("common/.wh.old", "")), task(file("common/task", "two"))
	imageOne, imageTwo := m.push(t, "shared:one", one), m.push(t, "shared:two", two)
	other := s.As(s.CLI(t, "key", "create", "--team", "others"))

	together(t, s.Command("template", "build", "one", "--from", imageOne), s.Command("template", "build", "two", "--from", imageTwo),
		other.Command("template", "build", "theirs", "--from", imageTwo))
	m.wantDownloads(t, one, 1, 1)
	wantCopies(t, s, "common/data", 1)
	const look = "cd /common; ls | xargs; cat task"
	prints(t, s, s.Create(t, "--template", "one"), look, "data task\none")

	t.Run("a bad layer fails its own build alone", func(t *testing.T) {
		s.Fails(t, "layer 3 of the image (sha256:", "template", "build", "bad", "--from", m.push(t, "shared:bad", task(file("common/data", ""), file("../out", ""))))
		large := m.push(t, "shared:large", task(file("zeros", strings.Repeat("\x00", 5<<20))))
		s.Fails(t, "more than 8MiB", "template", "build", "bad", "--from", large)
		s.CLI(t, "template", "rm", "bad", "one")
		harness.Until(t, "their layers are collected", func() bool { return count(s, "layers/*/zeros") == 0 })
		prints(t, other, other.Create(t, "--template", "theirs"), look+"; stat -c ' %s' data", "data old task\ntwo 3145728")
	})

	t.Run("a private layer stays with its team", func(t *testing.T) {
		private := newImage(t, v1.Config{}, busybox(t), []entry{file("private", "ours")})
		image := m.push(t, "shared:private", private)
		cmd := s.Command("template", "build", "private", "--from", image)
		config := files{"config.json": fmt.Sprintf(`{"auths": {%q: {"username": "a", "password": "b"}}}`, m.address)}.write(t, t.TempDir())
		cmd.Env = append(cmd.Env, "DOCKER_CONFIG="+config)
		together(t, cmd)
		// The team itself has it from then on, however it names it.
		build(t, s, "private", "--from", image)
		m.wantDownloads(t, private, 1, 1)
		mentions(t, build(t, other, "private", "--from", image), "Unpacking layer 2 of 2")
		wantCopies(t, s, "private", 2)
	})

	t.Run("builds at once share their steps", func(t *testing.T) {
		dir := dockerfile(t, "FROM two\nRUN sleep 1; cat /proc/sys/kernel/random/uuid > /stamp\n")
		together(t, s.Command("template", "build", "a", dir), s.Command("template", "build", "a", dir), s.Command("template", "build", "b", dir))
		wantCopies(t, s, "stamp", 1)
	})

	t.Run("lists come in pages", func(t *testing.T) {
		for _, name := range []string{"c", "d", "e"} {
			build(t, s, name, "--from", "two")
		}
		s.Fails(t, "the team has 7 templates", "template", "build", "f", "--from", "two")
		page := s.HTTP(t, "GET", "/torpor/v1/templates?limit=2&cursor=b", nil)
		if got := page.Object(t); got.String("nextCursor") != "d" || strings.Count(page.Body, `"builtIn"`) != 2 {
			t.Errorf("the page after b is %s", page.Body)
		}
		if newest := s.HTTP(t, "GET", "/v2/templates?limit=1", nil).Body; strings.Count(newest, "default/") != 1 || !strings.Contains(newest, `"default/e"`) {
			t.Errorf("E2B's first page is %s", newest)
		}
	})
}

func TestDeepImage(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	layers := [][]entry{busybox(t)}
	for i := range 89 {
		layers = append(layers, []entry{file(fmt.Sprint("deep/", i), ""), file(fmt.Sprint("deep/.wh.", i-2), "")})
	}
	id := s.Create(t, "--image", push(t, "deep", newImage(t, v1.Config{}, layers...)))
	prints(t, s, id, "ls /deep | xargs", "87 88")
}

func startOnSmallDisk(t *testing.T, flags ...string) *harness.Server {
	t.Helper()
	dir := t.TempDir()
	data := filepath.Join(dir, "data")
	together(t, exec.Command("sh", "-c", `truncate -s 1500M "$0.xfs" && mkfs.xfs -q "$0.xfs" && mkdir "$0" && mount -o loop "$0.xfs" "$0"`, data))
	t.Cleanup(func() { must(t, isolate.Release(dir)) })
	return harness.StartWith(t, harness.Options{Data: data, Flags: flags})
}

func TestLayersAreEvictedAndComeBack(t *testing.T) {
	t.Parallel()
	for _, from := range []string{"registry", "archive"} {
		t.Run(from, func(t *testing.T) {
			t.Parallel()
			var flags []string
			if from == "archive" {
				flags = []string{"--archive", "file://" + t.TempDir()}
			}
			s, m, lost := startOnSmallDisk(t, flags...), newMirror(t), newMirror(t)
			word := rand.Text()
			image := func(m *mirror, name string) string {
				return m.push(t, "evicted-"+from+":"+name, newImage(t, v1.Config{}, busybox(t), []entry{file(name, word)}))
			}
			hollow := newImage(t, v1.Config{}, busybox(t), []entry{file("hollow", word)})
			build(t, s, "hollow", "--from", m.push(t, "evicted-"+from+":hollow", hollow))
			manifest, err := hollow.Manifest()
			must(t, err)
			m.lostBlob.Store(manifest.Layers[1].Digest.String())
			build(t, s, "gone", "--from", image(lost, "gone"))
			build(t, s, "built", dockerfile(t, "FROM "+image(m, "pulled")+"\nRUN cat /pulled > /built\n"))
			sleeper := s.Create(t, "--image", image(m, "used"))
			s.CLI(t, "hibernate", sleeper)
			lost.down.Store(true)
			if from == "archive" {
				s.CLI(t, "archive", "sync")
				m.down.Store(true)
			}
			s.Restart(t) // The warm pool would keep the last template in use.

			filler := filepath.Join(s.Data, "filler")
			together(t, exec.Command("sh", "-c", `fallocate -l "$(($(df --output=avail -BM "$0" | tr -dc 0-9) - 600))M" "$1"`, s.Data, filler))
			harness.Until(t, "the layers are evicted", func() bool {
				return count(s, "layers/*/pulled") == 0 && (from == "registry" || count(s, "layers/*/built")+count(s, "layers/*/gone") == 0)
			})
			wantCopies(t, s, "used", 1)
			if from == "registry" {
				wantCopies(t, s, "built", 1)
				wantCopies(t, s, "gone", 1)
				wantCopies(t, s, "hollow", 1)
				m.down.Store(true)
				s.Fails(t, "could not be pulled again", "create", "--template", "built")
				m.down.Store(false)
			}
			must(t, os.Remove(filler))
			if from == "archive" {
				s.Restart(t)
				wantCopies(t, s, "pulled", 0)
			}
			prints(t, s, s.Create(t, "--template", "built"), "cat /pulled /built", word+word)
			prints(t, s, s.Create(t, "--template", "gone"), "cat /gone", word)
			prints(t, s, sleeper, "cat /used", word)
		})
	}
}
