package dma

import (
	"bytes"
	"errors"
	"syscall"
	"testing"

	"pgregory.net/rapid"

	"gsiw/internal/profile/dma/dmatest"
	"gsiw/verbs"
)

func TestFieldTouchesOnlyItsBits(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		low, width := rapid.UintRange(0, 63).Draw(t, "low"), rapid.UintRange(1, 64).Draw(t, "width")
		b, v := rapid.SliceOfN(rapid.Byte(), 16, 16).Draw(t, "bytes"), rapid.Uint64().Draw(t, "value")
		want := bytes.Clone(b)
		for i := range width {
			at, shift := (low+i)/8, (low+i)%8
			want[at] = want[at]&^(1<<shift) | byte(v>>i&1)<<shift
		}
		f := Bits(low+width-1, low)
		f.Set(b, v)
		if !bytes.Equal(b, want) || f.Get(b) != v&f.Max() {
			t.Fatalf("stored %x and read %#x; want %x and %#x", b, f.Get(b), want, v&f.Max())
		}
	})
}

func TestReaderReadsAheadAcrossTheEnd(t *testing.T) {
	p := &dmatest.Process{}
	r := Reader{Ring: Ring{Mem: p, Addr: p.Alloc(8), Len: 4, Size: 2}}
	copy(p.At(r.Addr, 8), "aabbccdd")
	var got []byte
	for i := range uint32(4) {
		b, err := r.Entries(7+i, 1, 3)
		if err != nil {
			t.Fatal(err)
		}
		got = append(got, b...)
	}
	if string(got) != "ddaabbcc" || p.Reads != 2 {
		t.Errorf("read %q in %d calls; want ddaabbcc in 2", got, p.Reads)
	}
	if _, err := r.Entries(0, 5, 5); err == nil {
		t.Error("read more than the ring holds")
	}
}

func TestWriterValidatesTheFirstEntryLast(t *testing.T) {
	p := &dmatest.Process{}
	w := Writer{Ring: Ring{Mem: p, Addr: p.Alloc(8), Len: 4, Size: 2}, Valid: Bit(15), Next: 3}
	p.Wrote = func(s verbs.Segment) {
		if valid := w.Valid.IsSet(p.At(w.Slot(3), 2)); valid != s.Ordered {
			t.Errorf("the first entry is valid=%v after the segment %+v", valid, s)
		}
	}
	for i := range byte(3) {
		odd := w.OddLap()
		e := w.Stage()
		e[0] = 1 + i
		w.Valid.SetBool(e, !odd)
	}
	if err := w.Flush(); err != nil {
		t.Fatal(err)
	}
	if got, want := p.At(w.Addr, 8), []byte{2, 0, 3, 0, 0, 0, 1, 0x80}; !bytes.Equal(got, want) || p.Writes != 1 {
		t.Errorf("wrote %x in %d calls; want %x in 1", got, p.Writes, want)
	}
}

func TestRecord(t *testing.T) {
	p := &dmatest.Process{}
	page := p.Alloc(8)
	copy(p.At(page, 8), []byte{1, 0, 0, 0, 2, 1, 0, 0})
	r := Record{Mem: p, Addr: page + 4}
	if v, err := r.Load32(); v != 0x102 || err != nil {
		t.Errorf("read %#x, %v; want 0x102", v, err)
	}
	for addr, want := range map[uint64]error{page + 4: nil, page + 2: syscall.EINVAL, 0: syscall.EFAULT} {
		r.Addr = addr
		if err := r.Check(4); !errors.Is(err, want) {
			t.Errorf("a record at %#x: %v; want %v", addr, err, want)
		}
	}
}
