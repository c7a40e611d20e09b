package bench

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

const (
	pageBytes = 4096
	// changedShare is the part of its pages that a holder rewrites: one in a hundred.
	changedShare = 100
)

// holderProgram holds random bytes, and answers each line of one named pipe on another. While it watches, it adds up the
// times in which it could not run for over 10 ms.
const holderProgram = `
import mmap, os, random, select, sys, time
size, page, share = map(int, sys.argv[1:])
memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
for at in range(0, size, 1 << 20):
    memory[at:at + (1 << 20)] = os.urandom(1 << 20)
requests, answers = (os.open("/dev/shm/" + name, os.O_RDWR) for name in ("requests", "answers"))
watching, still, last = False, 0, 0
while True:
    asked = select.select([requests], [], [], 0.002 if watching else None)[0]
    now = time.time()
    if watching and now - last > 0.01:
        still += now - last
    last = now
    if not asked:
        continue
    request = os.read(requests, 100).strip()
    watching = request == b"watch"
    if request == b"change":
        for at in random.sample(range(0, size, page), size // page // share):
            memory[at:at + page] = os.urandom(page)
    elif request == b"touch":
        memory[::page]
    os.write(answers, b"%d\n" % (still * 1e6))
    still = 0
`

// allocateLine starts a holder of so many bytes, and returns once it has them.
func allocateLine(bytes int64) string {
	return fmt.Sprintf("mkfifo /dev/shm/requests /dev/shm/answers; python3 -c '%s' %d %d %d &>/dev/null &\n%s",
		holderProgram, bytes, pageBytes, changedShare, askLine("ready"))
}

func askLine(request string) string {
	return `exec 3<>/dev/shm/requests 4<>/dev/shm/answers; echo ` + request + ` >&3; read -r -t 150 answer <&4 && echo "$answer"`
}

// withMemory returns a sandbox that stays awake with so much memory in use.
func (r *run) withMemory(bytes int64) string {
	id := r.create(alwaysAwake)
	r.exec(id, allocateLine(bytes))
	return id
}

// changeMemory rewrites pages of the holder's that are drawn at random.
func (r *run) changeMemory(id string) { r.exec(id, askLine("change")) }

// touchMemory reads from each of the holder's pages, so that none is left to load.
func (r *run) touchMemory(id string) { r.exec(id, askLine("touch")) }

// stallDuring returns how long the holder stood still, by the guest's own clock.
func (r *run) stallDuring(id string, work func()) time.Duration {
	r.exec(id, askLine("watch"))
	r.sleep(gap)
	work()
	microseconds, err := strconv.Atoi(strings.TrimSpace(r.exec(id, askLine("report"))))
	r.ok(err)
	return time.Duration(microseconds) * time.Microsecond
}
