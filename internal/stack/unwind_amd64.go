package stack

import (
	"bytes"

	"github.com/go-delve/delve/pkg/dwarf/frame"
	"github.com/go-delve/delve/pkg/dwarf/regnum"
	"golang.org/x/arch/x86/x86asm"
	"golang.org/x/sys/unix"
)

// maxInstructions bounds the unwind program of one function, which can make Delve
// allocate the square of its length.
const maxInstructions = 4096

func tracedRegisters(tid int) (registers, error) {
	var r unix.PtraceRegs
	err := unix.PtraceGetRegs(tid, &r)
	return registers{pc: r.Rip, sp: r.Rsp, fp: r.Rbp}, err
}

// A rule is one row of an unwind table (DWARF 5, 6.4.1). It gives the CFA, which is
// the caller's sp, and where the caller's other registers lie relative to that.
type rule struct {
	valid     bool
	fromFP    bool   // else the CFA is counted from sp
	cfa       int64  // the distance
	locals    uint64 // with fromFP, how far sp lies below fp
	fixed     bool   // locals is known
	pcAt      int64
	savedFPAt int64 // 0 if fp still holds the caller's
}

// caller returns the registers of the function that called the one at r, or zeros.
func (u *Unwinder) caller(s *Snapshot, r registers) registers {
	m, addr := u.find(s.tid, r.pc)
	if m == nil {
		// The vDSO and generated code are not files, and keep frame pointers.
		return registers{pc: s.word(r.fp + 8), sp: r.fp + 16, fp: s.word(r.fp)}
	}
	rule, _ := remember(m, &m.rules, addr, func() rule { return m.rule(s.tid, r.pc-addr, addr) })
	if !rule.valid || rule.fromFP && r.fp == 0 && !rule.fixed {
		return registers{}
	}
	base := r.sp
	if rule.fromFP {
		// /proc does not show fp. Until a frame has saved it, it is worked out.
		if base = r.fp; base == 0 {
			base = r.sp + rule.locals
		}
	}
	r.sp = base + uint64(rule.cfa)
	r.pc = s.word(r.sp + uint64(rule.pcAt))
	if rule.savedFPAt != 0 {
		r.fp = s.word(r.sp + uint64(rule.savedFPAt))
	}
	return r
}

// rule looks an address up in the module's table. The thread has the module at bias.
func (m *module) rule(tid int, bias, addr uint64) rule {
	fde, err := m.tables.FDEForPC(addr)
	if err != nil || len(fde.Instructions)+len(fde.CIE.InitialInstructions) > maxInstructions {
		return rule{}
	}
	row, err := fde.EstablishFrame(addr)
	if err != nil {
		return rule{}
	}
	pc := row.Regs[row.RetAddrReg]
	r := rule{fromFP: row.CFA.Reg == regnum.AMD64_Rbp, cfa: row.CFA.Offset, pcAt: pc.Offset}
	r.valid = row.CFA.Rule == frame.RuleCFA && (r.fromFP || row.CFA.Reg == regnum.AMD64_Rsp) && pc.Rule == frame.RuleOffset
	if fp := row.Regs[regnum.AMD64_Rbp]; fp.Rule == frame.RuleOffset {
		r.savedFPAt = fp.Offset
	}
	if r.fromFP {
		code := make([]byte, min(addr-fde.Begin(), pageSize))
		r.locals, r.fixed = localsSize(code[:peek(tid, bias+fde.Begin(), code)])
	}
	return r
}

// localsSize reads a function's code up to a call, to find how far it has moved sp since it
// set fp. That is not fixed if it uses alloca, or aligns its stack.
func localsSize(code []byte) (size uint64, fixed bool) {
	_, code, found := bytes.Cut(code, []byte{0x48, 0x89, 0xe5}) // mov %rsp,%rbp
	for prologue := true; ; {
		inst, err := x86asm.Decode(code, 64)
		if err != nil {
			return size, found
		}
		_, jumps := inst.Args[0].(x86asm.Rel)
		n, constant := inst.Args[1].(x86asm.Imm)
		switch onSP := inst.Args[0] == x86asm.RSP; {
		case onSP && (inst.Op == x86asm.AND || inst.Op == x86asm.SUB && !constant):
			return 0, false
		case !prologue, jumps, inst.Op == x86asm.CALL:
			prologue = false
		case inst.Op == x86asm.PUSH:
			size += 8
		case inst.Op == x86asm.SUB && onSP:
			size += uint64(n)
		case inst.Op == x86asm.ADD && onSP: // -128 is a byte, and 128 is not
			size -= uint64(n)
		}
		code = code[inst.Len:]
	}
}
