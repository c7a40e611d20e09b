//go:build docker

package cluster

import "testing"

func TestContainersMoveWithTheirSandbox(t *testing.T) {
	f := newFleet(t)
	f.deploy(t, deploySpec{Pools: []poolSpec{{Name: "default", Workers: 2}}, Lease: safeLease, Flags: []string{slimByDefault}})
	id := f.Create(t, "--template", "docker")
	f.CLI(t, "cp", "/bin/busybox", id+":busybox")
	// The client holds one connection to a shell in the server, and the test speaks through it.
	f.Exec(t, id, `set -e; mkdir -p image/bin; cp busybox image/bin; ln -s busybox image/bin/sh
		tar -C image -c . | docker import - busybox; docker network create inner
		docker run -d --name server --network inner busybox sh -c 'exec busybox nc -ll -p 7 -e sh'
		docker run -d --name client --network inner busybox sh -c 'mkfifo /in /out; until nc server 7 0<>/in 1<>/out; do sleep 1; done'`)
	const count = `docker exec client sh -c 'echo "echo \$((count += 1))" >/in; head -1 /out'`
	f.WantOutput(t, id, count, "1")
	host := f.ownerOf(t, id)
	f.Drain(t, host)
	f.WantOutput(t, id, count, "2")
	f.wantMoved(t, id, host)
}
