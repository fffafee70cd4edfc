package intercept

import (
	"errors"
	"os"
	"path"
	"testing"
)

// FuzzResolve checks that no path makes us open, for a program, a file outside
// the overlay and /sys.
func FuzzResolve(f *testing.F) {
	root := f.TempDir()
	err := errors.Join(
		os.MkdirAll(root+"/sys/class/infiniband", 0o755),
		os.MkdirAll(root+"/sys/devices/virtual/infiniband/d", 0o755),
		os.Symlink("../../devices/virtual/infiniband/d", root+"/sys/class/infiniband/d"),
		os.Symlink("loop", root+"/sys/class/infiniband/loop"))
	if err != nil {
		f.Fatal(err)
	}
	for _, seed := range []string{"d/", "d/../..", "loop/x", "../../../etc/passwd", "d/../../../../../../dev/null"} {
		f.Add(seed, true)
	}
	f.Fuzz(func(t *testing.T, name string, last bool) {
		e, err := overlay{root: root}.resolve("/sys/class/infiniband/"+name, walk{follow: last})
		if !e.hidden {
			t.Fatal("left to the host, which may have devices of its own")
		}
		if real := path.Clean(e.real); err == nil && !within(real, root) && !within(real, "/sys") && real != "/dev" && real != "/" {
			t.Errorf("led to %s", e.real)
		}
	})
}
