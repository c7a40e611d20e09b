package teams

import (
	"net/http"
	"testing"

	"torpor/test/harness"
)

func TestSnapshotIDsOfE2BWorkEverywhere(t *testing.T) {
	t.Parallel()
	member := join(t, harness.Shared(t), "mixed", "member")
	stranger := join(t, harness.Shared(t), "apart", "member")
	id := member.Create(t)
	for _, body := range []string{`{}`, `{"name": "named"}`} {
		member.Exec(t, id, "echo before > notes")
		ref := member.HTTP(t, http.MethodPost, "/sandboxes/"+id+"/snapshots", body).Object(t).String("snapshotID")
		member.Exec(t, id, "echo after > notes")

		member.CLI(t, "rollback", id, ref)
		member.WantOutput(t, id, "cat notes", "before")
		for _, flag := range []string{"--snapshot", "--template"} {
			member.WantOutput(t, member.Create(t, flag, ref), "cat notes", "before")
		}
		stranger.Fails(t, "no snapshot", "create", "--snapshot", ref)
		member.Fails(t, "no snapshot", "rollback", id, ref+"-2")
		member.CLI(t, "snapshot", "rm", ref)
		member.Fails(t, "no snapshot", "create", "--snapshot", ref)
	}
}
