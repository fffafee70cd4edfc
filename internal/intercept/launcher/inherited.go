package launcher

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// LastSignal is the highest signal number.
const LastSignal = 64

// Inherited is the signal state that a process passes on through exec, and a Go
// process would not.
type Inherited struct {
	// Ignored and Blocked have bit N-1 for signal N.
	Ignored, Blocked uint64
}

const inheritedFormat = "%x,%x"

func (i Inherited) String() string {
	return fmt.Sprintf(inheritedFormat, i.Ignored, i.Blocked)
}

// ParseInherited is the converse of String.
func ParseInherited(text string) (i Inherited, err error) {
	_, err = fmt.Sscanf(text, inheritedFormat, &i.Ignored, &i.Blocked)
	return i, err
}

// Ignores reports whether a signal is ignored.
func (i Inherited) Ignores(sig unix.Signal) bool { return i.Ignored&(1<<(sig-1)) != 0 }

// Restore prepares this thread for exec. Go's signal handlers are gone afterwards.
func (i Inherited) Restore() {
	mask := unix.Sigset_t{Val: [16]uint64{i.Blocked}}
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &mask, nil) // fails only for a bad argument
	for sig := unix.Signal(1); sig <= LastSignal; sig++ {
		if i.Ignores(sig) {
			Sigaction(sig, &Ignore)
		} else {
			Sigaction(sig, &Default)
		}
	}
}

// Action is the kernel's struct sigaction.
type Action struct {
	Handler uintptr
	_       [3]uint64 // flags, restorer, mask
}

// SIG_DFL and SIG_IGN.
var Default, Ignore = Action{}, Action{Handler: 1}

// Sigaction sets an action, unless that is nil, and returns the one before.
// Unlike os/signal, it can remove the runtime's own handler.
func Sigaction(sig unix.Signal, action *Action) (old Action) {
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(action)), uintptr(unsafe.Pointer(&old)), LastSignal/8, 0, 0)
	return old
}
