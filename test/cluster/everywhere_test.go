package cluster

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/websocket"

	"torpor/test/harness"
)

// openPools are those of TestPools that the operator's team may use.
var openPools = []string{"default", "batch"}

func templatesEverywhere(t *testing.T, f *fleet) {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "note"), []byte("copied\n"), 0o644))
	must(t, os.WriteFile(filepath.Join(dir, "Dockerfile"), []byte("FROM slim\nCOPY note /note\nRUN echo built | tee /built\n"), 0o644))
	f.CLI(t, "template", "build", "warm", dir, "--cpus", "1", "--memory", "256M", "--disk", "256M",
		"--start", "echo started >/dev/shm/started", "--ready", "test -e /dev/shm/started")
	for _, w := range f.Workers(t) {
		if log := w.direct().Try("template", "logs", "warm"); !strings.Contains(log.Stdout+log.Stderr, "built") {
			t.Errorf("the build's log at %s: %v", w.Name, log)
		}
	}
	for _, pool := range openPools {
		f.WantOutput(t, f.Create(t, "--template", "warm", "--pool", pool), "cat /note /built /dev/shm/started", "copied\nbuilt\nstarted")
	}
	f.CLI(t, "template", "rm", "warm")
	for _, w := range f.Workers(t) {
		w.direct().Fails(t, "warm", "create", "--template", "warm")
	}
}

func snapshotsEverywhere(t *testing.T, f *fleet) {
	elsewhere := f.workerOfPool(t, "private").direct()
	original := newWork(t, f.client)
	snapshot, saved := elsewhere.CLI(t, "snapshot", "create", original.id), *original

	copied := saved
	copied.id = elsewhere.Create(t, "--snapshot", snapshot, "--pool", "batch")
	copied.checkWhole(t, f.client)
	expect(t, "the pool of the copy", f.ownerOf(t, copied.id).Pool, "batch")

	forked := copied
	forked.id = elsewhere.CLI(t, "fork", copied.id)
	forked.checkWhole(t, f.client)
	f.CLI(t, "rm", forked.id)

	original.write(t, f.client)
	elsewhere.CLI(t, "rollback", original.id, snapshot)
	saved.checkWhole(t, f.client)

	elsewhere.CLI(t, "snapshot", "rm", snapshot)
	f.Fails(t, "snapshot", "create", "--snapshot", snapshot)
}

func volumesEverywhere(t *testing.T, f *fleet) {
	f.CLI(t, "volume", "create", "common", "--size", "64M")
	var ids []string
	for _, pool := range openPools {
		id := f.Create(t, small("--pool", pool, "--volume", "common:/data")...)
		f.Exec(t, id, fmt.Sprintf("echo %s >/data/%[1]s", pool))
		ids = append(ids, id)
	}
	for _, id := range ids {
		harness.Eventually(t, func() error { return wantResult(f.Try("exec", id, "--", "cat /data/*"), "batch\ndefault\n") })
	}
	expect(t, "the volume's objects", len(f.objects(t, "volumes/")), 2)
	f.Exec(t, ids[0], "mkdir /data/repo /data/empty")
	// Each step makes many requests to the bucket. On a busy host they would outlast one command's patience together.
	for _, step := range []string{
		"git init -q --template=", "echo 'echo ran' >run && chmod 750 run && ln -s run link", "git add .",
		"git -c user.name=test -c user.email=test@example.com commit -qm first",
	} {
		began := time.Now()
		f.Exec(t, ids[0], "cd /data/repo && "+step)
		t.Logf("%s took %v", step, time.Since(began).Round(time.Millisecond))
	}
	f.WantOutput(t, ids[1], "cd /data/repo && git archive HEAD >/dev/null && git status --short && git log --format=%s && ./link && stat -c %a run && ls -d ../empty",
		"first\nran\n750\n../empty")
	f.Fails(t, "No space left", "exec", ids[1], "--", "dd if=/dev/zero of=/data/big bs=1M seek=63 count=1 conv=notrunc")
	elsewhere := f.workerOfPool(t, "private").direct()
	elsewhere.Fails(t, "mount", "volume", "rm", "common")
	f.CLI(t, append([]string{"rm"}, ids...)...)
	elsewhere.CLI(t, "volume", "rm", "common")
	expect(t, "a deleted volume's objects", len(f.objects(t, "volumes/")), 0)
}

