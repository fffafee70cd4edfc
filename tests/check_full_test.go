//go:build full

package tests

import "testing"

func TestFullMisuse(t *testing.T) { tryMisusesOn(t, "hns", "siw", "mlx5", "irdma") }
