package stack

import "golang.org/x/sys/unix"

// rule is not needed: arm64's ABI chains each frame's record of fp and lr (AAPCS64, 6.4.6).
type rule struct{}

// addressBits leaves out the signature of a return address.
const addressBits = 1<<48 - 1

func tracedRegisters(tid int) (registers, error) {
	var r unix.PtraceRegsArm64
	err := unix.PtraceGetRegSetArm64(tid, unix.NT_PRSTATUS, &r)
	return registers{pc: r.Pc, sp: r.Sp, fp: r.Regs[29]}, err
}

// caller returns the registers of the next function in that chain, or zeros.
func (u *Unwinder) caller(s *Snapshot, r registers) registers {
	// /proc does not show fp, so the first record is told by its looks.
	for at := r.sp; r.fp == 0 && at-s.sp < uint64(len(s.top)); at += 8 {
		if next := s.word(at); next > at && s.word(next) > next {
			if m, _ := u.find(s.tid, s.word(at+8)&addressBits); m != nil {
				r.fp = at
			}
		}
	}
	return registers{pc: s.word(r.fp+8) & addressBits, sp: r.fp + 16, fp: s.word(r.fp)}
}
