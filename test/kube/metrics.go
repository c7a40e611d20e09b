package kube

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"torpor/test/harness"
)

const (
	metricsGroup   = "custom.metrics.k8s.io"
	metricsVersion = "v1beta2"
)

// ServePodMetric answers the custom metrics API for one metric of a release's pods until the test
// ends. It takes the place of Prometheus and its adapter, so read should scrape the pod.
func (c *Cluster) ServePodMetric(t testing.TB, r *Release, metric string, read func(Pod) (float64, error)) {
	t.Helper()
	const groupVersion = metricsGroup + "/" + metricsVersion
	mux := http.NewServeMux()
	answer := func(path string, body func() Map) {
		mux.HandleFunc("GET "+path, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(body())
		})
	}
	answer("/apis/"+groupVersion, func() Map {
		return Map{"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": groupVersion, "resources": []Map{
			{"name": "pods/" + metric, "namespaced": true, "kind": "MetricValueList", "verbs": []string{"get"}},
		}}
	})
	answer(r.Path("apis/"+groupVersion, "pods/*/"+metric), func() Map {
		return Map{"kind": "MetricValueList", "apiVersion": groupVersion, "items": r.readPods(metric, read)}
	})
	listener, err := net.Listen("tcp", Host+":0")
	must(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: mux}}
	server.StartTLS()
	t.Cleanup(server.Close)
	c.registerMetrics(t, r, listener.Addr().(*net.TCPAddr).Port)
}

// readPods leaves out the pods that do not answer, as an adapter would.
func (r *Release) readPods(metric string, read func(Pod) (float64, error)) (items []Map) {
	var pods struct{ Items []Pod }
	_ = r.api.Call(http.MethodGet, r.Path("api/v1", "pods"), nil, &pods)
	for _, pod := range pods.Items {
		if value, err := read(pod); err == nil {
			items = append(items, Map{
				"describedObject": Map{"kind": "Pod", "namespace": r.Namespace, "name": pod.Metadata.Name},
				"metric":          Map{"name": metric}, "timestamp": time.Now(), "value": fmt.Sprintf("%.0fm", 1000*value),
			})
		}
	}
	return items
}

func (c *Cluster) registerMetrics(t testing.TB, r *Release, port int) {
	t.Helper()
	const name, services = "metrics", "/apis/apiregistration.k8s.io/v1/apiservices"
	c.Create(t, r.Path("api/v1", "services"), Map{"metadata": Map{"name": name}, "spec": Map{"ports": []Map{{"port": 443}}}})
	c.Create(t, r.Path("apis/discovery.k8s.io/v1", "endpointslices"), Map{
		"metadata":    Map{"name": name, "labels": Map{"kubernetes.io/service-name": name}},
		"addressType": "IPv4", "ports": []Map{{"name": "", "port": port}},
		"endpoints": []Map{{"addresses": []string{Host}, "conditions": Map{"ready": true}}},
	})
	c.Create(t, services, Map{"metadata": Map{"name": metricsVersion + "." + metricsGroup}, "spec": Map{
		"group": metricsGroup, "version": metricsVersion, "groupPriorityMinimum": 100, "versionPriority": 100,
		"service": Map{"namespace": r.Namespace, "name": name}, "insecureSkipTLSVerify": true,
	}})
	t.Cleanup(func() { must(t, c.Call(http.MethodDelete, services+"/"+metricsVersion+"."+metricsGroup, nil, nil)) })
	harness.Eventually(t, func() error { return c.Call(http.MethodGet, "/apis/"+metricsGroup+"/"+metricsVersion, nil, nil) })
}
