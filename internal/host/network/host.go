// Package network gives each sandbox a link of its own to the server and the internet.
//
// A link is two network namespaces in a row:
//
//	guest [eth0] ---- [guest] router [uplink] ---- [tpXXXXXX-NNNN] host
//
// gVisor takes over the first. The second is the guest's gateway: it holds the sandbox's rules and
// resolver, and translates the address that all guests share into one that is unique on the host.
// Both are pinned by mounts, so they and their rules outlive the server.
//
// The kernel judges by address and port, and forwards by itself. It diverts to package proxy only the
// connections that must be judged by name, be given a secret, or leave through another proxy.
package network

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vishvananda/netlink"

	"torpor/internal/base/wait"
	"torpor/internal/host/proxy"
	"torpor/internal/sandbox"
)

const checkInterval = 2 * time.Second

// Options configure a Host.
type Options struct {
	// Dir holds the namespaces. Its path tells this server's links from those of any other.
	Dir string
	Log *slog.Logger
	// AllowPrivate lists guarded addresses and ranges that guests may reach after all. An address
	// of the host, or a link-local one, is opened only by an entry that names it alone.
	AllowPrivate []string
	// Guard lists further addresses and ranges to treat as private.
	Guard []string
	// Resolvers are asked on behalf of guests, as ADDRESS or ADDRESS:PORT. The default is the host's.
	Resolvers []string
	// Proxies is what the links' proxies share. It may be nil if no sandbox has secrets or a proxy.
	Proxies *proxy.Shared
}

// Host owns the links of one server.
type Host struct {
	dir      string
	prefix   string // of the names of links
	log      *slog.Logger
	guards   guards
	upstream *upstream
	firewall *firewall
	proxies  *proxy.Shared

	// guarded is what guards.current last returned.
	guarded atomic.Pointer[addressSet]

	spares     spareLinks
	stop       context.CancelFunc
	background sync.WaitGroup

	// mu is never held while taking a Link's lock.
	mu sync.Mutex
	// links has a nil value for a name that is spare, or being built or torn down.
	links map[string]*Link
	// leftBehind are the last connections of links that have been closed.
	leftBehind []sandbox.Connection
}

// Open prepares the host's side of the network. Links of an earlier server stay as they are,
// for Adopt or Sweep.
func Open(ctx context.Context, options Options) (*Host, error) {
	guards, err := newGuards(options.AllowPrivate, options.Guard)
	if err != nil {
		return nil, err
	}
	upstream, err := newUpstream(options.Resolvers)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(options.Dir, 0o700); err != nil {
		return nil, err
	}
	digest := sha256.Sum256([]byte(options.Dir))
	id := fmt.Sprintf("%x", digest[:3])
	h := &Host{
		dir: options.Dir, prefix: "tp" + id + "-", log: options.Log, guards: guards, upstream: upstream,
		proxies: cmp.Or(options.Proxies, &proxy.Shared{}),
		spares:  spareLinks{changed: make(chan struct{}, 1)}, links: map[string]*Link{},
	}
	if h.log == nil {
		h.log = slog.Default()
	}
	if err := h.refreshGuards(); err != nil {
		return nil, err
	}
	h.firewall = &firewall{name: "torpor-" + id, prefix: h.prefix, opened: guards.named}
	if err := h.firewall.install(); err != nil {
		return nil, fmt.Errorf("set up nftables: %w", err)
	}
	if err := errors.Join(h.firewall.passForeignChains(ctx), CheckFirewalld()); err != nil {
		h.log.Warn("the host's firewall may keep sandboxes from the internet", "error", err)
	}
	ctx, h.stop = context.WithCancel(context.WithoutCancel(ctx))
	h.background.Go(func() { h.makeSpares(ctx) })
	h.background.Go(func() { h.followHost(ctx) })
	return h, nil
}

func (h *Host) parsePolicy(egress sandbox.Egress) (*policy, error) {
	p, err := parsePolicy(egress)
	if err == nil && h.proxies.Outbound.Upstream != nil {
		p.divertsAll = true
	}
	return p, err
}

// Authorities returns, in PEM, what a guest with these rules must trust beyond the public authorities.
func (h *Host) Authorities(egress sandbox.Egress) string {
	if egress.Rewrites() || egress.TrustAhead {
		return h.proxies.Outbound.Authorities + h.proxies.Authority.PEM
	}
	return h.proxies.Outbound.Authorities
}

