package profile

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
)

// Release is the major version of an rdma-core, or 0 if that is not known.
type Release int

var libibverbs = regexp.MustCompile(`/libibverbs\.so\.1\.\d+\.(\d+)\.\d`)

// ReleaseOf returns the release that a process has loaded, going by the name of
// its libibverbs. It reads /proc, so it must not be called under the engine's lock.
func ReleaseOf(pid int) (r Release) {
	maps, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid)) // without it the release is not known
	if m := libibverbs.FindSubmatch(maps); m != nil {
		n, _ := strconv.Atoi(string(m[1]))
		r = Release(n)
	}
	return r
}

// Bug is a known fault of a provider, for which users would blame the device.
type Bug struct {
	Effect  string
	FixedIn Release // 0 if no release has a fix
}

// Has reports whether the program's provider is known to have a bug.
func (e *Env) Has(b *Bug) bool { return b.FixedIn == 0 || e.Release != 0 && e.Release < b.FixedIn }

// Met names a bug whose trigger the device has seen, if the provider has it.
func (e *Env) Met(b *Bug) {
	if !e.Has(b) || e.met[b] {
		return
	}
	if e.met == nil {
		e.met = map[*Bug]bool{}
	}
	e.met[b] = true
	if b.FixedIn == 0 {
		e.Warn("known bug: " + b.Effect)
	} else {
		e.Warn(fmt.Sprintf("known bug, fixed in rdma-core %d: %s", b.FixedIn, b.Effect))
	}
}
