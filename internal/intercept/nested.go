package intercept

import (
	"runtime"

	"golang.org/x/sys/unix"

	"gsiw/internal/intercept/launcher"
)

// A verbs ioctl on this impossible descriptor gets this answer from us alone.
const (
	nestingProbeFD     = -0x6773
	nestingProbeAnswer = 0x6977
)

// Nested reports whether this process already runs under a supervisor of ours.
// Linux allows one listener, so Start would fail; but a command given to Exec
// sees the outer devices.
func Nested() bool {
	fd := nestingProbeFD
	for {
		answer, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), verbsIoctl, 0)
		if errno != unix.EINTR {
			return answer == nestingProbeAnswer
		}
	}
}

// Exec replaces this process with a command.
func Exec(args []string) error {
	runtime.LockOSThread() // whose signal mask the command gets
	first, _ := FirstSignals()
	first.Restore()
	return &launcher.ExecError{Command: args[0], Errno: launcher.Exec(args)}
}
