package network

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"torpor/internal/host/proxy"
	"torpor/internal/sandbox"
	"torpor/test/mocknet"
)

// startHosts adds to mocknet.Public: HTTPS for any name on 443 and 8443, and on 25 a server that speaks first.
var startHosts = sync.OnceValue(func() error {
	authority, err := mocknet.NewAuthority()
	if err != nil {
		return err
	}
	greet := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = fmt.Fprint(w, "hello ", r.Host) })
	mail, err := internet.Listen(mocknet.Public + ":25")
	if err != nil {
		return err
	}
	go func() {
		for conn, err := mail.Accept(); err == nil; conn, err = mail.Accept() {
			_, _ = io.WriteString(conn, "220 ready\r\n")
			_ = conn.Close()
		}
	}()
	return errors.Join(internet.ServeHTTPS(mocknet.Public+":443", authority, greet), internet.ServeHTTPS(mocknet.Public+":8443", authority, greet))
})

func (g guest) connect(port string) net.Conn {
	g.t.Helper()
	check(g.t, startHosts())
	conn, err := g.dial("tcp", mocknet.Public+":"+port, patience)
	check(g.t, err)
	check(g.t, conn.SetDeadline(time.Now().Add(patience)))
	return conn
}

// greets reports whether a TLS handshake under a name reaches the host.
func greets(conn net.Conn, name string) bool {
	return tls.Client(conn, &tls.Config{ServerName: name, InsecureSkipVerify: true}).Handshake() == nil
}

// get returns the status of a request on an open connection, or 0.
func get(conn net.Conn, host string) int {
	_, _ = fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: %s\r\n\r\n", host)
	answer, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return 0
	}
	defer answer.Body.Close()
	_, _ = io.Copy(io.Discard, answer.Body)
	return answer.StatusCode
}

func TestADomainOpensNoOtherSiteAtItsAddress(t *testing.T) {
	g := acquire(t, openHost(t, Options{}), sandbox.Egress{NoInternet: true, Allow: []string{"ours.one.test"}})
	g.lookUp("udp", "ours.one.test")
	for _, port := range []string{"443", "8443"} {
		for name, want := range map[string]bool{"ours.one.test": true, "OURS.one.test": true, "theirs.one.test": false, "": false} {
			if got := greets(g.connect(port), name); got != want {
				t.Errorf("TLS to %q on port %s got through: %t", name, port, got)
			}
		}
	}
	alerted := g.connect("8443")
	_, _ = alerted.Write([]byte{0x15, 3, 1, 0, 2, 1, 90}) // Servers ignore this warning.
	if greets(alerted, "theirs.one.test") {
		t.Error("a handshake that followed an alert got through")
	}
	late := g.connect("8443")
	time.Sleep(2 * silence)
	if !greets(late, "ours.one.test") {
		t.Error("a client that was slow to begin its handshake was refused")
	}

	kept := g.connect("80")
	if got := []int{get(kept, "ours.one.test"), get(kept, "theirs.one.test"), get(kept, mocknet.Public), get(kept, "ours.one.test:80")}; !slices.Equal(got, []int{200, 403, 403, 200}) {
		t.Errorf("requests on one connection got %v", got)
	}
	// The echo server would send back whatever reached it.
	dribbled := g.connect("7")
	_, _ = io.WriteString(dribbled, "GE")
	time.Sleep(2 * silence)
	_, _ = io.WriteString(dribbled, "T / HTTP/1.1\r\nHost: theirs.one.test\r\n\r\n")
	if text, _ := io.ReadAll(io.LimitReader(dribbled, 30)); strings.Contains(string(text), "HTTP") {
		t.Errorf("a request that was sent slowly got through: %q", text)
	}
	if line, err := bufio.NewReader(g.connect("25")).ReadString('\n'); line != "220 ready\r\n" {
		t.Errorf("a server that speaks first said %q: %v", line, err)
	}
	direct, err := g.dial("tcp", fmt.Sprint(sandbox.GatewayAddress, ":", proxyPort), silence)
	if err == nil {
		t.Errorf("the guest reached the proxy's own port, at %v", direct.RemoteAddr())
	}

	open := g.connect("7")
	check(t, echo(open, patience))
	check(t, g.SetEgress(sandbox.Egress{NoInternet: true, Allow: []string{"ours.one.test:80"}}))
	if echo(open, patience) == nil || get(kept, "ours.one.test") != 200 {
		t.Error("new rules did not cut just the connection that they forbid")
	}
}

