package faults

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"torpor/test/harness"
)

var (
	seed   = flag.Uint64("seed", 1, "the seed of the random operations; 0 picks one")
	rounds = flag.Int("rounds", 2, "how many rounds of random operations to run")
)

const (
	clientCount   = 3
	movesPerRound = 8
	// Each client keeps at most so many sandboxes, and as many snapshots.
	maxOwned = 2
)

// Clocks this short make the server's own transitions race the clients'.
var restless = []string{"--auto-pause", "1s", "--hibernate-after", "2s"}

// saved is the model of a snapshot.
type saved struct {
	id, words string
	hasMemory bool
}

// client is one user of the server. It alone changes what its sandboxes hold, so its model of them
// is exact, but any client may put them to sleep or wake them at any moment.
type client struct {
	*world
	name      string
	random    *rand.Rand
	snapshots []saved
	words     int
	// toShared is what it has written to the sandbox that all clients write to.
	toShared []string

	mu        sync.Mutex // guards changes of sandboxes, and reading it from another client
	sandboxes []*subject
}

type world struct {
	server  *harness.Server
	clients []*client
	shared  string
}

// The seed fixes each client's choices. How their operations interleave is left to the machine.
func TestRandomOperationsMatchAModel(t *testing.T) {
	t.Parallel()
	if *seed == 0 {
		*seed = rand.Uint64()
	}
	t.Logf("repeat with: make test-random SEED=%d ROUNDS=%d", *seed, *rounds)
	w := &world{server: harness.Start(t)}
	w.shared = w.server.CLI(t, slices.Concat([]string{"create"}, small, restless)...)
	for i := range clientCount {
		c := &client{world: w, name: string(rune('a' + i)), random: rand.New(rand.NewPCG(*seed, uint64(i)))}
		c.sandboxes = []*subject{newSubject(t, w.server, restless...)}
		w.clients = append(w.clients, c)
	}
	random := rand.New(rand.NewPCG(*seed, clientCount))
	for round := 0; round < *rounds && !t.Failed(); round++ {
		var work sync.WaitGroup
		for _, c := range w.clients {
			work.Go(func() { t.Run(fmt.Sprint(c.name, round), c.play) })
		}
		if work.Wait(); !t.Failed() {
			w.interrupt(t, random, round)
		}
	}
	if t.Failed() {
		return
	}
	w.checkShared(t)
	for _, c := range w.clients {
		for _, snapshot := range c.snapshots {
			c.createFrom(t, snapshot)
			w.server.CLI(t, "snapshot", "rm", snapshot.id)
		}
		for _, s := range c.sandboxes {
			w.server.CLI(t, "rm", s.id)
		}
	}
	w.server.CLI(t, "rm", w.shared)
	wantNoLeaks(t, w.server, 0, 0)
}

// interrupt stops the server, or kills it at a random moment while sandboxes sleep and wake.
func (w *world) interrupt(t *testing.T, random *rand.Rand, round int) {
	var all []*subject
	for _, c := range w.clients {
		all = append(all, c.sandboxes...)
	}
	killed := round%2 == 0
	if killed {
		var work sync.WaitGroup
		for _, s := range all {
			work.Go(func() {
				for w.server.Try("hibernate", s.id).Code == 0 && w.server.Try("resume", s.id).Code == 0 {
					continue
				}
			})
		}
		time.Sleep(time.Duration(random.IntN(1500)) * time.Millisecond)
		w.server.Kill(t)
		work.Wait()
	}
	w.server.Restart(t)
	for _, s := range all {
		if s.survive(t, "") && !killed {
			t.Fatalf("a clean restart cost sandbox %s its memory", s.id)
		}
	}
	if listed := strings.Fields(w.server.CLI(t, "ls", "-q")); len(listed) != len(all)+1 {
		t.Fatalf("the model has %d sandboxes, and the server %v", len(all)+1, listed)
	}
}

// checkShared wants each client's words in the shared file once, and in their order.
func (w *world) checkShared(t *testing.T) {
	words := strings.Fields(w.server.Exec(t, w.shared, "touch shared; cat shared"))
	for _, c := range w.clients {
		got := slices.DeleteFunc(slices.Clone(words), func(word string) bool { return !strings.HasPrefix(word, c.name) })
		if !slices.Equal(got, c.toShared) {
			t.Errorf("client %s wrote %v to the shared sandbox, which holds %v", c.name, c.toShared, got)
		}
	}
}

func pick[T any](c *client, from ...T) T { return from[c.random.IntN(len(from))] }

func (c *client) word() string {
	c.words++
	return fmt.Sprint(c.name, c.words, ",")
}

func (c *client) play(t *testing.T) {
	moves := []func(*testing.T, *subject){
		c.write, c.writeShared, c.writeShared, c.disturb, c.disturb, c.sleep, c.idle, c.dropMemory, c.snapshot, c.rollback, c.copy,
		c.resize, c.resize,
	}
	for range movesPerRound {
		pick(c, moves...)(t, pick(c, c.sandboxes...))
	}
}

