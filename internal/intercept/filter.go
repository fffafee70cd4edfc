package intercept

import (
	"encoding/binary"
	"slices"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"gsiw/internal/uapi"
)

// Offsets in struct seccomp_data. Both architectures are little-endian, so an
// argument's offset is that of its low half, which is all of an int.
const (
	offsetNr   = 0
	offsetArch = 4
	offsetArgs = 16
)

// A test compares the low half of one argument with a value.
type test struct {
	arg   uint32
	op    bpf.JumpTest
	value uint32
}

// A condition holds if all the tests of any one of its clauses do.
type condition [][]test

var always = condition{nil}

func equals(arg uint32, value int64) condition {
	return condition{{{arg, bpf.JumpEqual, uint32(value)}}}
}

func lacks(arg uint32, bits uint32) condition {
	return condition{{{arg, bpf.JumpBitsNotSet, bits}}}
}

// inWindow holds if the first argument is a descriptor number that may be ours.
func inWindow() condition {
	var c condition
	for _, w := range windows {
		c = append(c, []test{{0, bpf.JumpGreaterOrEqual, uint32(w.first)}, {0, bpf.JumpLessOrEqual, uint32(w.last)}})
	}
	return c
}

func (c condition) or(d condition) condition { return append(c[:len(c):len(c)], d...) }

func (c condition) and(d condition) condition {
	var both condition
	for _, x := range c {
		for _, y := range d {
			both = append(both, append(x[:len(x):len(x)], y...))
		}
	}
	return both
}

// holds does what the compiled condition would.
func (c condition) holds(args [6]uint64) bool {
	fails := func(t test) bool {
		arg := uint32(args[t.arg])
		return ![...]bool{
			bpf.JumpEqual: arg == t.value, bpf.JumpNotEqual: arg != t.value,
			bpf.JumpGreaterThan: arg > t.value, bpf.JumpLessThan: arg < t.value,
			bpf.JumpGreaterOrEqual: arg >= t.value, bpf.JumpLessOrEqual: arg <= t.value,
			bpf.JumpBitsSet: arg&t.value != 0, bpf.JumpBitsNotSet: arg&t.value == 0,
		}[t.op]
	}
	return slices.ContainsFunc(c, func(clause []test) bool { return !slices.ContainsFunc(clause, fails) })
}

// allTraps is the table for the filter and for the server.
func allTraps(w uapi.Watcher) []trap {
	return slices.Concat(traps(), signalTraps(), userTraps(), changeTraps(w))
}

// compile returns code that traps the call if c holds, and else allows it.
func (c condition) compile() []bpf.Instruction {
	var code []bpf.Instruction
	for _, clause := range c {
		for i, t := range clause {
			rest := 2*(len(clause)-i-1) + 1
			code = append(code,
				bpf.LoadAbsolute{Off: offsetArgs + 8*t.arg, Size: 4},
				bpf.JumpIf{Cond: t.op, Val: t.value, SkipFalse: uint8(rest)})
		}
		code = append(code, bpf.RetConstant{Val: unix.SECCOMP_RET_USER_NOTIF})
	}
	return append(code, bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW})
}

// filter returns the seccomp program for a table of traps. Programs of another
// architecture run untouched, and see no device of ours.
func filter(traps []trap) []bpf.Instruction {
	allow := bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}
	code := []bpf.Instruction{
		bpf.LoadAbsolute{Off: offsetArch, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: auditArch, SkipTrue: 1},
		allow,
		bpf.LoadAbsolute{Off: offsetNr, Size: 4},
	}
	for _, t := range traps {
		body := t.when.compile()
		code = append(code, bpf.JumpIf{Cond: bpf.JumpEqual, Val: uint32(t.nr), SkipFalse: uint8(len(body))})
		code = append(code, body...)
	}
	return append(code, allow)
}

// assemble returns a program as an array of struct sock_filter.
func assemble(program []bpf.Instruction) ([]byte, error) {
	code, err := bpf.Assemble(program)
	if err != nil {
		return nil, err
	}
	return binary.Append(nil, binary.NativeEndian, code)
}