func TestRulesTakePorts(t *testing.T) {
	g := acquire(t, openHost(t, Options{}), sandbox.Egress{Deny: []string{"0.0.0.0/0:5-7"}, Allow: []string{mocknet.Public2}})
	g.misses(mocknet.Public)
	g.reaches(mocknet.Public2)
	if get(g.connect("80"), "one.test") != 200 {
		t.Error("a port that is not denied is closed")
	}

	many := sandbox.Egress{NoInternet: true, Allow: []string{mocknet.Public3 + ":7", "two.test:80", "a.one.test:443", "b.one.test:25"}}
	for i := range maxPorted - len(many.Allow) {
		many.Allow = append(many.Allow, fmt.Sprint(mocknet.Public2, ":", 1000+i))
	}
	check(t, g.SetEgress(many))
	for _, name := range []string{"two.test", "a.one.test", "b.one.test"} {
		g.lookUp("udp", name)
	}
	g.reaches(mocknet.Public3)
	g.misses(mocknet.Public, mocknet.Public2)
	if !greets(g.connect("443"), "a.one.test") || greets(g.connect("443"), "b.one.test") || get(g.connect("80"), "a.one.test") != 403 {
		t.Error("a domain is not open at just its own port")
	}
}

func TestAllTCPLeavesThroughTheOperatorsProxy(t *testing.T) {
	for _, scheme := range []string{"http", "socks5"} {
		listener, err := net.Listen("tcp4", "127.0.0.1:0")
		check(t, err)
		relay := mocknet.StartRelay(listener)
		outbound, err := proxy.NewOutbound(fmt.Sprintf("%s://%s:%s@%s", scheme, mocknet.RelayUser, mocknet.RelayPassword, listener.Addr()), nil)
		check(t, err)
		g := acquire(t, openHost(t, Options{AllowPrivate: []string{mocknet.Private}, Proxies: &proxy.Shared{Outbound: outbound}}), sandbox.Egress{})
		g.reaches(mocknet.Public2, mocknet.Private)
		g.misses(mocknet.Metadata, mocknet.Private2, mocknet.Host)
		g.lookUp("udp", "one.test")
		if line, err := bufio.NewReader(g.connect("25")).ReadString('\n'); line != "220 ready\r\n" {
			t.Errorf("%s: a server that speaks first said %q: %v", scheme, line, err)
		}
		if got, want := relay.Asked(), []string{mocknet.Public2 + ":7", "one.test:25"}; !slices.Equal(got, want) {
			t.Errorf("%s: the proxy was asked for %v, want %v", scheme, got, want)
		}
		check(t, listener.Close())
		if g.try("tcp", mocknet.Public2, patience) == nil {
			t.Errorf("%s: with the proxy down, a connection left directly", scheme)
		}
	}
}

func TestAFloodOfTheProxySparesNeighboursAndLeavesNothing(t *testing.T) {
	host, egress := openHost(t, Options{}), sandbox.Egress{NoInternet: true, Allow: []string{"one.test"}}
	neighbour := acquire(t, host, egress)
	neighbour.reaches(neighbour.lookUp("udp", "one.test"))
	before := runtime.NumGoroutine()
	g := acquire(t, host, egress)
	g.lookUp("udp", "one.test")
	const attempts, limit = 1500, 1024
	var conns []net.Conn
	for range attempts {
		if conn, err := g.dial("tcp", mocknet.Public+":80", patience); err == nil {
			conns = append(conns, conn)
		}
	}
	neighbour.reaches(mocknet.Public)
	served := 0
	for _, conn := range conns {
		_ = conn.SetDeadline(time.Now().Add(patience))
		if get(conn, "one.test") == 200 {
			served++
		}
	}
	if served != limit {
		t.Errorf("%d of %d connections were served at once, want %d", served, attempts, limit)
	}
	check(t, g.Close())
	// The margin is for the mock hosts, which live in this process too.
	eventually(t, "the closed link has no goroutine", func() bool { return runtime.NumGoroutine() <= before+2 })
}

