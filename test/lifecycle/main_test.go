package lifecycle

import (
	"testing"

	"torpor/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
