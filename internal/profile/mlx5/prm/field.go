// Package prm has the formats of a ConnectX card, which its Programmer's
// Reference Manual defines: WQEs, CQEs, records and firmware commands.
//
// All are big-endian. Each field is declared once, with its name, so the same
// declaration serves the device and the trace.
package prm

import (
	"encoding/binary"

	"gsiw/internal/trace"
	"gsiw/verbs"
)

// Layout is one structure.
type Layout struct {
	trace.Layout
	Size int // in bytes
}

func layout(name string, size int) *Layout {
	return &Layout{trace.Layout{Name: "mlx5 " + name, BigEndian: true}, size}
}

// declare adds a field whose highest bit is so many from the structure's start.
func (l *Layout) declare(name string, bit, width int) {
	if bit+width > 8*l.Size {
		panic(name + " is outside " + l.Name)
	}
	l.Fields = append(l.Fields, trace.Field{Name: name, Bit: bit, Width: width})
}

// Field is a run of bits within one 32-bit word.
type Field struct {
	offset    int
	low, mask uint32
}

// bits declares the bits from high down to low of the word at a byte offset.
func (l *Layout) bits(name string, offset, high, low int) Field {
	l.declare(name, 8*offset+31-high, high-low+1)
	return Field{offset, uint32(low), 1<<(high-low+1) - 1}
}

func (l *Layout) bit(name string, offset, n int) Field { return l.bits(name, offset, n, n) }
func (l *Layout) word(name string, offset int) Field   { return l.bits(name, offset, 31, 0) }

// number declares the 24 bits in which the card names a queue or other object.
func (l *Layout) number(name string, offset int) Field { return l.bits(name, offset, 23, 0) }

// Max returns the largest value that the field holds.
func (f Field) Max() uint32 { return f.mask }

// Of returns the field's value in its word.
func (f Field) Of(word uint32) uint32 { return word >> f.low & f.mask }

// Get returns the field's value in b.
func (f Field) Get(b []byte) uint32 { return f.Of(binary.BigEndian.Uint32(b[f.offset:])) }

// Get8 is Get for a field of at most 8 bits.
func (f Field) Get8(b []byte) uint8 { return uint8(f.Get(b)) }

// IsSet reports whether any bit of the field is set in b.
func (f Field) IsSet(b []byte) bool { return f.Get(b) != 0 }

// Set stores as much of v as fits, and leaves the rest of b alone.
func (f Field) Set(b []byte, v uint32) {
	word := binary.BigEndian.Uint32(b[f.offset:])
	binary.BigEndian.PutUint32(b[f.offset:], word&^(f.mask<<f.low)|v&f.mask<<f.low)
}

// SetBool stores 1 or 0.
func (f Field) SetBool(b []byte, on bool) {
	var v uint32
	if on {
		v = 1
	}
	f.Set(b, v)
}

// Long is a field of 64 bits, at a byte offset.
type Long int

func (l *Layout) long(name string, offset int) Long {
	l.declare(name, 8*offset, 64)
	return Long(offset)
}

// Get returns the field's value in b.
func (f Long) Get(b []byte) uint64 { return binary.BigEndian.Uint64(b[f:]) }

// Set stores v.
func (f Long) Set(b []byte, v uint64) { binary.BigEndian.PutUint64(b[f:], v) }

// GID is a field that holds one, at a byte offset.
type GID int

func (l *Layout) gid(name string, offset int) GID {
	l.declare(name, 8*offset, 8*len(verbs.GID{}))
	return GID(offset)
}

// Get returns the field's value in b.
func (f GID) Get(b []byte) verbs.GID { return verbs.GID(b[f:]) }

// Set stores gid.
func (f GID) Set(b []byte, gid verbs.GID) { copy(b[f:], gid[:]) }

// Rights are the bits of a structure that grant remote access.
type Rights struct{ Read, Write, Atomic Field }

func (r Rights) each() map[verbs.Access]Field {
	return map[verbs.Access]Field{verbs.RemoteRead: r.Read, verbs.RemoteWrite: r.Write, verbs.RemoteAtomic: r.Atomic}
}

// Get returns what b grants.
func (r Rights) Get(b []byte) (granted verbs.Access) {
	for access, f := range r.each() {
		granted |= access * verbs.Access(f.Get(b))
	}
	return granted
}

// Set makes b grant the remote part of granted.
func (r Rights) Set(b []byte, granted verbs.Access) {
	for access, f := range r.each() {
		f.SetBool(b, granted&access != 0)
	}
}
