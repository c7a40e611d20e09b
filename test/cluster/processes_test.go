package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"torpor/test/harness"
)

const (
	bridgeName   = "fleet"
	bridgePrefix = "10.200.0."
)

func init() { backends["processes"] = processBackend{} }

// processBackend runs each worker as a process, in a network namespace of its own on one bridge.
type processBackend struct{}

var makeBridge = sync.OnceValue(func() error {
	// Left unset, a bridge's address changes as its ports come and go.
	bridge := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: bridgeName, HardwareAddr: net.HardwareAddr{2, 0, 0, 0, 0, 1}}}
	return errors.Join(netlink.LinkAdd(bridge), raiseLink(bridgeName, bridgePrefix+"1/24"))
})

func (processBackend) Parallel() bool { return true }

func (processBackend) Host(t *testing.T) string {
	must(t, makeBridge())
	return bridgePrefix + "1"
}

func (processBackend) Deploy(t *testing.T, spec deploySpec) deployment {
	d := &processDeployment{owner: t, spec: spec}
	d.service = forward(t, "127.0.0.1", d.dialReady)
	d.Refill(t)
	return d
}

type processDeployment struct {
	// owner is the test at whose end the workers are stopped, whichever subtest started them.
	owner *testing.T
	spec  deploySpec
	// build holds the variables that choose the engine and agent of new workers.
	build   []string
	service *forwarder
	turn    atomic.Uint32
	// vacated is the directory of the last worker that was drained, which the next one takes.
	vacated string

	mu      sync.Mutex
	members []*workerProcess
}

type workerProcess struct {
	worker
	server *harness.Server
	cutOff atomic.Bool
}

var workerNumbers atomic.Int32

func (d *processDeployment) start(t *testing.T, pool poolSpec) {
	t.Helper()
	number := workerNumbers.Add(1)
	name, ip := fmt.Sprint("worker", number), fmt.Sprint(bridgePrefix, number+1)
	must(t, addNamespace(name, ip+"/24"))
	p := &workerProcess{worker: worker{Name: name, Pool: pool.Name, URL: "http://" + ip + ":7700", PeerAddress: ip + ":7701"}}
	flags := []string{
		"--database", d.spec.Database, "--archive", d.spec.Archive, "--lease", d.spec.Lease.String(),
		"--peer-address", "[" + ip + "]:7701", "--worker-name", name, "--worker-pool", pool.Name,
		"--worker-region", pool.Region, "--worker-max-sandboxes", strconv.Itoa(pool.MaxSandboxes),
	}
	for _, reserved := range d.spec.Pools {
		for _, team := range reserved.Teams {
			flags = append(flags, "--reserve-pool", reserved.Name+"="+team)
		}
	}
	p.server = harness.New(d.owner, harness.Options{
		Flags:     append(flags, d.spec.Flags...),
		Env:       slices.Concat([]string{"TORPOR_OPERATOR_KEY=" + d.spec.OperatorKey}, d.spec.S3Env, d.build),
		Namespace: "/run/netns/" + name, Listen: ip + ":7700", Binary: d.spec.Earlier,
	})
	// The chart gives a worker a slot within its directory.
	p.server.Data, d.vacated = cmp.Or(d.vacated, p.server.Data), ""
	p.server.Flags = append(p.server.Flags, "--data", p.server.Data, "--data-slots")
	p.server.Data = filepath.Join(p.server.Data, "slot-0")
	p.server.Start(t)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.members = append(d.members, p)
}

// addNamespace makes a named network namespace, and joins it to the bridge by a link of the same name.
func addNamespace(name, address string) error {
	bridge, err := netlink.LinkByName(bridgeName)
	if err != nil {
		return err
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := netns.Get()
	if err != nil {
		return err
	}
	defer home.Close()
	inside, err := netns.NewNamed(name)
	if err == nil {
		pair := netlink.NewVeth(netlink.LinkAttrs{Name: "eth0"})
		pair.PeerName, pair.PeerNamespace = name, netlink.NsFd(home)
		err = errors.Join(netlink.LinkAdd(pair), raiseLink("eth0", address), raiseLink("lo"),
			netlink.RouteAdd(&netlink.Route{Gw: net.ParseIP(bridgePrefix + "1")}), inside.Close())
	}
	if err := errors.Join(err, netns.Set(home)); err != nil {
		return err
	}
	return errors.Join(plug(name, bridge.Attrs().Index), raiseLink(name))
}

// plug joins a link to a bridge, or with index 0 to none.
func plug(name string, bridgeIndex int) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	return netlink.LinkSetMasterByIndex(link, bridgeIndex)
}

