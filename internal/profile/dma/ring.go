// Package dma reaches the rings and records that a provider keeps in its
// program's private memory. Every access is a system call that can fail, so a
// [Reader] reads ahead and a [Writer] gathers entries. [Field] picks them apart.
//
// Indices run free, and are reduced to a slot only here. One that wraps at 16
// or 32 bits therefore suits only a ring whose length is a power of two.
package dma

import (
	"encoding/binary"
	"fmt"
	"syscall"

	"gsiw/verbs"
)

// Space is a program's memory.
type Space interface {
	verbs.Memory
	CheckRange(addr, length uint64, write bool) error
}

// Ring is an array of entries in a program's memory.
type Ring struct {
	Name      string // for messages, such as "the send queue"
	Mem       Space
	Addr      uint64
	Len, Size uint32 // how many entries, and the bytes in each
}

// Check refuses a ring that the kernel could not have pinned.
func (r *Ring) Check() error {
	if r.Len == 0 {
		return nil
	}
	return check(r.Name, r.Mem, r.Addr, uint64(r.Len)*uint64(r.Size))
}

func check(name string, mem Space, addr, length uint64) error {
	if mem.CheckRange(addr, length, true) != nil {
		return verbs.Errorf(syscall.EFAULT, "%s, %d bytes at %#x, is not in writable memory", name, length, addr)
	}
	return nil
}

// Slot returns the address of entry i, in a ring that is not empty.
func (r *Ring) Slot(i uint32) uint64 { return r.Addr + uint64(i%r.Len)*uint64(r.Size) }

// Append adds the segments that pair b with the entries from i onward, wrapping
// at the end. b must be no longer than the ring.
func (r *Ring) Append(segs []verbs.Segment, i uint32, b []byte) []verbs.Segment {
	n := min(len(b), int(r.Len-i%r.Len)*int(r.Size))
	segs = append(segs, verbs.Segment{Addr: r.Slot(i), Data: b[:n]})
	if n < len(b) {
		segs = append(segs, verbs.Segment{Addr: r.Addr, Data: b[n:]})
	}
	return segs
}

// Read fills b from entry i onward.
func (r *Ring) Read(i uint32, b []byte) error { return r.transfer("read", r.Mem.Read, i, b) }

// Write stores b from entry i onward.
func (r *Ring) Write(i uint32, b []byte) error { return r.transfer("write", r.Mem.Write, i, b) }

func (r *Ring) transfer(verb string, call func([]verbs.Segment) (int, error), i uint32, b []byte) error {
	if len(b) == 0 {
		return nil
	}
	if err := r.holds(uint64(len(b))); err != nil {
		return err
	}
	if _, err := call(r.Append(make([]verbs.Segment, 0, 2), i, b)); err != nil {
		return fmt.Errorf("cannot %s %s: %w", verb, r.Name, err)
	}
	return nil
}

func (r *Ring) holds(length uint64) error {
	if room := uint64(r.Len) * uint64(r.Size); length > room {
		return fmt.Errorf("%s has %d bytes, and %d were asked of it", r.Name, room, length)
	}
	return nil
}

// readAhead bounds the bytes that a Reader takes beyond those asked for.
const readAhead = 4096

// Reader reads a ring that the program fills, many entries at a time.
type Reader struct {
	Ring
	first uint32 // the entry that held starts with
	held  []byte
}

// Entries returns n entries from i onward, which are valid until the next call.
// If it has to read, it takes up to ahead entries in all, and answers later calls
// from that copy. So ahead must count only entries that the program has finished.
func (r *Reader) Entries(i, n, ahead uint32) ([]byte, error) {
	size := uint64(r.Size)
	start, length := uint64(i-r.first)*size, uint64(n)*size
	if start+length <= uint64(len(r.held)) {
		return r.held[start:][:length], nil
	}
	if err := r.holds(length); err != nil || length == 0 {
		return nil, err
	}
	total := max(length, uint64(min(ahead, r.Len, readAhead/r.Size))*size)
	r.first, r.held = i, append(r.held[:0], make([]byte, total)...)
	if err := r.Read(i, r.held); err != nil {
		r.Forget()
		return nil, err
	}
	return r.held[:length], nil
}

// Forget drops what was read ahead: when the indices start again, or when an
// entry's valid bit shows that it was read too soon.
func (r *Reader) Forget() { r.held = r.held[:0] }

// Record is a word in which a provider keeps an index, aligned to its size.
type Record struct {
	Name string // for messages
	Mem  Space
	Addr uint64
}

const wordSize = 8

// Check refuses a record of size bytes that is misaligned or not writable.
func (r *Record) Check(size uint64) error {
	if r.Addr%size != 0 {
		return verbs.Errorf(syscall.EINVAL, "%s, at %#x, is not aligned to %d bytes", r.Name, r.Addr, size)
	}
	return check(r.Name, r.Mem, r.Addr, size)
}

// Load64 reads a record of 8 bytes.
func (r *Record) Load64() (uint64, error) {
	var b [wordSize]byte
	if _, err := r.Mem.Read([]verbs.Segment{{Addr: r.Addr &^ (wordSize - 1), Data: b[:]}}); err != nil {
		return 0, fmt.Errorf("cannot read %s: %w", r.Name, err)
	}
	return binary.LittleEndian.Uint64(b[:]), nil
}

// Load32 reads a record of 4 bytes. It takes the whole word around it, since the
// kernel may copy anything shorter a byte at a time, and so tear it.
func (r *Record) Load32() (uint32, error) {
	word, err := r.Load64()
	return uint32(word >> (r.Addr % wordSize * 8)), err
}

// Store32 writes a record of 4 bytes.
func (r *Record) Store32(v uint32) error {
	b := binary.LittleEndian.AppendUint32(nil, v)
	if _, err := r.Mem.Write([]verbs.Segment{{Addr: r.Addr, Data: b}}); err != nil {
		return fmt.Errorf("cannot write %s: %w", r.Name, err)
	}
	return nil
}