func (c *client) do(t *testing.T, args ...string) string {
	t.Helper()
	t.Log(strings.Join(args, " "))
	return c.server.CLI(t, args...)
}

// expect writes to a sandbox, whose processes must be there or not as the model says.
func (c *client) expect(t *testing.T, s *subject, hasMemory bool) {
	t.Helper()
	if gone := s.add(t, c.word()); gone == hasMemory {
		t.Fatalf("sandbox %s has its processes: %v, want %v\n%s", s.id, !gone, hasMemory, c.server.CLI(t, "events", s.id))
	}
}

func (c *client) write(t *testing.T, s *subject) { c.expect(t, s, true) }

func (c *client) writeShared(t *testing.T, _ *subject) {
	word := c.word()
	c.do(t, "exec", c.shared, "--", "echo "+word+" >>shared")
	c.toShared = append(c.toShared, word)
}

// disturb puts another client's sandbox to sleep. It wakes it again, since a command of that
// client's may be waiting in it.
func (c *client) disturb(t *testing.T, _ *subject) {
	other, which, command := pick(c, c.clients...), c.random.IntN(maxOwned+1), pick(c, "pause", "hibernate")
	id := c.shared
	other.mu.Lock()
	if which < len(other.sandboxes) {
		id = other.sandboxes[which].id
	}
	other.mu.Unlock()
	t.Log(command, "and resume", id)
	for _, command := range []string{command, "resume"} {
		if result := c.server.Try(command, id); result.Code != 0 && !strings.Contains(result.Stderr, "no sandbox") {
			t.Fatalf("torpor %s %s: %v", command, id, result)
		}
	}
}

func (c *client) sleep(t *testing.T, s *subject) { c.do(t, pick(c, "pause", "hibernate"), s.id) }

// idle comes back at about the time that one of the sandbox's clocks runs out.
func (c *client) idle(t *testing.T, s *subject) {
	c.write(t, s)
	time.Sleep(pick(c, time.Second, 2*time.Second) + time.Duration(c.random.IntN(200))*time.Millisecond)
	c.write(t, s)
}

func (c *client) dropMemory(t *testing.T, s *subject) {
	c.do(t, pick(c, []string{"reboot", s.id}, []string{"hibernate", s.id, "--files-only"})...)
	c.expect(t, s, false)
}

func (c *client) resize(t *testing.T, s *subject) {
	next := size{cpus: pick(c, 1, 2), memoryMiB: pick(c, 192, 256, 512), diskMiB: s.size(t).diskMiB + pick(c, 0, 128)}
	c.do(t, append([]string{"update", s.id}, next.flags()...)...)
	c.write(t, s)
	s.wantSize(t, next)
}

func (c *client) snapshot(t *testing.T, s *subject) {
	hasMemory := pick(c, true, true, false)
	id := c.do(t, "snapshot", "create", s.id, fmt.Sprint("--files-only=", !hasMemory))
	c.keep(t, saved{id, s.words, hasMemory})
}

func (c *client) keep(t *testing.T, snapshot saved) {
	if c.snapshots = append(c.snapshots, snapshot); len(c.snapshots) > maxOwned {
		c.do(t, "snapshot", "rm", c.snapshots[0].id)
		c.snapshots = c.snapshots[1:]
	}
}

func (c *client) rollback(t *testing.T, s *subject) {
	if len(c.snapshots) == 0 {
		c.snapshot(t, s)
		c.write(t, s)
	}
	target := pick(c, c.snapshots...)
	kept := saved{c.do(t, "rollback", s.id, target.id), s.words, true}
	s.words = target.words
	c.expect(t, s, target.hasMemory)
	c.keep(t, kept)
}

func (c *client) copy(t *testing.T, s *subject) {
	if len(c.snapshots) > 0 && pick(c, true, false) {
		c.createFrom(t, pick(c, c.snapshots...))
		return
	}
	c.adopt(t, s.copyAs(c.do(t, "fork", s.id)), true)
}

func (c *client) createFrom(t *testing.T, snapshot saved) {
	id := c.do(t, append([]string{"create", "--snapshot", snapshot.id}, restless...)...)
	c.adopt(t, &subject{server: c.server, id: id, words: snapshot.words}, snapshot.hasMemory)
}

// adopt checks a new sandbox, and deletes the oldest if there are now too many.
func (c *client) adopt(t *testing.T, s *subject, hasMemory bool) {
	c.expect(t, s, hasMemory)
	all := append(slices.Clone(c.sandboxes), s)
	if len(all) > maxOwned {
		c.do(t, "rm", all[0].id)
		c.server.Fails(t, "no sandbox", "exec", all[0].id, "--", "true")
		all = all[1:]
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sandboxes = all
}