func threadsEverywhere(t *testing.T, f *fleet) {
	id := f.Create(t, small("--pool", "batch")...)
	for i, w := range f.Workers(t) {
		f.CLI(t, "hibernate", id)
		expect(t, "a thread's variable at "+w.Name, w.direct().CLI(t, "exec", id, "--thread", "main", "--", "export N=$((N+1)); echo $N"), fmt.Sprint(i+1))
	}
}

func keysEverywhere(t *testing.T, f *fleet) {
	workers := f.Workers(t)
	key := newKey(t, workers[0].direct(), "visitors")
	foreign := f.Create(t, small()...)
	for _, w := range workers {
		visitor := w.direct().As(key.String("secret"))
		expect(t, "another team's sandboxes at "+w.Name, len(visitor.List(t, "ls")), 0)
		visitor.Fails(t, "no sandbox", "exec", foreign, "--", "true")
	}
	workers[1].direct().CLI(t, "key", "revoke", key.String("id"))
	for _, w := range workers {
		harness.Until(t, w.Name+" refuses the revoked key", func() bool {
			return w.direct().As(key.String("secret")).HTTP(t, http.MethodGet, "/torpor/v1/sandboxes", nil).Status == http.StatusUnauthorized
		})
	}
}

func usageAndEventsEverywhere(t *testing.T, f *fleet) {
	id := f.Create(t, small("--pool", "batch")...)
	var followers []*background
	for _, w := range f.Workers(t) {
		follower := startBackground(t, w.direct().Command("events", id, "-f", "--json"))
		follower.await(t, `"type":"create"`)
		followers = append(followers, follower)
	}
	f.Exec(t, id, "head -c 20M /dev/zero | md5sum")
	f.CLI(t, "hibernate", id)
	f.Exec(t, id, "true")
	f.CLI(t, "rm", id)
	for _, follower := range followers {
		for _, eventType := range []string{"hibernate", "wake", "delete"} {
			follower.await(t, fmt.Sprintf(`"type":%q`, eventType))
		}
	}
	for _, w := range f.Workers(t) {
		harness.Eventually(t, func() error {
			var usage harness.Object
			w.direct().JSON(t, &usage, "usage", id)
			// Were each worker to count the events, these would be tripled.
			if usage.Number("total.cpuSeconds") <= 0 || usage.Number("total.creations") != 1 || usage.Number("total.wakes") != 1 {
				return fmt.Errorf("usage at %s: %v", w.Name, usage)
			}
			return nil
		})
	}
}

func webhooksArriveOnce(t *testing.T, f *fleet) {
	var mu sync.Mutex
	var received, want []string
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var body struct{ Data struct{ SandboxID string } }
		_ = json.NewDecoder(r.Body).Decode(&body)
		mu.Lock()
		defer mu.Unlock()
		received = append(received, body.Data.SandboxID)
	}))
	defer receiver.Close()
	gate := forward(t, f.backend.Host(t), dialing(receiver.Listener.Addr().String()))
	f.workerOfPool(t, "private").direct().CLI(t, "webhook", "create", "http://"+gate.address(), "--event", "create")
	defer func() { f.CLI(t, "webhook", "rm", f.List(t, "webhook", "ls")[0].String("id")) }()
	for _, pool := range openPools {
		want = append(want, f.Create(t, small("--pool", pool)...))
	}
	harness.Until(t, "both are delivered", func() bool { return f.List(t, "webhook", "ls")[0].Number("delivered") == 2 })
	f.CLI(t, append([]string{"rm"}, want...)...)
	mu.Lock()
	defer mu.Unlock()
	expect(t, "deliveries", fmt.Sprint(received), fmt.Sprint(want))
}

