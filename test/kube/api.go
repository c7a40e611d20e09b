package kube

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"torpor/test/harness"
	"torpor/test/isolate"
)

// API is a kube-apiserver with its etcd. By itself it stores objects, and runs nothing.
type API struct {
	url, dir    string
	credentials credentials
	client      *http.Client
}

// StartAPI starts one, which ends with the package.
func StartAPI(t testing.TB) *API {
	t.Helper()
	if isolate.Top().Dir("memory") == "" {
		t.Fatal("Kubernetes may only run in isolation: call harness.Main from TestMain")
	}
	makeBridge(t)
	dir, err := os.MkdirTemp("", "kube-")
	must(t, err)
	a := &API{url: "https://" + Host + ":6443", dir: dir, credentials: newCredentials(t)}
	a.client = &http.Client{Timeout: harness.Patience, Transport: a.credentials.transport()}
	writeFile(t, a.kubeconfig(), a.credentials.kubeconfig(t, a.url, admin))
	key := writeFile(t, filepath.Join(dir, "key.pem"), a.credentials.key)

	const etcd = "http://127.0.0.1:2379"
	a.start(t, "etcd", "--data-dir="+filepath.Join(dir, "etcd"), "--unsafe-no-fsync",
		"--listen-client-urls="+etcd, "--advertise-client-urls="+etcd, "--listen-peer-urls=http://127.0.0.1:2380")
	server := a.start(t, "kube-apiserver", "--etcd-servers="+etcd, "--bind-address="+Host, "--advertise-address="+Host,
		"--tls-cert-file="+writeFile(t, filepath.Join(dir, "cert.pem"), a.credentials.certificate), "--tls-private-key-file="+key,
		"--token-auth-file="+writeFile(t, filepath.Join(dir, "tokens.csv"), a.credentials.tokenFile()),
		"--service-account-key-file="+key, "--service-account-signing-key-file="+key, "--service-account-issuer="+a.url,
		"--authorization-mode=Node,RBAC", "--enable-admission-plugins=NodeRestriction", "--allow-privileged",
		"--service-cluster-ip-range="+serviceRange, "--kubelet-preferred-address-types=InternalIP")
	server.await(t, func() error { return a.Call(http.MethodGet, "/readyz", nil, nil) })
	return a
}

func (a *API) kubeconfig() string { return filepath.Join(a.dir, "kubeconfig") }

func (a *API) start(t testing.TB, program string, args ...string) *daemon {
	t.Helper()
	return startDaemon(t, filepath.Join(a.dir, program+".log"), command(tool(t, program), args...))
}

// Call sends a request as the administrator. Either of body and answer may be nil.
func (a *API) Call(method, path string, body, answer any) error {
	var payload []byte
	if body != nil {
		var err error
		if payload, err = json.Marshal(body); err != nil {
			return err
		}
	}
	request, err := http.NewRequest(method, a.url+path, bytes.NewReader(payload))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+a.credentials.tokens[admin])
	request.Header.Set("Content-Type", "application/json")
	response, err := a.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	switch {
	case err != nil:
		return err
	case response.StatusCode >= http.StatusMultipleChoices:
		return fmt.Errorf("%s %s: %s: %s", method, path, response.Status, text)
	case answer == nil:
		return nil
	}
	return json.Unmarshal(text, answer)
}

// Get reads the object at a path.
func (a *API) Get(t testing.TB, path string, into any) {
	t.Helper()
	must(t, a.Call(http.MethodGet, path, nil, into))
}

// Create adds an object to the collection at a path.
func (a *API) Create(t testing.TB, path string, object Map) {
	t.Helper()
	must(t, a.Call(http.MethodPost, path, object, nil))
}

// Command returns a command of kubectl or helm that is aimed at this server.
func (a *API) Command(t testing.TB, program string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := command(tool(t, program), args...)
	cmd.Env = append(cmd.Env, "KUBECONFIG="+a.kubeconfig())
	return cmd
}

// Kubectl returns the output of a command that must succeed.
func (a *API) Kubectl(t testing.TB, args ...string) string {
	t.Helper()
	return run(t, a.Command(t, "kubectl", args...))
}
