// Package controltest injects faults from a Go test that runs under gsiwd, as in
//
//	gsiwd run -- go test ./...
package controltest

import (
	"context"
	"slices"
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
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	ids, err := control.Client{}.Inject(ctx, rule)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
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