func raiseLink(name string, addresses ...string) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	for _, text := range addresses {
		address, err := netlink.ParseAddr(text)
		if err == nil {
			err = netlink.AddrAdd(link, address)
		}
		if err != nil {
			return err
		}
	}
	return netlink.LinkSetUp(link)
}

func (d *processDeployment) current() []*workerProcess {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.members)
}

func (d *processDeployment) find(w worker) *workerProcess {
	members := d.current()
	return members[slices.IndexFunc(members, func(p *workerProcess) bool { return p.Name == w.Name })]
}

func (d *processDeployment) forget(p *workerProcess) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.members = slices.DeleteFunc(d.members, func(member *workerProcess) bool { return member == p })
}

var probe = &http.Client{Timeout: harness.Patience, Transport: &http.Transport{DisableKeepAlives: true}}

func (p *workerProcess) ready() bool {
	if p.cutOff.Load() {
		return false
	}
	response, err := probe.Get(p.URL + "/health")
	if err != nil {
		return false
	}
	response.Body.Close()
	return response.StatusCode < http.StatusMultipleChoices
}

// dialReady is the Service: each connection goes to the next worker whose /health is good.
func (d *processDeployment) dialReady() (net.Conn, error) {
	members, turn := d.current(), int(d.turn.Add(1))
	for i := range members {
		if p := members[(turn+i)%len(members)]; p.ready() {
			if conn, err := net.Dial("tcp", strings.TrimPrefix(p.URL, "http://")); err == nil {
				return conn, nil
			}
		}
	}
	return nil, errors.New("no worker is ready")
}

func (d *processDeployment) URL() string { return "http://" + d.service.address() }

func (d *processDeployment) Workers(*testing.T) (workers []worker) {
	for _, p := range d.current() {
		if p.ready() {
			workers = append(workers, p.worker)
		}
	}
	return workers
}

func (d *processDeployment) Drain(t *testing.T, w worker) {
	t.Helper()
	p := d.find(w)
	p.server.Stop(t)
	d.forget(p)
	for _, pattern := range []string{"WORKER", "disks/*", "disks.xfs", "memory/*", "layers/*"} {
		if left, _ := filepath.Glob(filepath.Join(p.server.Data, pattern)); len(left) > 0 {
			t.Errorf("%s has handed everything over, and left %v behind", w.Name, left)
		}
	}
	d.vacated = filepath.Dir(p.server.Data)
}

func (d *processDeployment) Destroy(t *testing.T, w worker) {
	t.Helper()
	p := d.find(w)
	d.forget(p)
	p.server.PowerOff(t)
	must(t, os.RemoveAll(p.server.Data))
}

func (d *processDeployment) Partition(t *testing.T, w worker) (heal func()) {
	t.Helper()
	p := d.find(w)
	bridge, err := netlink.LinkByName(bridgeName)
	must(t, err)
	p.cutOff.Store(true)
	must(t, plug(p.Name, 0))
	return func() {
		must(t, plug(p.Name, bridge.Attrs().Index))
		p.cutOff.Store(false)
	}
}

// Upgrade, like Kubernetes, does not wait for one worker's exit before it goes on to the next.
func (d *processDeployment) Upgrade(t *testing.T) (otherEngine bool) {
	t.Helper()
	if d.spec.Earlier == "" {
		d.build = []string{harness.LaterBuild(d.owner)}
	}
	d.spec.Earlier = ""
	old := d.current()
	for _, p := range old {
		d.start(t, d.spec.Pools[slices.IndexFunc(d.spec.Pools, func(pool poolSpec) bool { return pool.Name == p.Pool })])
		p.server.Terminate()
	}
	for _, p := range old {
		p.server.WaitStopped(t)
		d.forget(p)
	}
	return true
}

func (d *processDeployment) Refill(t *testing.T) {
	t.Helper()
	for _, pool := range d.spec.Pools {
		have := slices.DeleteFunc(d.current(), func(p *workerProcess) bool { return p.Pool != pool.Name })
		for range pool.Workers - len(have) {
			d.start(t, pool)
		}
	}
	harness.Until(t, "every worker is ready", func() bool { return len(d.Workers(t)) == len(d.current()) })
}
