// Controltest is a Go test as a user would run it, under `gsiwd run --nodes 2`.
package main

import (
	"bufio"
	"fmt"
	"strings"
	"testing"

	"gsiw/control/controltest"
)

func main() {
	all := func(_, _ string) (bool, error) { return true, nil }
	testing.Main(all, []testing.InternalTest{{Name: "TestFailover", F: failover}}, nil, nil)
}

func failover(t *testing.T) {
	expect := func(want string) {
		t.Helper()
		if got := fmt.Sprint(controltest.Status(t).Nodes); got != want {
			t.Errorf("the nodes are %s, want %s", got, want)
		}
	}
	victim := controltest.On(t, "node1", "sh", "-c", "hostname; exec sleep 600")
	out, err := victim.StdoutPipe()
	if err == nil {
		err = victim.Start()
	}
	if name, _ := bufio.NewReader(out).ReadString('\n'); err != nil || name != "node1\n" {
		t.Fatalf("it runs on %q: %v", name, err)
	}

	thaw := controltest.Hold(t, "freeze,node=node1")
	expect("[{node0 running} {node1 frozen}]")
	thaw()
	boot := controltest.Hold(t, "kill,node=node1")
	expect("[{node0 running} {node1 killed}]")
	if err := victim.Wait(); !strings.Contains(fmt.Sprint(err), "137") {
		t.Errorf("its program ended with %v", err)
	}
	boot()
	if err := controltest.On(t, "node1", "true").Run(); err != nil {
		t.Errorf("the node is not back: %v", err)
	}
}
