package bench

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	"torpor/internal/guest/agentclient"
	"torpor/internal/host/datadir"
	"torpor/internal/host/disk"
	"torpor/internal/host/gvisor"
	"torpor/internal/host/network"
	"torpor/internal/sandbox"
)

// stock is the baseline: the server's engine, template and agent, driven by plain runsc commands. It
// has no cgroup, record, checksum or sync, and its networks and disks are made before the clock starts.
type stock struct {
	data    datadir.Dir
	disks   *disk.Store
	network *network.Host
	// like is a sandbox of the server's, whose settings every guest takes.
	like   sandbox.Sandbox
	server datadir.Dir

	mu     sync.Mutex
	guests []*stockGuest
}

// baseline returns the stock baseline, which it opens on first use. It returns nil only after a failure.
func (r *run) baseline() *stock {
	if r.stock != nil {
		return r.stock
	}
	id := r.create(alwaysAwake)
	s := &stock{data: datadir.Dir(filepath.Join(r.dir, "stock")), like: r.record(id), server: r.server.data}
	r.remove(id)
	if !r.ok(os.MkdirAll(s.data.Run("runsc"), 0o700)) {
		return nil
	}
	var err error
	if s.disks, err = disk.Open(r.ctx, s.data); err == nil {
		r.stock = s
		s.network, err = network.Open(r.ctx, network.Options{Dir: s.data.Run("net"), Log: slog.New(slog.DiscardHandler)})
	}
	r.ok(err)
	return r.stock
}

func (s *stock) layers() (dirs []string) {
	for _, layer := range s.like.Image.Layers {
		dirs = append(dirs, s.server.Layer(layer))
	}
	return dirs
}

func (s *stock) endGuests() (err error) {
	if s == nil {
		return nil
	}
	for _, g := range s.guests {
		err = errors.Join(err, g.end(), s.disks.Remove(g.name), s.disks.Remove(g.name+"-scratch"), os.RemoveAll(g.image))
	}
	s.guests = nil
	return err
}

func (s *stock) close() error {
	if s == nil {
		return nil
	}
	err := errors.Join(s.endGuests(), s.disks.UnmountAllUnder(s.data.Run()), s.disks.Close())
	if s.network != nil {
		err = errors.Join(err, s.network.Close())
	}
	return err
}

// stockGuest's methods do nothing after a failure, as those of run do.
type stockGuest struct {
	r    *run
	name string
	// image is the directory of its checkpoint, once saved is set.
	image string
	saved bool

	link      *network.Link
	container *gvisor.Container
	mounts    [2]*disk.Mount
	agent     *agentclient.Client
}

// newStockGuest returns a guest that is ready to start.
func (r *run) newStockGuest() *stockGuest {
	g, s := &stockGuest{r: r, name: sandbox.NewID("b")}, r.baseline()
	if r.ctx.Err() != nil {
		return g
	}
	g.image = s.data.Memory(g.name)
	s.mu.Lock()
	s.guests = append(s.guests, g)
	s.mu.Unlock()
	size := s.like.Resources.DiskBytes
	r.ok(errors.Join(s.disks.Create(r.ctx, g.name, size), s.disks.Create(r.ctx, g.name+"-scratch", size)))
	g.connect()
	return g
}

func (g *stockGuest) connect() {
	if g.r.ctx.Err() == nil {
		var err error
		g.link, err = g.r.stock.network.Acquire(g.r.ctx, sandbox.Egress{})
		g.r.ok(err)
	}
}

// start mounts, creates, starts or restores, and runs the first command.
func (g *stockGuest) start() {
	if g.r.ctx.Err() != nil {
		return
	}
	// Steps are not cut short, so that end finds whatever they made.
	ctx, s, id := context.Background(), g.r.stock, sandbox.NewID("b")
	g.container = &gvisor.Container{
		ID: id, Dir: s.data.Run(id), Shared: s.data.Run("runsc"), Engine: s.server.Engine(s.like.Build.Engine), Launch: gvisor.NewLaunch(s.like.Resources),
	}
	c, volumes := g.container, s.data.Run(id, "volumes")
	errs := [2]error{os.MkdirAll(volumes, 0o755)}
	together(2, func(i int) {
		var err error
		if i == 0 {
			g.mounts[i], err = s.disks.MountRoot(ctx, g.name, s.layers(), s.data.Run(id, "disk"))
		} else {
			g.mounts[i], err = s.disks.MountPlain(ctx, g.name+"-scratch", s.data.Run(id, "scratch"))
		}
		errs[i] = errors.Join(errs[i], err)
	})
	begin := []string{"start"}
	if g.saved {
		begin = []string{"restore", "--detach", "--bundle", c.Dir, "--image-path", g.image}
	}
	g.agent = agentclient.New(gvisor.NewAgentDialer(c, g.link.DialAgent).Dial)
	config := agentclient.Config{
		SandboxID: g.name, Env: s.like.Image.Env, User: s.like.Image.User, Workdir: s.like.Image.Workdir,
		Resources: s.like.Resources, Restored: g.saved,
	}
	if g.r.ok(errors.Join(errs[:]...)) &&
		g.r.ok(c.WriteBundle(gvisor.Paths{
			Root: g.mounts[0].Path(), Agent: s.server.Agent(s.like.Build.Agent), Scratch: g.mounts[1].Path(),
			Volumes: volumes, Network: g.link.NamespacePath(),
		})) &&
		g.r.ok(c.Run(ctx, "create", "--bundle", c.Dir)) &&
		g.r.ok(c.Run(ctx, begin[0], begin[1:]...)) &&
		g.r.ok(g.agent.Configure(g.r.ctx, config)) {
		g.exec("true")
	}
}

func (g *stockGuest) exec(line string) {
	if g.r.ctx.Err() != nil {
		return
	}
	if code, err := g.agent.Run(g.r.ctx, agentclient.Command{Line: line}); g.r.ok(err) && code != 0 {
		g.r.stop(fmt.Errorf("a command of the baseline exited with %d", code))
	}
}

// save checkpoints the guest, and leaves it ready to start again.
func (g *stockGuest) save() {
	if g.r.ctx.Err() != nil {
		return
	}
	g.saved = g.r.ok(errors.Join(os.RemoveAll(g.image), os.MkdirAll(g.image, 0o700))) &&
		g.r.ok(g.container.Run(context.Background(), "checkpoint", "--compression=none", "--image-path", g.image))
	// The image is synced now, or its write-back would slow down whatever is timed next.
	g.r.ok(errors.Join(g.end(), eachFile(g.image, (*os.File).Sync)))
	g.connect()
}

func (g *stockGuest) end() (err error) {
	if g.container != nil {
		g.agent.Close()
		err = g.container.Run(context.Background(), "delete", "--force")
	}
	for _, mount := range g.mounts {
		if mount != nil {
			err = errors.Join(err, mount.Unmount())
		}
	}
	if g.link != nil {
		err = errors.Join(err, g.link.Close())
	}
	g.container, g.mounts, g.link = nil, [2]*disk.Mount{}, nil
	return err
}
