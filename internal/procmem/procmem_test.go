package procmem

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"gsiw/verbs"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// pages maps four pages: two writable, one read-only, and one beyond the end of
// its file, which not even /proc/PID/mem can reach. It returns the first three.
func pages(t testing.TB) (b []byte, addr, page uint64) {
	size := os.Getpagesize()
	fd := must(unix.MemfdCreate("pages", unix.MFD_CLOEXEC))
	defer func() { _ = unix.Close(fd) }()
	all := must(unix.Mmap(fd, 0, 4*size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED))
	t.Cleanup(func() { _ = unix.Munmap(all) })
	if err := errors.Join(unix.Ftruncate(fd, int64(3*size)),
		unix.Mprotect(all[2*size:3*size], unix.PROT_READ), unix.Mprotect(all[3*size:], unix.PROT_NONE)); err != nil {
		t.Fatal(err)
	}
	return all[:3*size], uint64(uintptr(unsafe.Pointer(&all[0]))), uint64(size)
}

func openSelf(t testing.TB, byFile bool) *Process {
	p := must(Open(os.Getpid(), os.Getpid()))
	t.Cleanup(p.Close)
	p.byFile.Store(byFile)
	return p
}

func TestAccess(t *testing.T) {
	for _, byFile := range []bool{false, true} {
		t.Run(fmt.Sprint("byFile=", byFile), func(t *testing.T) {
			p := openSelf(t, byFile)
			mem, addr, page := pages(t)

			// More segments than one call takes: empty, adjacent and ordered.
			var segs []verbs.Segment
			var want []byte
			for i := range 3 * iovMax {
				data := bytes.Repeat([]byte{byte(i)}, i%3)
				segs = append(segs, verbs.Segment{Addr: addr + uint64(len(want)), Data: data, Ordered: i%5 == 0})
				want = append(want, data...)
			}
			if n, err := p.Write(segs); n != len(segs) || err != nil || !bytes.HasPrefix(mem, want) {
				t.Errorf("wrote %d of %d segments: %v", n, len(segs), err)
			}
			got := make([]byte, len(want))
			if _, err := p.Read([]verbs.Segment{{Addr: addr, Data: got}}); err != nil || !bytes.Equal(got, want) {
				t.Errorf("read something else back: %v", err)
			}

			for _, bad := range []uint64{addr + 3*page - 1, 0, math.MaxUint64} {
				segs = []verbs.Segment{{Addr: addr, Data: got}, {Addr: bad, Data: got}, {Addr: addr, Data: got}}
				if n, err := p.Read(segs); n > 1 || !errors.Is(err, unix.EFAULT) {
					t.Errorf("with %#x second, read %d segments: %v", bad, n, err)
				}
			}
			if _, err := p.Write([]verbs.Segment{{Addr: addr + 2*page, Data: got}}); !errors.Is(err, unix.EFAULT) {
				t.Errorf("write to a read-only page: %v", err)
			}

			if n := testing.AllocsPerRun(100, func() { _, _ = p.Write(segs[:1]) }); n != 0 {
				t.Errorf("%v allocations for each write", n)
			}
			p.Close()
			if _, err := p.Read(segs); !errors.Is(err, unix.ESRCH) {
				t.Errorf("read after Close: %v", err)
			}
		})
	}
}

func TestSmallCopiesOfPinnedMemory(t *testing.T) {
	p := openSelf(t, false).Pinned()
	mem, addr, page := pages(t)
	want, got := []byte("across two pages"), make([]byte, 16)
	if _, err := p.Write([]verbs.Segment{{Addr: addr + page - 8, Data: want}}); err != nil || !bytes.HasPrefix(mem[page-8:], want) {
		t.Errorf("wrote %q: %v", mem[page-8:][:16], err)
	}
	if _, err := p.Read([]verbs.Segment{{Addr: addr + page - 8, Data: got}}); err != nil || !bytes.Equal(got, want) {
		t.Errorf("read %q: %v", got, err)
	}
	for _, bad := range []uint64{addr + 3*page - 8, 0, math.MaxUint64} {
		if n, err := p.Read([]verbs.Segment{{Addr: bad, Data: got}}); n != 0 || !errors.Is(err, unix.EFAULT) {
			t.Errorf("at %#x, read %d segments: %v", bad, n, err)
		}
	}
}

func TestMerging(t *testing.T) {
	b := make([]byte, 8)
	var v vectors
	v.fill(cursor{segs: []verbs.Segment{
		{Addr: 0, Data: b}, {Addr: 8, Data: b}, {Addr: 16, Data: b, Ordered: true}, {Addr: 32, Data: b},
	}}, iovMax)
	want := "[{0 16} {16 8} {32 8}]"
	if copiesInOrder {
		want = "[{0 24} {32 8}]"
	}
	if got := fmt.Sprint(v.remote[:v.nRemote]); got != want || v.nLocal != 4 {
		t.Errorf("%d local ranges, and the remote ones %s; want 4, and %s", v.nLocal, got, want)
	}
}

func TestCheckRange(t *testing.T) {
	p := openSelf(t, false)
	_, addr, page := pages(t)
	for _, c := range []struct {
		addr, length uint64
		write, ok    bool
	}{
		{addr, 3 * page, false, true},
		{addr + 1, 2*page - 1, true, true},
		{addr + 1, 2 * page, true, false},
		{addr, 3*page + 1, false, false},
		{0, 1, false, false},
		{0, 0, true, true},
	} {
		if err := p.CheckRange(c.addr, c.length, c.write); (err == nil) != c.ok {
			t.Errorf("%+v: %v", c, err)
		}
		end := c.addr + c.length
		if reached := must(scanMaps(io.NewSectionReader(p.maps, 0, math.MaxInt64), c.addr, end, c.write, func(uint64, uint64) {})); (reached >= end) != c.ok {
			t.Errorf("%+v: the scan reached %#x", c, reached)
		}
	}
	if err := p.CheckRange(addr, math.MaxUint64, false); !errors.Is(err, unix.EFAULT) {
		t.Errorf("a range that wraps: %v", err)
	}
}