// Acquire returns a link that is up and has never been used.
func (h *Host) Acquire(ctx context.Context, egress sandbox.Egress) (*Link, error) {
	policy, err := h.parsePolicy(egress)
	if err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	link := h.spares.take()
	if link == nil {
		if link, err = h.build(); err != nil {
			return nil, fmt.Errorf("make network link: %w", err)
		}
	}
	if err := link.activate(policy); err != nil {
		return nil, errors.Join(fmt.Errorf("open network link: %w", err), link.Close())
	}
	h.register(link)
	return link, nil
}

// Adopt takes over a link that an earlier server left, applies egress, and brings it up.
func (h *Host) Adopt(name string, egress sandbox.Egress) (*Link, error) {
	policy, err := h.parsePolicy(egress)
	if err != nil {
		return nil, err
	}
	address, ok := h.addressOf(name)
	if !ok || !h.reserve(name) {
		return nil, fmt.Errorf("link %q is in use, or belongs to another data directory", name)
	}
	link := newLink(h, name, address)
	if err := link.reopen(policy); err != nil {
		link.release()
		h.forget(name)
		return nil, fmt.Errorf("adopt link %s: %w", name, err)
	}
	h.register(link)
	return link, nil
}

// Sweep removes the links of earlier servers, but for those named or already adopted.
func (h *Host) Sweep(keep []string) error {
	names, err := h.namesOnHost()
	if err != nil {
		return err
	}
	var strays []*Link
	for _, name := range names {
		if address, ok := h.addressOf(name); ok && !slices.Contains(keep, name) && h.reserve(name) {
			strays = append(strays, newLink(h, name, address))
		}
	}
	return h.remove(strays)
}

// remove unpins all the links before it unplugs any. The kernel then frees their namespaces in one
// batch, where deleting each device would take tens of milliseconds.
func (h *Host) remove(links []*Link) (err error) {
	for _, link := range links {
		err = errors.Join(err, link.unpin())
	}
	for _, link := range links {
		err = errors.Join(err, link.unplug())
		h.forget(link.name)
	}
	return err
}

// Close removes the links made ahead. Those in use stay, with their rules, for the next server;
// if there are none, the host's rules go too.
func (h *Host) Close() error {
	h.stop()
	h.background.Wait()
	err := h.remove(h.spares.drain())
	for _, link := range h.liveLinks() {
		link.release()
	}
	names, listErr := h.namesOnHost()
	if listErr == nil && len(names) == 0 {
		return errors.Join(err, h.firewall.remove(context.Background()))
	}
	return errors.Join(err, listErr)
}

// followHost keeps up with what others do to the host: a firewall that is reloaded, a Docker that
// starts, an address that is added.
func (h *Host) followHost(ctx context.Context) {
	var reported string
	for wait.For(ctx, checkInterval) {
		err := errors.Join(h.firewall.repair(), h.firewall.passForeignChains(ctx), h.refreshGuards())
		if err == nil {
			reported = ""
		} else if err.Error() != reported && ctx.Err() == nil {
			reported = err.Error()
			h.log.Warn("cannot keep the network's rules in place", "error", err)
		}
	}
}

func (h *Host) refreshGuards() error {
	guarded, err := h.guards.current()
	if err != nil {
		return err
	}
	h.guarded.Store(&guarded)
	for _, link := range h.liveLinks() {
		err = errors.Join(err, link.setGuarded(guarded))
	}
	return err
}

// namesOnHost lists the links of this data directory that have left any trace.
func (h *Host) namesOnHost() ([]string, error) {
	entries, err := os.ReadDir(h.dir)
	if err != nil {
		return nil, err
	}
	devices, err := netlink.LinkList()
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil, fmt.Errorf("list interfaces: %w", err)
	}
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	for _, device := range devices {
		names = append(names, device.Attrs().Name)
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, h.prefix) })
	slices.Sort(names)
	return slices.Compact(names), nil
}

func (h *Host) reserve(name string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	_, taken := h.links[name]
	if !taken {
		h.links[name] = nil
	}
	return !taken
}

func (h *Host) register(link *Link) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.links[link.name] = link
}

func (h *Host) forget(name string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.links, name)
}

func (h *Host) liveLinks() []*Link {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(h.links)), func(link *Link) bool { return link == nil })
}
