package kube

import (
	"bytes"
	"fmt"
	"os/exec"
	"sync/atomic"
	"testing"

	"torpor/test/harness"
)

// ReleaseName is also the name of the release's Service and service account.
const ReleaseName = "torpor"

// Release is Torpor's chart in a namespace of its own.
type Release struct {
	Namespace string
	api       *API
}

var namespaces atomic.Int32

// NewRelease makes the namespace, and installs nothing yet.
func (a *API) NewRelease(t testing.TB) *Release {
	t.Helper()
	r := &Release{Namespace: fmt.Sprint("test", namespaces.Add(1)), api: a}
	a.Create(t, "/api/v1/namespaces", Map{"metadata": Map{"name": r.Namespace}})
	return r
}

// Path returns the API's path of a collection or object in the release's namespace, as in Path("apis/apps/v1", "deployments").
func (r *Release) Path(group, rest string) string {
	return "/" + group + "/namespaces/" + r.Namespace + "/" + rest
}

// AddSecret makes a Secret for the chart's values to name.
func (r *Release) AddSecret(t testing.TB, name string, data map[string]string) {
	t.Helper()
	r.api.Create(t, r.Path("api/v1", "secrets"), Map{"metadata": Map{"name": name}, "stringData": data})
}

// Helm returns the command that installs the chart with these values, or upgrades to them.
func (r *Release) Helm(t testing.TB, values Map) *exec.Cmd {
	t.Helper()
	cmd := r.api.Command(t, "helm", "upgrade", "--install", ReleaseName, harness.Root("deploy", "helm", "torpor"),
		"--namespace", r.Namespace, "--values", "-")
	cmd.Stdin = bytes.NewReader(encode(t, values))
	return cmd
}

// Apply runs that command, which must succeed, and returns the chart's notes. It waits for no pod.
func (r *Release) Apply(t testing.TB, values Map) string {
	t.Helper()
	return run(t, r.Helm(t, values))
}

// Uninstall returns once every pod has ended.
func (r *Release) Uninstall(t testing.TB) {
	t.Helper()
	run(t, r.api.Command(t, "helm", "uninstall", ReleaseName, "--namespace", r.Namespace))
	harness.Until(t, "every pod has ended", func() bool { return len(r.Pods(t)) == 0 })
}

// Pods lists the workers' pods, in any state.
func (r *Release) Pods(t testing.TB) []Pod {
	t.Helper()
	var list struct{ Items []Pod }
	r.api.Get(t, r.Path("api/v1", "pods"), &list)
	return list.Items
}

// URL is the Service's cluster address.
func (r *Release) URL(t testing.TB) string {
	t.Helper()
	var service struct{ Spec struct{ ClusterIP string } }
	r.api.Get(t, r.Path("api/v1", "services/"+ReleaseName), &service)
	return "http://" + service.Spec.ClusterIP + ":80"
}

// DataDir is where the chart, by default, keeps the release's data on each node.
func (r *Release) DataDir() string { return "/var/lib/torpor-pods/" + r.Namespace }
