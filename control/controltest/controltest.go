// Package controltest injects faults from a Go test that runs under gsiwd, as in
//
//	gsiwd run -- go test ./...
//	gsiwd run --nodes 3 -- go test ./...
package controltest

import (
	"context"
	"os/exec"
	"slices"
	"sync"
	"testing"
	"time"

	"gsiw/control"
)

// patience bounds each exchange, so that a stopped daemon fails the test.
const patience = time.Minute

// Inject puts a rule in force until the test ends. The test fails if the rule
// is refused, or if it has not fired by then.
func Inject(t testing.TB, rule string) {
	t.Helper()
	Hold(t, rule)
}

// Hold is Inject for a rule that is to end sooner, such as a partition that the
// test must see heal. release clears it, and returns once its effects have ended.
func Hold(t testing.TB, rule string) (release func()) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	ids, err := control.Client{}.Inject(ctx, rule)
	if err != nil {
		t.Fatal(err)
	}
	release = sync.OnceFunc(func() {
		t.Helper()
		rules := Status(t).Rules
		i := slices.IndexFunc(rules, func(r control.Rule) bool { return slices.Contains(ids, r.ID) })
		if i < 0 {
			return // the test cleared it
		}
		if rules[i].Fired == 0 {
			t.Errorf("fault %q never fired", rule)
		}
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		if _, err := (control.Client{}).Clear(ctx, ids...); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(release)
	return release
}

// On returns a command that runs on a node of the cluster, and is killed when the test ends.
func On(t testing.TB, node, name string, args ...string) *exec.Cmd {
	return exec.CommandContext(t.Context(), "gsiwd", append([]string{"on", node, "--", name}, args...)...)
}

// Status returns the daemon's status, or fails the test.
func Status(t testing.TB) *control.Status {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	status, err := control.Client{}.Status(ctx)
	if err != nil {
		t.Fatal(err)
	}
	return status
}
