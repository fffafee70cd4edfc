//go:build full

package tests

import (
	"testing"
	"time"

	"gsiw/tests/internal/harness"
)

func TestFullCMChurn(t *testing.T) {
	for _, profile := range cmProfiles {
		t.Run(profile, func(t *testing.T) {
			s := harness.New(t)
			s.Timeout = 10 * time.Minute
			s.Run("--device "+profile, "env", "CM_COUNT=20000", harness.C(t, "cm"), "churn", harness.MainAddr).OK()
		})
	}
}

// On the network, only the last of the repeated REQs shows that nobody is there.
func TestFullCMNoRoCEPeer(t *testing.T) {
	t.Parallel()
	harness.New(t).Run("--device rxe,listen=127.0.0.2", harness.C(t, "cm"), "call", "127.0.0.2").OK().Contains("UNREACHABLE -110")
}
