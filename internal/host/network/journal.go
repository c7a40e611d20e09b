package network

import (
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"torpor/internal/sandbox"
)

const (
	// A guest's record gains this many lines for allowed attempts, and as many for refused ones. The rest are only counted.
	linesPerSecond = 20
	lineBurst      = 1000
	// pausePerFlow spaces out the readings of a guest that has very many flows.
	pausePerFlow = 500 * time.Microsecond
	// maxWaitingLines bounds what closed links leave behind while nobody takes it.
	maxWaitingLines = 100_000
)

// journal gathers one guest's connections until they are taken for the store.
type journal struct {
	mu              sync.Mutex
	sandboxID, team string
	lines           map[sandbox.Attempt]*sandbox.Connection
	limiters        map[bool]*rate.Limiter // by Refused
}

func newJournal() *journal {
	return &journal{
		lines:    map[sandbox.Attempt]*sandbox.Connection{},
		limiters: map[bool]*rate.Limiter{false: rate.NewLimiter(linesPerSecond, lineBurst), true: rate.NewLimiter(linesPerSecond, lineBurst)},
	}
}

// lineOf drops the fraction of a second, and all else that would keep equal times from being equal keys.
func lineOf(attempt sandbox.Attempt) sandbox.Attempt {
	attempt.Time = time.Unix(attempt.Time.Unix(), 0)
	return attempt
}

// Record counts an attempt, and returns the line that it is counted in.
func (j *journal) Record(attempt sandbox.Attempt) sandbox.Attempt {
	line := lineOf(attempt)
	j.mu.Lock()
	if j.lines[line] == nil && !j.limiters[line.Refused].Allow() {
		line = sandbox.Attempt{Time: line.Time, Refused: line.Refused}
	}
	j.mu.Unlock()
	j.Amend(sandbox.Connection{Attempt: line, Count: 1})
	return line
}

// Amend adds to a line.
func (j *journal) Amend(part sandbox.Connection) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.lines[part.Attempt] == nil {
		j.lines[part.Attempt] = &sandbox.Connection{Attempt: part.Attempt}
	}
	j.lines[part.Attempt].Add(part)
}

// Team is that of the link's sandbox.
func (j *journal) Team() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.team
}

func (j *journal) take() (taken []sandbox.Connection) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, line := range j.lines {
		if j.sandboxID != "" {
			line.SandboxID, line.Team = j.sandboxID, j.team
			taken = append(taken, *line)
		}
	}
	clear(j.lines)
	return taken
}

// SetOwner says whose secrets the guest uses, and whose record its connections go to. Until then they go to none.
func (l *Link) SetOwner(sandboxID, team string) {
	l.journal.mu.Lock()
	defer l.journal.mu.Unlock()
	l.journal.sandboxID, l.journal.team = sandboxID, team
}

// takeConnections returns what the guest has done since the last call. Unless it is the last, it may leave some for the next.
func (l *Link) takeConnections(last bool) []sandbox.Connection {
	if running := l.proxy.Load(); running != nil {
		running.Report()
	}
	err := l.withRules(func(r *rules) error {
		now := time.Now()
		devices, err := l.readDevices()
		if err != nil || devices == l.reading.devices && (last || len(r.flows) == 0) || !last && now.Before(l.reading.next) {
			return err
		}
		if err := r.readFlows(l.journal, l.reading.known); err != nil {
			return err
		}
		l.reading = flowReading{devices: devices, next: now.Add(time.Duration(len(r.flows)) * pausePerFlow)}
		return os.Chtimes(l.path(""), now, now) // The next server reads known from it.
	})
	if err != nil && !errors.Is(err, net.ErrClosed) && l.alive.Err() == nil {
		l.host.log.Warn("cannot read a sandbox's connections", "link", l.name, "error", err)
	}
	return l.journal.take()
}

// flowReading is what the last reading of a link's flows leaves for the next.
type flowReading struct {
	// devices is the text of the router's counters. While it stays the same, no packet has crossed.
	devices string
	next    time.Time
	// known is set until the first reading after an adoption, to the time of the earlier server's last.
	known time.Time
}

// TakeConnections returns what all guests have done since the last call, as parts to be added to their records.
func (h *Host) TakeConnections() (taken []sandbox.Connection) {
	for _, link := range h.liveLinks() {
		taken = append(taken, link.takeConnections(false)...)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	taken, h.leftBehind = append(taken, h.leftBehind...), nil
	return taken
}

func (h *Host) leaveBehind(lines []sandbox.Connection) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.leftBehind) < maxWaitingLines {
		h.leftBehind = append(h.leftBehind, lines...)
	}
}
