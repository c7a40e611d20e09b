package limits

import (
	"strings"
	"testing"

	"torpor/test/harness"
)

// python is a command that runs a program with the modules that these tests use.
func python(program string) string {
	return "python3 -c 'import ctypes, mmap, os, socket, threading, time\n" + program + "'"
}

func TestEveryWayOutOfMemoryCostsOneProcess(t *testing.T) {
	t.Parallel()
	const killed, refused = `out of memory: killed "python3"`, "Cannot allocate memory"
	ways := []struct{ name, line, want string }{
		{"one read", "truncate -s 3G big; " + python(`open("big", "rb").read()`), killed},
		{"one read of a device", python(`os.read(os.open("/dev/zero", 0), 1 << 30)`), killed},
		{"reads in many threads", "truncate -s 3G big; " + python(`
held, big = mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE), os.open("big", 0)
for i in range(128):
    threading.Thread(target=os.preadv, args=(big, [memoryview(held)[i << 23:][:1 << 23]], 0)).start()`), killed},
		{"populate", python(`mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE | mmap.MAP_POPULATE)`), killed},
		{"populate shared", python(`mmap.mmap(-1, 1 << 30, mmap.MAP_SHARED | mmap.MAP_POPULATE)`), killed},
		{"unix sockets", python(`
held = [socket.socketpair() for _ in range(4000)]
for a, b in held: a.send(bytes(200_000))`), killed},
		{"TCP sockets", python(`
server, held = socket.create_server(("127.0.0.1", 0)), []
while True:
    held += [socket.create_connection(server.getsockname()), server.accept()]
    held[-2].send(bytes(1 << 20), socket.MSG_DONTWAIT)`), killed},
		{"pipes", python(`
for _ in range(30000): os.write(os.pipe()[1], bytes(65536))`), killed},
		{"one write to a memfd", python(`
fd, zeros = os.memfd_create("x"), bytes(1 << 20)
while True: os.writev(fd, [zeros] * 1000)`), refused},
		{"fallocate", python(`os.posix_fallocate(os.memfd_create("x"), 0, 1 << 30)`), refused},
	}
	s := harness.Shared(t)
	id := s.Create(t, "--memory", "128MiB")
	survived := startWitness(t, s, id)
	for _, way := range ways {
		t.Run(way.name, func(t *testing.T) { s.Fails(t, way.want, "exec", id, "--", way.line) })
	}
	survived()
	s.Exec(t, id, allocate(80))
	if log := s.Exec(t, id, "dmesg"); !strings.Contains(log, "Out of memory: Killed process") {
		t.Errorf("the kernel's log does not tell of the kills:\n%s", log)
	}
}

func TestManySmallProcessesDoNotEndTheSandbox(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t, "--memory", "128MiB")
	// The bystander is the largest process of all.
	pid := s.Exec(t, id, python(`held = b"x" * (12 << 20); time.sleep(86400)`)+" >/dev/null 2>&1 & echo $!")
	s.Fails(t, "out of memory", "exec", id, "--", python(`
while True:
    ready, done = os.pipe()
    if os.fork() == 0:
        held = b"x" * (2 << 20)
        os.write(done, b".")
        time.sleep(86400)
    os.close(done)
    os.read(ready, 1)`))
	s.Exec(t, id, allocate(28))
	s.Exec(t, id, "grep -q State:.S /proc/"+pid+"/status")
}

// No kill frees these, so there must be room left to remove them.
func TestMemoryThatNoProcessHoldsCanBeFreed(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t, "--memory", "128MiB")
	survived := startWitness(t, s, id)
	s.Exec(t, id, "mkdir ram && sudo "+python(`assert ctypes.CDLL(None).mount(b"none", b"ram", b"tmpfs", 0, b"size=10G,mode=777") == 0`))
	s.Fails(t, "Cannot allocate memory", "exec", id, "--", "for i in $(seq 1000); do head -c 8M /dev/zero >ram/$i || exit; done")
	s.Exec(t, id, "rm ram/*")
	s.Fails(t, "out of memory", "exec", id, "--", python(`
for i in range(1000):
    with open(f"ram/{i}", "w+b") as file:
        file.truncate(1 << 20)
        mmap.mmap(file.fileno(), 0).write(bytes(1 << 20))`))
	s.Exec(t, id, "rm ram/*")
	s.Exec(t, id, allocate(80))
	survived()
}

func TestALargeTransferThatFitsIsWhole(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t)
	id := s.Create(t, "--memory", "128MiB")
	s.WantOutput(t, id, python(`
data, fd = os.urandom(1 << 20) * 20 + b"end", os.open("file", os.O_RDWR | os.O_CREAT)
print(os.writev(fd, [data[:5], memoryview(data)[5:]]) == len(data), os.pread(fd, 1 << 30, 0) == data)`), "True True")
}
