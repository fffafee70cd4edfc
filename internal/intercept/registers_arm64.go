package intercept

import (
	"golang.org/x/sys/unix"

	"gsiw/internal/intercept/a64"
	"gsiw/internal/procmem"
)

const (
	sysOpen      = -1 // there is only openat
	sysEpollWait = unix.SYS_EPOLL_PWAIT

	// RestartsEveryCall says that a tracer can restart any interrupted call.
	RestartsEveryCall = false
)

// registers are those of a thread that is stopped on its way to a signal handler.
//
// On arm64 Linux has by then kept the call's errno to itself, and moved the
// thread back to its svc. After the stop it moves it on again, with EINTR,
// unless the tracer has changed the PC (do_signal in arch/arm64/kernel/signal.c).
type registers struct {
	unix.PtraceRegsArm64
	code [2]a64.Instruction // before the PC, and at it
}

func (r *registers) load(tid int) error {
	if err := unix.PtraceGetRegSetArm64(tid, unix.NT_PRSTATUS, &r.PtraceRegsArm64); err != nil {
		return err
	}
	return procmem.Peek(tid, r.Pc-a64.Size, bytesOf(&r.code))
}

// interrupted fills in the call that the thread is about to make or make again.
func (r *registers) interrupted(n *notification) unix.Errno {
	if r.code[1] != a64.SVC {
		return 0
	}
	n.nr, n.args = int32(r.Regs[8]), [6]uint64(r.Regs[:6])
	return errRestart
}

// restart moves the thread back by one more instruction, if that is harmless.
func (r *registers) restart(tid int, _ unix.Errno) {
	if r.code[0].ChangesNothing(&r.Regs, r.Sp) {
		r.Pc -= a64.Size
		_ = unix.PtraceSetRegSetArm64(tid, unix.NT_PRSTATUS, &r.PtraceRegsArm64) // fails only if it has been killed
	}
}
