package machine

import (
	"errors"
	"testing"

	"torpor/internal/sandbox"
)

func TestOnlyARefusalThatNamesAnObjectIsShownToTheTenant(t *testing.T) {
	const prefix = `gVisor: checkpoint failed: checkpointing container "i1": `
	const refusal = `cannot save the deleted file "tmp/x", which is open: input/output error`
	err := nameUnsavable(errors.New(prefix + refusal))
	if sandbox.KindOf(err) != sandbox.Conflict || err.Error() != refusal+"; close it, or use --files-only" {
		t.Errorf("the refusal became %v", err)
	}
	if err := nameUnsavable(errors.New(prefix + "write /host/path: input/output error")); sandbox.KindOf(err) != sandbox.Internal {
		t.Errorf("a fault of the host's became %v", err)
	}
}