func portsEverywhere(t *testing.T, f *fleet) {
	id := f.Create(t, small()...)
	f.CLI(t, "cp", harness.Root("test", "dataplane", "testdata", "server.py"), id+":")
	f.Exec(t, id, "python3 server.py 127.0.0.1 8000 >log 2>&1 & until grep -q listening log; do sleep 0.1; done")
	address, err := url.Parse(f.CLI(t, "url", id, "8000"))
	must(t, err)

	var states []string
	for _, w := range f.Workers(t) {
		f.CLI(t, "hibernate", id)
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, w.URL+"/state", nil)
		must(t, err)
		request.Host = address.Host
		response := harness.Do(t, request)
		expect(t, "the status at "+w.Name, response.Status, http.StatusOK)
		states = append(states, response.Body)
		expect(t, "a WebSocket's echo", echoThrough(t, w, address.Host, w.Name), w.Name)
	}
	if len(slices.Compact(states)) != 1 {
		t.Errorf("different processes answered: %q", states)
	}

	// The sandbox is awake, so every worker but one forwards these.
	visit := func(w worker, host string) harness.Response {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, w.URL, nil)
		must(t, err)
		request.Host, request.URL.Opaque = host, "/a|b%2Fc"
		request.Header.Set("X-Show-Target", "1")
		return harness.Do(t, request)
	}
	leaver := f.As(f.CLI(t, "key", "create"))
	leavers, err := url.Parse(leaver.CLI(t, "url", id, "8000"))
	must(t, err)
	for _, w := range f.Workers(t) {
		expect(t, "the request's target through "+w.Name, visit(w, leavers.Host).Header.Get("X-Target"), "/a|b%2Fc")
	}
	f.CLI(t, "key", "revoke", leaver.HTTP(t, http.MethodGet, "/torpor/v1/server", nil).Object(t).String("keyId"))
	for _, w := range f.Workers(t) {
		harness.Until(t, w.Name+" refuses the revoked key's URL", func() bool { return visit(w, leavers.Host).Status == http.StatusForbidden })
		expect(t, "another key's URL at "+w.Name, visit(w, address.Host).Status, http.StatusOK)
	}
	f.CLI(t, "token", "rotate", id)
	for _, w := range f.Workers(t) {
		expect(t, "a rotated URL at "+w.Name, visit(w, address.Host).Status, http.StatusForbidden)
	}
}

func echoThrough(t *testing.T, w worker, host, message string) (echo string) {
	t.Helper()
	conn, err := net.Dial("tcp", strings.TrimPrefix(w.URL, "http://"))
	must(t, err)
	defer conn.Close()
	must(t, conn.SetDeadline(time.Now().Add(harness.Patience)))
	config, err := websocket.NewConfig("ws://"+host+"/socket", "http://"+host)
	must(t, err)
	socket, err := websocket.NewClient(config, conn)
	must(t, err)
	must(t, websocket.Message.Send(socket, message))
	must(t, websocket.Message.Receive(socket, &echo))
	return echo
}

// Even the operator's key is not enough there.
func peerPortRefusesStrangers(t *testing.T, f *fleet) {
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	selfSigned, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)

	for _, w := range f.Workers(t) {
		plain := harness.Remote("http://"+w.PeerAddress, operatorKey).Try("ls")
		if plain.Code == 0 {
			t.Errorf("%s answered without TLS: %v", w.Name, plain)
		}
		for name, certificate := range map[string]*tls.Certificate{"no": {}, "a foreign": {Certificate: [][]byte{selfSigned}, PrivateKey: private}} {
			asked := false
			stranger := http.Client{Timeout: harness.Patience, Transport: &http.Transport{TLSClientConfig: &tls.Config{
				InsecureSkipVerify: true,
				GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
					asked = true
					return certificate, nil
				},
			}}}
			request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+w.PeerAddress+"/torpor/v1/sandboxes", nil)
			must(t, err)
			request.Header.Set("X-API-Key", operatorKey)
			if response, err := stranger.Do(request); err == nil {
				response.Body.Close()
				t.Errorf("%s answered a caller with %s certificate: %s", w.Name, name, response.Status)
			} else if !asked {
				t.Errorf("%s failed before it asked for a certificate: %v", w.Name, err)
			}
		}
	}
}
