// Package cluster tests a fleet of workers that share a real PostgreSQL and a real S3 server. The
// same scenarios run on each backend.
package cluster

import (
	"flag"
	"log"
	"testing"
	"time"

	"torpor/test/grpctest"
	"torpor/test/harness"
	"torpor/test/isolate"
	"torpor/test/mocknet"
)

var backendName = flag.String("backend", "processes", "what runs the workers: processes or kubernetes")

// backends is filled by the file of each.
var backends = map[string]backend{}

func TestMain(m *testing.M) {
	grpctest.ServeIfAsked()
	isolate.EnterTests()
	internet, err := mocknet.Start()
	if err == nil {
		err = internet.Share()
	}
	if err != nil {
		log.Fatal(err)
	}
	harness.Main(m)
}

// A backend runs workers in network namespaces beside that of the tests, to which their default route leads.
type backend interface {
	// Host returns the IP address at which workers reach the tests' namespace, where PostgreSQL
	// and S3 listen. It is called before each Deploy.
	Host(t *testing.T) string
	// Deploy returns once every worker is ready. All is removed when t ends.
	Deploy(t *testing.T, spec deploySpec) deployment
	// Parallel reports whether there may be several deployments at once.
	Parallel() bool
}

type deploySpec struct {
	Pools []poolSpec
	// Database and Archive are URLs. S3Env holds the AWS_ variables, as NAME=value.
	Database, Archive string
	S3Env             []string
	OperatorKey       string
	Lease             time.Duration
	// Flags are added to every worker's `torpor serve`.
	Flags []string
	// Earlier is the path of another torpor, which workers that are processes run until Upgrade.
	Earlier string
}

type poolSpec struct {
	Name, Region string
	Workers      int
	// MaxSandboxes is for each worker. Zero is no limit.
	MaxSandboxes int
	// Teams, if any, have the pool to themselves.
	Teams []string
}

// A deployment is the workers of one cluster. Its methods are called by one goroutine at a time.
type deployment interface {
	// URL is the Service: it leads to any ready worker. Its host need not be a loopback address.
	URL() string
	// Workers lists those that are ready and not being stopped.
	Workers(t *testing.T) []worker
	// Drain sends SIGTERM, and returns once the worker has exited. It may be replaced at once.
	Drain(t *testing.T, w worker)
	// Destroy kills a worker and its guests without warning, and removes its disk. It may be replaced at once.
	Destroy(t *testing.T, w worker)
	// Partition drops all packets to and from a worker, which runs on with its guests until heal.
	// It returns once the Service leads only to others.
	Partition(t *testing.T, w worker) (heal func())
	// Upgrade replaces every worker, one at a time and each after its successor is ready. It
	// returns once the old ones have exited, and says whether the new ones have another engine.
	Upgrade(t *testing.T) (otherEngine bool)
	// Refill returns once each pool has all its workers ready.
	Refill(t *testing.T)
}

type worker struct {
	// Name is what `torpor workers` and `torpor inspect` call it.
	Name, Pool string
	// URL and PeerAddress, a host and port, reach it directly from the tests.
	URL, PeerAddress string
}
