package arena

import (
	"errors"
	"testing"

	"golang.org/x/sys/unix"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestArena(t *testing.T) {
	a := must(New("test"))
	defer a.Close()
	r := must(a.Alloc(100))
	theirs := must(unix.Mmap(a.FD(), int64(r.Offset), 100, unix.PROT_READ, unix.MAP_SHARED))
	r.Bytes[7] = 1
	if theirs[7] != 1 {
		t.Error("the region is not shared")
	}
	r.Free()
	if theirs[7] != 0 {
		t.Error("the pages outlived Free")
	}
	if must(a.Alloc(100)).Offset == r.Offset {
		t.Error("an offset was used twice")
	}
	if unix.Ftruncate(a.FD(), 0) == nil {
		t.Error("the arena can be shrunk")
	}
	if _, err := a.AllocAt(fixedSpan, 1); !errors.Is(err, unix.ENOMEM) {
		t.Errorf("AllocAt beyond the fixed span: %v", err)
	}
}

func TestArenaLeavesMappingsForTheRuntime(t *testing.T) {
	a := must(New("test"))
	defer a.Close()
	defer spareMappings().Store(spareMappings().Swap(1))
	r := must(a.Alloc(1))
	if _, err := a.Alloc(1); !errors.Is(err, unix.ENOMEM) {
		t.Errorf("Alloc with no mapping to spare: %v", err)
	}
	r.Free()
	must(a.Alloc(1)).Free()
}
