//go:build interop

package sysfs

import (
	"flag"
	"os"
	"testing"

	"gsiw/tests/internal/harness"
	"gsiw/tests/interop/vm"
)

var record = flag.Bool("record", false, "write Linux's output to testdata")

func TestLinux(t *testing.T) {
	s := harness.New(t)
	guest := vm.Boot(t, s)
	for _, driver := range drivers {
		t.Run(driver, func(t *testing.T) {
			s := s.Sub(t)
			guest.Use(s, driver)
			asNobody := []string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"}
			linux := mask(s.Exec(guest.Command(append(asNobody, walk(t, driver)...)...)...).OK().Stdout)
			if !*record {
				compare(t, driver, linux)
			} else if err := os.WriteFile(recording(driver), []byte(linux), 0o644); err != nil {
				t.Fatal(err)
			}
		})
	}
}
