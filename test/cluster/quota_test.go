package cluster

import (
	"testing"

	"torpor/test/harness"
)

func storageQuotaEverywhere(t *testing.T, f *fleet) {
	secret := newKey(t, f.client, "storage").String("secret")
	f.CLI(t, "quota", "set", "storage", "--storage", "55MiB")
	// The team's sandboxes never run on this worker, so it has none of their files.
	team := f.workerOfPool(t, "private").direct().As(secret)
	harness.Until(t, "the key works", func() bool { return team.Try("ls").Code == 0 })
	id := team.Create(t, small()...)
	team.Exec(t, id, "head -c 20000000 /dev/urandom >/tmp/big")
	snapshot := team.CLI(t, "snapshot", "create", id, "--files-only")
	harness.Until(t, "the sandbox and its snapshot count", func() bool {
		return team.List(t, "quota", "ls")[0].Number("use.storageBytes") > 40e6
	})
	team.Fails(t, "its storage quota is", "create", "--snapshot", snapshot)
	team.CLI(t, "snapshot", "rm", snapshot)
}