// sum adds up the lines of the record by all but their time.
func sum(total map[string]*sandbox.Connection, lines []sandbox.Connection) {
	for _, line := range lines {
		key := strings.TrimSpace(fmt.Sprint(line.Protocol, " ", line.Name, " ", line.Address, ":", line.Port, map[bool]string{true: " refused"}[line.Refused]))
		if total[key] == nil {
			total[key] = &sandbox.Connection{}
		}
		total[key].Add(line)
	}
}

func TestEveryAttemptIsRecordedOnce(t *testing.T) {
	dir, total := t.TempDir(), map[string]*sandbox.Connection{}
	egress := sandbox.Egress{NoInternet: true, Allow: []string{mocknet.Public2, "one.test"}}
	old, err := Open(t.Context(), Options{Dir: dir})
	check(t, err)
	link, err := old.Acquire(t.Context(), egress)
	check(t, err)
	link.SetOwner("s1", "team")
	g, began := guest{link, t}, time.Now()
	g.reaches(mocknet.Public2, g.lookUp("udp", "one.test"))
	g.misses(mocknet.Public3)
	g.lookUp("udp", "three.test")
	time.Sleep(silence)
	first := old.TakeConnections()
	if i := slices.IndexFunc(first, func(c sandbox.Connection) bool {
		return c.Time.Before(began.Add(-2*time.Second)) || c.Time.After(time.Now())
	}); i >= 0 {
		t.Errorf("the time is wrong in %+v", first[i])
	}
	sum(total, first)
	check(t, old.Close())

	// A slow reading dates a flow too early, and one that seems older than the last reading counts as recorded.
	time.Sleep(time.Second)
	g.reaches(mocknet.Public2) // No server is running.
	host := openHost(t, Options{Dir: dir})
	g.Link, err = host.Adopt(link.Name(), egress)
	check(t, err)
	g.SetOwner("s1", "team")
	check(t, g.Close())
	sum(total, host.TakeConnections())

	const datagram = 20 + 8 + 4
	for key, want := range map[string]sandbox.Connection{
		"tcp  203.0.113.20:7":          {Count: 2, Sent: -1},
		"udp  203.0.113.20:7":          {Count: 2, Sent: 2 * datagram, Received: 2 * datagram},
		"tcp one.test 203.0.113.10:7":  {Count: 1, Sent: 4, Received: 4},
		"udp one.test 203.0.113.10:7":  {Count: 1, Sent: datagram, Received: datagram},
		"tcp  198.51.100.30:7 refused": {Count: 1},
		"udp  198.51.100.30:7 refused": {Count: 1},
		"dns three.test :0 refused":    {Count: 1},
	} {
		got := total[key]
		if got == nil || got.Count != want.Count || want.Sent >= 0 && (got.Sent != want.Sent || got.Received != want.Received) {
			t.Errorf("%s: recorded %+v, want %+v", key, got, want)
		}
		delete(total, key)
	}
	if len(total) > 0 {
		t.Errorf("also recorded: %v", total)
	}
}

func TestAScanCannotHideAnAllowedConnection(t *testing.T) {
	j := newJournal()
	j.sandboxID = "s1"
	const scanned = 5 * lineBurst
	for port := range scanned {
		j.Record(sandbox.Attempt{Time: time.Now(), Protocol: "tcp", Address: mocknet.Private, Port: port, Refused: true})
	}
	allowed := j.Record(sandbox.Attempt{Time: time.Now(), Protocol: "tcp", Address: mocknet.Public, Port: 443})
	lines, counted := j.take(), int64(0)
	for _, line := range lines {
		counted += line.Count
	}
	if allowed.Address != mocknet.Public || len(lines) > 2*lineBurst || counted != scanned+1 {
		t.Errorf("%d lines count %d attempts, and the allowed one is %+v", len(lines), counted, allowed)
	}
}
