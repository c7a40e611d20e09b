package kube

import "time"

// Metadata is what the tests read of any object's.
type Metadata struct {
	Name, Namespace   string
	Labels            map[string]string
	DeletionTimestamp time.Time
}

type condition struct{ Type, Status string }

func isReady(conditions []condition) bool {
	for _, c := range conditions {
		if c.Type == "Ready" {
			return c.Status == "True"
		}
	}
	return false
}

// Pod is what the tests read of one.
type Pod struct {
	Metadata Metadata
	Spec     struct{ NodeName string }
	Status   struct {
		Phase, PodIP      string
		Conditions        []condition
		ContainerStatuses []struct {
			ContainerID  string
			RestartCount int
		}
	}
}

// Pool is the pool of a worker's pod.
func (p Pod) Pool() string { return p.Metadata.Labels["torpor-pool"] }

// Serving reports whether the pod is ready and not being stopped.
func (p Pod) Serving() bool {
	return isReady(p.Status.Conditions) && p.Metadata.DeletionTimestamp.IsZero()
}

func (p Pod) path() string {
	return "/api/v1/namespaces/" + p.Metadata.Namespace + "/pods/" + p.Metadata.Name
}
