//go:build full

package tests

import "testing"

func TestFullFrameworks(t *testing.T) { testFrameworks(t, false) }
