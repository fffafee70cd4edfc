// Package a64 knows the arm64 instructions that set up a system call. Their
// encodings are in the Arm Architecture Reference Manual, section C6.2.
package a64

// Instruction is one word of code.
type Instruction uint32

const (
	// Size is that of every instruction.
	Size = 4
	// SVC is svc #0, which makes a system call.
	SVC Instruction = 0xd4000001
)

func (i Instruction) field(low, bits int) uint64 { return uint64(i) >> low & (1<<bits - 1) }

// ChangesNothing reports whether i is known to leave these registers as they are.
func (i Instruction) ChangesNothing(x *[31]uint64, sp uint64) bool {
	const zeroOrSP = 31
	read := func(low int, special uint64) uint64 {
		if n := i.field(low, 5); n != zeroOrSP {
			return x[n]
		}
		return special
	}
	var value uint64
	switch {
	case i&0x7f800000 == 0x52800000: // movz
		value = i.field(5, 16) << (16 * i.field(21, 2))
	case i&0x7f800000 == 0x12800000: // movn
		value = ^(i.field(5, 16) << (16 * i.field(21, 2)))
	case i&0x7fe0ffe0 == 0x2a0003e0: // mov from a register
		value = read(16, 0)
	case i&0x7f800000 == 0x11000000: // add an immediate
		value = read(5, sp) + i.field(10, 12)<<(12*i.field(22, 1))
	case i&0xfffffc00 == 0x93407c00: // sxtw
		value = uint64(int32(read(5, 0)))
	default:
		return false
	}
	if wide := i.field(31, 1) == 1; !wide {
		value = uint64(uint32(value))
	}
	target := i.field(0, 5)
	return target != zeroOrSP && x[target] == value
}
