package dma

import (
	"encoding/binary"

	"gsiw/internal/trace"
)

// Field is a run of at most 64 bits in a little-endian structure, counted from
// the lowest bit of its first byte.
type Field struct{ low, width uint }

// Bits returns the field from bit high down to bit low, as data sheets write it.
func Bits(high, low uint) Field { return Field{low, high - low + 1} }

// Bit returns a field of one bit.
func Bit(n uint) Field { return Field{n, 1} }

// Bytes returns the field that fills n bytes at an offset.
func Bytes(offset, n uint) Field { return Field{8 * offset, 8 * n} }

// At returns the same field in a word that starts at a byte offset.
func (f Field) At(offset uint) Field { return Field{f.low + 8*offset, f.width} }

// Offset returns that of the byte in which the field starts.
func (f Field) Offset() int { return int(f.low / 8) }

// Max returns the largest value that the field holds.
func (f Field) Max() uint64 { return 1<<f.width - 1 }

// Get returns the field's value in b.
func (f Field) Get(b []byte) uint64 {
	b, shift := b[f.low/8:], f.low%8
	if len(b) >= wordSize && shift+f.width <= 64 {
		return binary.LittleEndian.Uint64(b) >> shift & f.Max()
	}
	v := uint64(b[0]) >> shift
	for i := uint(1); 8*i < shift+f.width; i++ {
		v |= uint64(b[i]) << (8*i - shift)
	}
	return v & f.Max()
}

// Get32 is Get for a field of at most 32 bits.
func (f Field) Get32(b []byte) uint32 { return uint32(f.Get(b)) }

// IsSet reports whether any bit of the field is set in b.
func (f Field) IsSet(b []byte) bool { return f.Get(b) != 0 }

// Set stores as much of v as fits, and leaves the rest of b alone.
func (f Field) Set(b []byte, v uint64) {
	b, shift, mask := b[f.low/8:], f.low%8, f.Max()
	v &= mask
	b[0] = b[0]&^byte(mask<<shift) | byte(v<<shift)
	for i := uint(1); 8*i < shift+f.width; i++ {
		b[i] = b[i]&^byte(mask>>(8*i-shift)) | byte(v>>(8*i-shift))
	}
}

// SetBool stores 1 or 0.
func (f Field) SetBool(b []byte, on bool) {
	var v uint64
	if on {
		v = 1
	}
	f.Set(b, v)
}

// Of returns the field's value in one word, such as a doorbell.
func (f Field) Of(word uint64) uint64 { return word >> f.low & f.Max() }

// Word returns a word with v in the field, and zeros elsewhere.
func (f Field) Word(v uint64) uint64 { return v & f.Max() << f.low }

// Named returns the field as a trace describes it.
func (f Field) Named(name string) trace.Field {
	return trace.Field{Name: name, Bit: int(f.low), Width: int(f.width)}
}
