package main

import (
	"cmp"
	"runtime/debug"
	"strings"
)

// release is set by the Makefile, which gives the packages the same version.
var release string

func version() string {
	built := "unknown"
	if info, ok := debug.ReadBuildInfo(); ok {
		built = strings.TrimPrefix(info.Main.Version, "v")
	}
	return cmp.Or(release, built)
}
