//go:build full

package tests

import (
	"testing"

	"gsiw/tests/internal/harness"
)

// On the network, only the last of the repeated REQs shows that nobody is there.
func TestFullCMNoRoCEPeer(t *testing.T) {
	t.Parallel()
	harness.New(t).Run("--device rxe,listen=127.0.0.2", harness.C(t, "cm"), "call", "127.0.0.2").OK().Contains("UNREACHABLE -110")
}
