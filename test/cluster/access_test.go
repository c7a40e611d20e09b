package cluster

import (
	"fmt"
	"testing"

	"torpor/test/grpctest"
	"torpor/test/terminaltest"
)

// accessEverywhere resizes a sandbox, and reaches it with ssh, a terminal, diff and gRPC, through each worker.
func accessEverywhere(t *testing.T, f *fleet) {
	original := newWork(t, f.client)
	snapshot, w := f.CLI(t, "snapshot", "create", original.id), *original
	defer f.CLI(t, "snapshot", "rm", snapshot)
	w.id = f.Create(t, small("--snapshot", snapshot, "--pool", "batch")...)
	grpctest.Start(t, f.client, w.id)
	port := f.CLI(t, "url", w.id, fmt.Sprint(grpctest.Port))
	shell := terminaltest.Start(t, f.client, w.id)
	for i, through := range f.Workers(t) {
		c, memory := through.direct(), 320+64*i
		c.CLI(t, "update", w.id, "--memory", fmt.Sprint(memory, "M"), "--disk", fmt.Sprint(i+1, "G"))
		grpctest.Dial(t, through.URL, port).WantAllKindsOfCall(func() {})
		c.CLI(t, "hibernate", w.id)
		expect(t, "a diff at "+through.Name, c.CLI(t, "diff", w.id, snapshot), "A  /home/user/http2-servers\nA  /home/user/servers.log")
		terminal := terminaltest.Connect(t, c, shell)
		terminal.Type("once", "n=$((n + 1))\n", "") // Each worker is sent it, and the shell gets it once.
		terminal.Type(fmt.Sprint(i), fmt.Sprintf("echo %d-$n\n", i), fmt.Sprintf("%d-1", i))
		_ = terminal.CloseNow()
		expect(t, "the memory by ssh at "+through.Name, c.CLI(t, "ssh", w.id, `free -m | awk '/Mem/ {print $2}'`), fmt.Sprint(memory))
	}
	w.checkWhole(t, f.client)
}
