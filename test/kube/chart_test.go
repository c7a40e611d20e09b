package kube

import (
	"fmt"
	"maps"
	"net/http"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"torpor/test/harness"
	"torpor/test/postgres"
)

func TestMain(m *testing.M) { harness.Main(m) }

const operatorKey = "e2b_0123456789abcdef0123456789abcdef01234567"

// TestChart needs only an API server. `make test-cluster` runs the chart's pods.
func TestChart(t *testing.T) {
	api := StartAPI(t)
	release := api.NewRelease(t)
	t.Run("bad values", func(t *testing.T) { badValuesAreRefused(t, release) })
	notes := release.Apply(t, everyOption())
	if want := "export TORPOR_URL=https://api.sandboxes.example.com"; !strings.Contains(notes, want) {
		t.Errorf("the notes lack %q:\n%s", want, notes)
	}
	t.Run("objects", func(t *testing.T) { objectsFollowValues(t, release) })
	t.Run("rights", func(t *testing.T) { serviceAccountCanDoNothing(t, release) })
	t.Run("autoscaling", func(t *testing.T) { autoscalingKeepsThePoolsSize(t, api.NewRelease(t)) })
	t.Run("flags", func(t *testing.T) { workerStartsWithItsFlags(t, release) })
}

// valuesWith returns the least that installs, with some changes.
func valuesWith(changes Map) Map {
	values := Map{"image": Map{"name": "torpor:test"}, "domain": "sandboxes.example.com", "archive": Map{"url": "s3://bucket/prefix"}}
	maps.Copy(values, changes)
	return values
}

func everyOption() Map {
	return valuesWith(Map{
		"image":           Map{"name": "torpor:test", "pullSecrets": []string{"registry"}},
		"privateE2BPorts": true,
		"guard":           []string{"203.0.113.0/24"},
		"regionDomains":   Map{"north": "north.example.com", "south": "south.example.com"},
		"ingress":         Map{"enabled": true, "className": "traefik", "tlsSecret": "wildcard"},
		"networkPolicy":   Map{"enabled": true, "peerRanges": []string{"10.8.0.0/16"}},
		"shutdown":        Map{"archiveSeconds": 100, "drainSeconds": 20},
		"env":             []Map{{"name": "AWS_REGION", "value": "north"}},
		"poolDefaults":    Map{"autoscaling": Map{"enabled": true}, "nodeSelector": Map{"disk": "fast"}},
		"pools": Map{
			"default": Map{"region": "north", "maxSandboxes": 7, "flags": []string{"--pool=0", "--no-spin"}},
			"idle":    Map{"joins": "default", "replicas": 0, "autoscaling": Map{"enabled": false}, "data": Map{"kind": "emptyDir"}, "maxSurge": "25%"},
			"private": Map{
				"teams": []string{"red", "blue"}, "runtimeClassName": "kata", "data": Map{"kind": "volumeClaim"},
				"tolerations": []Map{{"key": "private", "operator": "Exists"}},
			},
		},
	})
}

func badValuesAreRefused(t *testing.T, r *Release) {
	pool := func(settings Map) Map { return Map{"pools": Map{"default": settings}} }
	for want, changes := range map[string]Map{
		"image.name is required":           {"image": Map{}},
		"domain is required":               {"domain": ""},
		"/domain":                          {"domain": "https://example.com"},
		"/archive/url":                     {"archive": Map{"url": "s3://id:secret@bucket"}},
		"archive.secret is required":       {"archive": Map{"url": "s3://bucket", "secret": ""}},
		"'replica' not allowed":            pool(Map{"replica": 3}),
		"/pools/default/resources/limits":  pool(Map{"resources": Map{"limits": Map{"memory": "8 gigs"}}}),
		"minReplicas is above maxReplicas": pool(Map{"autoscaling": Map{"minReplicas": 20}}),
		"/guard/0":                         {"guard": []string{"services"}},
		"Big_Pool":                         {"pools": Map{"Big_Pool": Map{}}},
		"at least one":                     {"pools": Map{"default": nil}},
	} {
		if result := harness.Run(r.Helm(t, valuesWith(changes))); result.Code != 1 || !strings.Contains(result.Stderr, want) {
			t.Errorf("%v: want a refusal that says %q, got %v", changes, want, result)
		}
	}
	if left := r.api.Kubectl(t, "get", "deployments,services,secrets", "--namespace", r.Namespace, "--output=name"); left != "" {
		t.Errorf("the refusals left %s", left)
	}
}

func objectsFollowValues(t *testing.T, r *Release) {
	const pod = ".spec.template.spec"
	for _, c := range []struct{ objects, fields, want string }{
		{"deployments", ".metadata.name", "torpor-default torpor-idle torpor-private"},
		{"hpa", ".spec.scaleTargetRef.name", "torpor-default torpor-private"},
		{"hpa", ".spec.metrics[0].pods['metric.name','target.averageValue']", "torpor_worker_load torpor_worker_load 700m 700m"},
		{"pdb", ".spec.selector.matchLabels.torpor-pool", "default idle private"},
		{"deployments", ".spec.replicas", "1 0 1"}, // the API's default, until an autoscaler acts
		{"deployments", ".spec.strategy.rollingUpdate.maxUnavailable", "0 0 0"},
		{"deployments", pod + ".terminationGracePeriodSeconds", "125 125 125"},
		{"deployments", pod + ".runtimeClassName", "kata"},
		{"deployments", pod + ".nodeSelector.disk", "fast fast fast"},
		{"deployments", pod + ".volumes[1].hostPath.path", r.DataDir() + "/torpor/default"},
		{"deployments", pod + ".automountServiceAccountToken", "false false false"},
		{"deployments", ".spec.template.metadata.labels.torpor-region", "north"},
		{"services", ".spec.selector.torpor-region", "north"},
		{"ingresses", ".spec.rules[*].host", "*.north.example.com *.sandboxes.example.com"},
		{"ingresses", ".spec.rules[*].http.paths[0].backend.service.name", "torpor-north torpor"},
		{"ingresses", `.metadata.annotations.nginx\.ingress\.kubernetes\.io/proxy-body-size`, "0"},
		{"networkpolicies", ".spec.ingress[1].from[1].ipBlock.cidr", "10.8.0.0/16"},
	} {
		got := r.api.Kubectl(t, "get", c.objects, "--namespace", r.Namespace, "--output=jsonpath={.items[*]"+c.fields+"}")
		if got != c.want {
			t.Errorf("%s of %s = %q, want %q", c.fields, c.objects, got, c.want)
		}
	}
}

