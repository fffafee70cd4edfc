package daemon

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/zap"

	"gsiw/internal/spec"
)

func TestTreeFollowsRegistration(t *testing.T) {
	devices, err := spec.ParseAll([]string{"rxe", "siw"})
	if err != nil {
		t.Fatal(err)
	}
	d, err := New(Options{Devices: devices, Log: zap.NewNop()})
	if err != nil {
		t.Fatal(err)
	}
	expect := func(want string) {
		t.Helper()
		entries, _ := os.ReadDir(filepath.Join(d.Root(), "dev/infiniband"))
		var nodes []string
		for _, e := range entries {
			nodes = append(nodes, e.Name())
		}
		if got := strings.Join(nodes, " "); got != want {
			t.Errorf("the nodes are %q, want %q", got, want)
		}
	}
	expect("rdma_cm uverbs0 uverbs1")

	if _, err := d.Inject("remove,dev=rxe0"); err != nil {
		t.Fatal(err)
	}
	expect("rdma_cm uverbs1")

	if err := d.Close(); err != nil {
		t.Error(err)
	}
	expect("")
}
