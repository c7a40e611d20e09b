//go:build docker

package docker

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"torpor/test/harness"
	"torpor/test/mocknet"
)

// measure logs the figures of docs/docker.md for a sandbox.
func measure(t *testing.T, s *harness.Server, id string) {
	t.Helper()
	var wakes []time.Duration
	for range 5 {
		s.CLI(t, "hibernate", id)
		wakes = append(wakes, timed(func() { s.Exec(t, id, "docker ps") }))
	}
	slices.Sort(wakes)
	t.Logf("a wake and docker ps: %v; saved: %s", wakes[len(wakes)/2], s.WaitEvent(t, id, "hibernate").String("detail"))
}

func timed(work func()) time.Duration {
	began := time.Now()
	work()
	return time.Since(began).Round(time.Millisecond)
}

func TestDockerIsUpAtEveryStart(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.Create(t, "--template", "docker")
	var id string
	const driver = "docker info --format {{.Driver}}"
	t.Log("a create:", timed(func() { id = s.Create(t, "--template", "docker") }))
	s.WantOutput(t, id, driver, "overlay2")
	measure(t, s, id)
	t.Log("a reboot:", timed(func() { s.CLI(t, "reboot", id) }))
	s.WantOutput(t, id, driver, "overlay2")
	s.WantOutput(t, s.Create(t, "--template", "docker", "--memory", "1GiB"), driver, "overlay2")
}

func TestEverydayWork(t *testing.T) {
	t.Parallel()
	push(t, "layered", v1.Config{}, busybox(t),
		layerOf(t, "mkdir -p data/replaced dev; touch data/kept data/deleted data/replaced/old; mknod dev/zero c 1 5; cp /bin/busybox cat; setcap cap_net_raw=ep cat"),
		layerOf(t, "mkdir -p data/replaced; touch data/.wh.deleted data/replaced/.wh..wh..opq data/replaced/new"))
	push(t, "large", v1.Config{}, busybox(t), layerOf(t, "truncate -s 500M large"))
	s := harness.Start(t)
	buildMirrored(t, s, "RUN /etc/torpor/boot.d/50-docker && docker pull layered")
	id := s.Create(t, "--template", "mirrored", "--deny", mocknet.Public2, "--processes", "400")
	const files = "find /data -type f | sort | xargs"
	check := func(name, line, want string) {
		t.Run(name, func(t *testing.T) { s.WantOutput(t, id, line, want) })
	}

	check("an image of the template", "docker run --rm --pull never layered sh -c '"+files+"'", "/data/kept /data/replaced/new")
	check("build", `printf 'FROM layered\nRUN rm -r /data/kept /data/replaced && mkdir /data/replaced\nRUN touch /data/built\n' | docker build -qt built - >/dev/null
		docker run --rm built sh -c '`+files+`'`, "/data/built")
	check("save and load", "docker save built >built.tar && docker rmi built >/dev/null && docker builder prune -af >/dev/null && docker load -qi built.tar >/dev/null && "+
		"docker run --rm built sh -c '"+files+"'", "/data/built")
	check("commit", "docker run --name changed layered rm /data/kept && docker commit changed committed >/dev/null && "+
		"docker run --rm committed sh -c '"+files+"'", "/data/replaced/new")
	check("volumes", `docker run --rm -v notes:/notes layered sh -c 'echo kept >/notes/note'
		docker run --rm -v notes:/notes -v "$PWD:/out" layered cp /notes/note /out; cat note`, "kept")
	check("a terminal", "docker run --rm -t layered tty", "/dev/pts/0\r")
	check("outbound", fmt.Sprintf(`docker run --rm layered sh -c 'wget -qO- one.test; wget -qO- "one.test/bytes?n=5000000" | wc -c; ping -c1 -W60 %s | grep -o "1 packets received"
		for host in %s %s %s; do wget -qO- $host 2>&1 | grep -o refused; done'`, mocknet.Public, mocknet.Public2, mocknet.Private, mocknet.Metadata),
		"hello from "+mocknet.Public+"\n5000000\n1 packets received\nrefused\nrefused\nrefused")
	check("networks", `docker network create one >/dev/null; docker network create two >/dev/null
		docker run -d --name web --network one -p 8080:80 --restart always layered sh -c 'echo served >/tmp/index.html; exec httpd -f -h /tmp' >/dev/null
		until curl -sf localhost:8080; do sleep 0.2; done
		docker run --rm --network one layered sh -c 'wget -qO- web; wget -qO- one.test'
		address=$(docker inspect -f '{{.NetworkSettings.Networks.one.IPAddress}}' web)
		docker run --rm --network two layered sh -c "timeout 3 wget -qO- $address || echo apart" 2>/dev/null
		docker exec web cat /tmp/index.html`, "served\nserved\nhello from "+mocknet.Public+"\napart\nserved")
	check("a container's own settings", `docker run --rm --sysctl net.ipv4.ip_forward=0 layered sh -c 'cat /proc/sys/net/ipv4/ip_forward; wget -qO- one.test'
		sudo iptables -t nat -S PREROUTING | tail -1`, "0\nhello from "+mocknet.Public+"\n-A PREROUTING -m addrtype --dst-type LOCAL -j DOCKER")
	check("the limit on processes", `docker run --rm layered sh -c 'for i in $(seq 500); do sleep 99 & done' 2>&1 | grep -o "can't fork"`, "can't fork")
	t.Run("a published port", func(t *testing.T) {
		for _, step := range []string{"pause", "hibernate", "reboot"} {
			s.CLI(t, step, id)
			s.Exec(t, id, "until curl -sf localhost:8080; do sleep 0.2; done")
			request, err := http.NewRequest(http.MethodGet, s.URL, nil)
			must(t, err)
			request.Host = strings.TrimPrefix(s.CLI(t, "url", id, "8080"), "http://")
			if got := harness.Do(t, request); got.Body != "served\n" {
				t.Errorf("after %s it answered %+v", step, got)
			}
			s.WantOutput(t, id, "docker run --rm --network one built sh -c 'wget -qO- web; wget -qO- one.test; "+files+"'",
				"served\nhello from "+mocknet.Public+"\n/data/built")
		}
	})
	t.Run("containers share their image", func(t *testing.T) {
		used := func() int {
			megabytes, err := strconv.Atoi(s.Exec(t, id, "df --output=used -B 1000000 / | tail -1 | xargs"))
			must(t, err)
			return megabytes
		}
		before := used()
		s.Exec(t, id, "docker pull -q large")
		for range 10 {
			s.Exec(t, id, "docker run -d large sleep 9999")
		}
		grown := used() - before
		t.Logf("ten containers of a 500 MiB image take %d MB", grown)
		if grown < 500 || grown >= 1000 {
			t.Error("that should be between 500 and 1000")
		}
	})
}

