package spool

import (
	"bytes"
	"errors"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

type disk struct{ bytes.Buffer }

func (*disk) Close() error { return nil }

func TestWriteLeavesTheDiskToOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var d disk
		var flushes []func()
		f := New("trace", &d)
		f.Later = func(flush func()) { flushes = append(flushes, flush) }
		for range 3 {
			_, _ = f.Write(make([]byte, full))
		}
		if len(flushes) != 1 || d.Len() != 0 {
			t.Fatalf("%d flushes were asked for, and %d bytes written", len(flushes), d.Len())
		}
		flushes[0]()
		_, _ = f.Write([]byte{1})
		time.Sleep(flushDelay)
		if synctest.Wait(); d.Len() != 3*full+1 {
			t.Errorf("the file has %d bytes", d.Len())
		}
	})
}

func TestFullDiskIsReportedOnce(t *testing.T) {
	f, err := Create("trace", "/dev/full")
	if err != nil {
		t.Fatal(err)
	}
	var failures []error
	f.Failed = func(err error) { failures = append(failures, err) }
	for range 3 {
		_, _ = f.Write(make([]byte, full))
	}
	if err := f.Close(); len(failures) != 1 || !errors.Is(failures[0], syscall.ENOSPC) || !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("reported %v, and then %v", failures, err)
	}
}
