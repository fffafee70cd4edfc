//go:build full

package tests

import "testing"

func TestFullMisuse(t *testing.T) {
	forEachProvider(t, func(t *testing.T, p provider) {
		if inShortRun(p) {
			t.Skip("make test runs it")
		}
		tryMisuses(t, p, 1, 1)
	})
}
