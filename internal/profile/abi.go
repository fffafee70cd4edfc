package profile

import (
	"fmt"
	"unsafe"

	"gsiw/verbs"
)

// ABI structures are Go structs of integers and arrays, with their padding
// written out. On the architectures that gsiwd supports, which are all
// little-endian, they then have the layout of their C twins. The functions
// here must not be used on a type that holds a pointer.

// Sizeof returns the size of an ABI structure.
func Sizeof[T any]() int {
	var v T
	return int(unsafe.Sizeof(v))
}

// Bytes returns the memory of *v, without copying it.
func Bytes[T any](v *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(v)), unsafe.Sizeof(*v))
}

// Load copies a T from the start of b. If b is short, the rest is zero.
func Load[T any](b []byte) (v T) {
	copy(Bytes(&v), b)
	return v
}

// Store copies v to the start of b, or as much of it as fits.
func Store[T any](b []byte, v T) { copy(b, Bytes(&v)) }

// Shared returns the T at an aligned offset of memory that the program maps.
// It is meant for atomic.Uint32, atomic.Uint64 and structures of them.
func Shared[T any](b []byte, offset int) *T {
	return (*T)(unsafe.Pointer(&b[offset:][:Sizeof[T]()][0]))
}

// AppendSGEs copies n entries of struct ibv_sge from the room for them in a WQE.
func AppendSGEs(sges []verbs.SGE, room []byte, n uint32) ([]verbs.SGE, error) {
	size := Sizeof[verbs.SGE]()
	if int(n) > len(room)/size {
		return sges, fmt.Errorf("a request has %d SGEs, and room for %d", n, len(room)/size)
	}
	for i := range int(n) {
		sges = append(sges, Load[verbs.SGE](room[i*size:]))
	}
	return sges, nil
}
