// Package differential runs one seeded program on gsiwd and on Linux's rxe and
// siw, and compares what it prints. See docs/interop.md.
package differential

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"gsiw/tests/internal/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

// departures has, for each part of the program, where gsiwd differs on purpose.
var departures = map[string][]departure{}

var drivers = []string{"rxe", "siw"}

// A batch is a range of seeds of one part of the program, on one driver.
type batch struct {
	driver, part string
	first, last  int
}

// recorded is the batch whose output on Linux is in testdata.
func recorded(driver, part string) batch { return batch{driver, part, 1, 8} }

func (b batch) file() string {
	return fmt.Sprintf("%s-%s-%d-%d.txt", b.driver, b.part, b.first, b.last)
}

func (b batch) timeout() time.Duration {
	return 2*time.Minute + time.Duration(b.last-b.first)*2*time.Second
}

func (b batch) command(t *testing.T, address string) []string {
	t.Helper()
	sources, err := filepath.Glob("c/" + b.part + "*.c")
	if err != nil {
		t.Fatal(err)
	}
	program := harness.C(t, "main", append(sources, "-lrdmacm", "-libverbs")...)
	return []string{program, b.part, b.driver, address, strconv.Itoa(b.first), strconv.Itoa(b.last)}
}

// onGsiwd returns the batch's output on a device like the guest's.
func (b batch) onGsiwd(t *testing.T) string {
	t.Helper()
	s := harness.New(t)
	s.Timeout = b.timeout()
	return s.Run("--device "+b.driver+",mtu=1024,without=odp", b.command(t, harness.MainAddr)...).OK().Stdout
}

func TestDeparturesAreDocumented(t *testing.T) {
	for part, name := range map[string]string{"verbs": "docs/interop.md", "cm": "docs/connections.md"} {
		page, err := os.ReadFile("../../" + name)
		if err != nil {
			t.Fatal(err)
		}
		for _, d := range departures[part] {
			if !strings.Contains(string(page), "\n| "+d.name+" |") {
				t.Errorf("%s has no row for the departure %q", name, d.name)
			}
		}
	}
}

func TestRecordedSeeds(t *testing.T) {
	for _, driver := range drivers {
		for part := range departures {
			t.Run(driver+"/"+part, func(t *testing.T) {
				t.Parallel()
				b := recorded(driver, part)
				linux, err := os.ReadFile(filepath.Join("testdata", b.file()))
				if err != nil {
					t.Fatal(err)
				}
				b.compare(t, string(linux), b.onGsiwd(t))
			})
		}
	}
}
