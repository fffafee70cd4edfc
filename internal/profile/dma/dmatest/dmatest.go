// Package dmatest stands in for a program's memory in the tests of profiles.
package dmatest

import (
	"syscall"

	"gsiw/verbs"
)

const (
	base     = 0x10000
	pageSize = 4096
)

// Process is a profile.Process that has only what Alloc gave it.
type Process struct {
	Reads, Writes int // calls so far
	// Wrote, if not nil, is called after each segment is stored.
	Wrote func(verbs.Segment)

	memory []byte
}

// Alloc returns the address of size bytes of fresh pages. Slices from At do not
// outlive it.
func (p *Process) Alloc(size int) uint64 {
	addr := base + uint64(len(p.memory))
	p.memory = append(p.memory, make([]byte, (size+pageSize-1)&^(pageSize-1))...)
	return addr
}

// At returns n bytes of the memory itself.
func (p *Process) At(addr uint64, n int) []byte { return p.memory[addr-base:][:n] }

// PID implements profile.Process.
func (p *Process) PID() int { return 1 }

// Name implements profile.Process.
func (p *Process) Name() string { return "test" }

// CheckRange implements profile.Process.
func (p *Process) CheckRange(addr, length uint64, _ bool) error {
	if size := uint64(len(p.memory)); addr < base || addr-base > size || length > size-(addr-base) {
		return syscall.EFAULT
	}
	return nil
}

// Read implements verbs.Memory.
func (p *Process) Read(segs []verbs.Segment) (int, error) {
	p.Reads++
	return p.each(segs, func(s verbs.Segment, theirs []byte) { copy(s.Data, theirs) })
}

// Write implements verbs.Memory.
func (p *Process) Write(segs []verbs.Segment) (int, error) {
	p.Writes++
	return p.each(segs, func(s verbs.Segment, theirs []byte) {
		copy(theirs, s.Data)
		if p.Wrote != nil {
			p.Wrote(s)
		}
	})
}

func (p *Process) each(segs []verbs.Segment, do func(verbs.Segment, []byte)) (int, error) {
	for i, s := range segs {
		if len(s.Data) == 0 {
			continue
		}
		if err := p.CheckRange(s.Addr, uint64(len(s.Data)), true); err != nil {
			return i, err
		}
		do(s, p.At(s.Addr, len(s.Data)))
	}
	return len(segs), nil
}
