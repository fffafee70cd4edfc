package nic

import (
	"testing"
	"time"
)

func TestLoopIsWokenOnlyForAnEarlierDeadline(t *testing.T) {
	f, err := New(Options{Virtual: true})
	if err != nil {
		t.Fatal(err)
	}
	l := &loop{f: f, wakeFD: -1, sleepEnd: never}
	if l.review(); l.sleepEnd != never {
		t.Error("the loop was woken with nothing to do")
	}
	f.after(time.Hour, func() {})
	if l.review(); l.sleepEnd != 0 {
		t.Error("the loop would sleep through a timer")
	}
}
