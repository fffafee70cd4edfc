package daemon

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/zap"

	"gsiw/internal/nic"
	"gsiw/internal/spec"
	"gsiw/reset"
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

	d.Fabric.Lock()
	d.devices[0].Reset(reset.Request{Remove: true})
	d.Fabric.Unlock()
	expect("rdma_cm uverbs1")

	if err := d.Close(); err != nil {
		t.Error(err)
	}
	expect("")
}

func TestProblemsAreFoldedAndBounded(t *testing.T) {
	var l problemLog
	p := nic.Problem{Device: "rxe0", PID: 7, QPN: 17, What: "modify_qp: ENODATA", Reason: "GID index 3 is empty"}
	l.add(p)
	p.QPN++
	l.add(p)
	for range 2 * maxProblems {
		p.Reason += "."
		l.add(p)
	}
	const want = "rxe0 pid 7 QP 17: modify_qp: ENODATA: GID index 3 is empty (2 times)"
	if got := l.list[0].String(); got != want || len(l.list) != maxProblems {
		t.Errorf("got %d problems, starting with %q", len(l.list), got)
	}
}
