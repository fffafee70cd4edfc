//go:build soak

package tests

import "testing"

// Each program is caught under ten seeds, and its twin is clean under a hundred.
func TestSeedsOfCheck(t *testing.T) {
	forEachProvider(t, func(t *testing.T, p provider) { tryMisuses(t, p, scaled(t, 10), scaled(t, 100)) })
}
