//go:build interop

package differential

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"gsiw/tests/internal/harness"
	"gsiw/tests/interop/vm"
)

const allSeeds = "1-1000"

var (
	seeds  = flag.String("seeds", allSeeds, "the seeds to run, as `FIRST-LAST`")
	keep   = flag.String("keep", "", "keep the outputs in `DIR`, and use those of Linux that are there")
	record = flag.Bool("record", false, "write Linux's output for the first seeds to testdata")
)

// A reference is the guest, which boots when it is first needed.
type reference struct {
	*harness.Sandbox
	t     *testing.T
	guest *vm.Guest
}

func (r *reference) run(t *testing.T, b batch) string {
	t.Helper()
	if r.guest == nil {
		r.guest = vm.Boot(r.t, r.Sandbox)
	}
	s := r.Sub(t)
	s.Timeout = b.timeout()
	r.guest.Use(s, b.driver)
	// On the guest's one CPU, an idle task lets the kernel finish what each call began.
	argv := append([]string{"chrt", "--idle", "0"}, b.command(t, vm.GuestAddr)...)
	return s.Exec(r.guest.Command(argv...)...).OK().Stdout
}

func (r *reference) output(t *testing.T, b batch) string {
	t.Helper()
	if *keep != "" {
		if kept, err := os.ReadFile(filepath.Join(*keep, "linux-"+b.file())); err == nil {
			return string(kept)
		}
	}
	return save(t, *keep, "linux-"+b.file(), r.run(t, b))
}

// save writes an output to a directory, if there is one, and returns it.
func save(t *testing.T, dir, name, output string) string {
	t.Helper()
	if dir != "" {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(output), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return output
}

func TestLinux(t *testing.T) {
	var b batch
	if _, err := fmt.Sscanf(*seeds, "%d-%d", &b.first, &b.last); err != nil {
		t.Fatalf("-seeds %s: %v", *seeds, err)
	}
	linux := &reference{Sandbox: harness.New(t), t: t}
	for _, b.driver = range drivers {
		for _, b.part = range slices.Sorted(maps.Keys(departures)) {
			t.Run(b.driver+"/"+b.part, func(t *testing.T) {
				if few := recorded(b.driver, b.part); *record {
					save(t, "testdata", few.file(), linux.run(t, few))
					return
				}
				met := b.compare(t, linux.output(t, b), save(t, *keep, "gsiwd-"+b.file(), b.onGsiwd(t)))
				for name, times := range met {
					if times == 0 && *seeds == allSeeds {
						t.Errorf("no seed meets the departure %q", name)
					}
				}
			})
		}
	}
}