func autoscalingKeepsThePoolsSize(t *testing.T, r *Release) {
	apply := func(autoscaling bool) string {
		r.Apply(t, valuesWith(Map{"pools": Map{"default": Map{"replicas": 5, "autoscaling": Map{"enabled": autoscaling}}}}))
		return r.api.Kubectl(t, "get", "deployment/torpor-default", "--namespace", r.Namespace, "--output=jsonpath={.spec.replicas}")
	}
	apply(false)
	if got := apply(true); got != "5" {
		t.Errorf("turning autoscaling on left %s of 5 workers", got)
	}
	r.api.Kubectl(t, "scale", "deployment/torpor-default", "--namespace", r.Namespace, "--replicas=7") // as the autoscaler would
	if got := apply(true); got != "7" {
		t.Errorf("an upgrade left %s of 7 workers", got)
	}
}

func serviceAccountCanDoNothing(t *testing.T, r *Release) {
	rights := func(account string) []string {
		as := "--as=system:serviceaccount:" + r.Namespace + ":" + account
		return slices.Sorted(strings.Lines(r.api.Kubectl(t, "auth", "can-i", "--list", "--namespace", r.Namespace, as) + "\n"))
	}
	// Every account may ask about the API and itself.
	if own, anyones := rights(ReleaseName), rights("stranger"); !slices.Equal(own, anyones) {
		t.Errorf("the workers' account may do\n%s\nand an unknown one\n%s", own, anyones)
	}
	asked := harness.Run(r.api.Command(t, "kubectl", "auth", "can-i", "get", "secrets", "--namespace", r.Namespace,
		"--as=system:serviceaccount:"+r.Namespace+":"+ReleaseName))
	if asked.Stdout != "no\n" {
		t.Errorf("may it read secrets? %v", asked)
	}
}

// workerStartsWithItsFlags runs the real program as kubelet would, but for the paths of its image.
func workerStartsWithItsFlags(t *testing.T, r *Release) {
	bucket := harness.S3(t)
	values := everyOption()
	values["archive"] = Map{"url": bucket.URL}
	r.Apply(t, values)
	var deployment struct {
		Spec struct {
			Template struct {
				Spec struct {
					Containers []struct {
						Args []string
						Env  []struct {
							Name, Value string
							ValueFrom   struct {
								FieldRef         struct{ FieldPath string }
								SecretKeyRef     struct{ Key string }
								ResourceFieldRef struct{ Resource string }
							}
						}
					}
				}
			}
		}
	}
	r.api.Get(t, r.Path("apis/apps/v1", "deployments/torpor-default"), &deployment)
	container := deployment.Spec.Template.Spec.Containers[0]
	for _, want := range []string{"--private-e2b-ports", "--guard=203.0.113.0/24", "--drain-archive-timeout=80s", "--region-domain=south=south.example.com"} {
		if !slices.Contains(container.Args, want) {
			t.Errorf("%s is not among the flags %q", want, container.Args)
		}
	}

	sources := map[string]string{
		"metadata.name": "torpor-default-abc", "status.podIP": Host, "requests.cpu": "500",
		"database-url": postgres.NewDatabase(t), "operator-key": operatorKey,
	}
	env := bucket.Env
	replacements := []string{"/var/lib/torpor", filepath.Join(t.TempDir(), "data"), "/usr/local/share/torpor/templates", harness.Cache("templates")}
	for _, variable := range container.Env {
		from := variable.ValueFrom
		value := variable.Value + sources[from.FieldRef.FieldPath+from.SecretKeyRef.Key+from.ResourceFieldRef.Resource]
		env, replacements = append(env, variable.Name+"="+value), append(replacements, "$("+variable.Name+")", value)
	}
	var args []string
	for _, arg := range container.Args {
		args = append(args, strings.NewReplacer(replacements...).Replace(arg))
	}
	cmd := exec.Command(harness.Binary(), args...)
	cmd.Env = append(plainEnv(), env...)
	worker := startDaemon(t, filepath.Join(t.TempDir(), "worker.log"), cmd)
	defer worker.stop()

	client := harness.Remote("http://127.0.0.1:7700", operatorKey)
	worker.await(t, func() error {
		listed := client.Try("workers")
		if !regexp.MustCompile(`torpor-default-abc +default +north +ready`).MatchString(listed.Stdout) {
			return fmt.Errorf("the worker is not listed: %v", listed)
		}
		return nil
	})
	if listed := client.List(t, "workers")[0]; listed["cpus"] != 0.5 {
		t.Errorf("a worker that requests half a CPU is listed as %v", listed)
	}
	for _, probe := range []string{"/health", "/livez"} {
		if response := client.HTTP(t, http.MethodGet, probe, nil); response.Status != http.StatusOK {
			t.Errorf("GET %s: %d %s", probe, response.Status, response.Body)
		}
	}
	client.Fails(t, "private", "create", "--pool", "private")
}
