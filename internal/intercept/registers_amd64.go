package intercept

import "golang.org/x/sys/unix"

const (
	sysOpen      = unix.SYS_OPEN
	sysEpollWait = unix.SYS_EPOLL_WAIT

	// RestartsEveryCall says that a tracer can restart any interrupted call.
	RestartsEveryCall = true
)

// registers are those of a thread that is stopped on its way to a signal handler.
type registers unix.PtraceRegs

func (r *registers) load(tid int) error { return unix.PtraceGetRegs(tid, (*unix.PtraceRegs)(r)) }

// interrupted fills in the call that the thread is leaving, and returns its errno.
func (r *registers) interrupted(n *notification) unix.Errno {
	const longMode = 0x33 // __USER_CS; a 32-bit program numbers its calls otherwise
	if int64(r.Orig_rax) < 0 || r.Cs != longMode {
		return 0
	}
	n.nr, n.args = int32(r.Orig_rax), [6]uint64{r.Rdi, r.Rsi, r.Rdx, r.R10, r.R8, r.R9}
	return unix.Errno(-r.Rax)
}

// restart changes that errno. Linux acts on it after the stop.
func (r *registers) restart(tid int, how unix.Errno) {
	r.Rax = -uint64(how)
	_ = unix.PtraceSetRegs(tid, (*unix.PtraceRegs)(r)) // fails only if it has been killed
}
