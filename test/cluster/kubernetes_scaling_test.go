//go:build kubernetes

package cluster

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"testing"
	"time"

	"torpor/test/harness"
	"torpor/test/kube"
)

var loadLine = regexp.MustCompile(`(?m)^torpor_worker_load\{.*\} (\S+)$`)

func scrapeLoad(pod kube.Pod) (float64, error) {
	request, err := http.NewRequest(http.MethodGet, "http://"+pod.Status.PodIP+":7700/metrics", nil)
	if err != nil || !pod.Serving() {
		return 0, errors.Join(err, errors.New("the pod cannot be scraped"))
	}
	request.Header.Set("Authorization", "Bearer "+operatorKey)
	response, err := (&http.Client{Timeout: 10 * time.Second}).Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	found := loadLine.FindSubmatch(body)
	if found == nil {
		return 0, errors.Join(err, errors.New("there is no load"))
	}
	return strconv.ParseFloat(string(found[1]), 64)
}

// TestAutoscaling has Kubernetes's own autoscaler act on what the workers report.
func TestAutoscaling(t *testing.T) {
	f := newFleet(t)
	f.deploy(t, deploySpec{Lease: safeLease, Pools: []poolSpec{{Name: "default", Workers: 1, MaxSandboxes: 1}}})
	r := f.release(t)
	awaitWorkers := func(want int) {
		t.Helper()
		harness.Eventually(t, func() error {
			if got := len(f.Workers(t)); got != want {
				return fmt.Errorf("there are %d workers, want %d:\n%s", got, want, r.cluster.Kubectl(t, "describe", "hpa", "--namespace", r.Namespace))
			}
			return nil
		})
	}
	first := newWork(t, f.client)
	f.Fails(t, "default", append([]string{"create"}, small()...)...)

	r.cluster.ServePodMetric(t, r.Release, "torpor_worker_load", scrapeLoad)
	r.pools["default"]["autoscaling"] = kube.Map{
		"enabled": true, "minReplicas": 1, "maxReplicas": 2, "targetLoadPercent": 95, "scaleDownAfterSeconds": 20,
	}
	r.Apply(t, r.values)
	awaitWorkers(2)
	second := newWork(t, f.client)

	// Sleepers are no load, and the worker that goes must not take one with it.
	f.CLI(t, "hibernate", first.id)
	f.CLI(t, "hibernate", second.id)
	awaitWorkers(1)
	harness.Until(t, "the other has ended", func() bool { return len(r.Pods(t)) == 1 })
	for _, w := range []*work{first, second} {
		w.checkWhole(t, f.client)
		f.CLI(t, "hibernate", w.id)
	}
}