func TestContainersOutlastTheirMachine(t *testing.T) {
	t.Parallel()
	push(t, "busybox", v1.Config{}, busybox(t))
	options := harness.Options{Flags: []string{"--archive", "file://" + t.TempDir()}}
	first := harness.StartWith(t, options)
	id := first.CLI(t, "create", "--template", "docker")
	// The client holds one connection to a shell in the server, and the test speaks through it.
	first.Exec(t, id, fmt.Sprintf(`set -e; sudo kill "$(sudo cat /run/docker/pid)"; sudo flock /run/docker/lock true
		jq '."insecure-registries" = ["%[1]s"]' /etc/docker/daemon.json >new; sudo cp new /etc/docker/daemon.json; sudo /etc/torpor/boot.d/50-docker
		docker network create inner; docker run -d --name server --network inner %[1]s/library/busybox nc -ll -p 7 -e sh
		docker run -d --name client --network inner %[1]s/library/busybox sh -c 'mkfifo /in /out; until nc server 7 0<>/in 1<>/out; do sleep 1; done'`, registry))
	ask := func(s *harness.Server, id, want string) {
		t.Helper()
		s.WantOutput(t, id, `docker exec client sh -c 'echo "echo \$((count += 1))" >/in; head -1 /out'`, want)
	}
	ask(first, id, "1")
	first.CLI(t, "pause", id)
	ask(first, id, "2")
	snapshot := first.CLI(t, "snapshot", "create", id)
	ask(first, id, "3")
	first.CLI(t, "hibernate", id)
	first.CLI(t, "archive", "sync")
	first.PowerOff(t)
	must(t, os.RemoveAll(first.Data))

	second := harness.StartWith(t, options).As(first.Key)
	ask(second, id, "4")
	ask(second, second.Create(t, "--snapshot", snapshot), "3")
}
