package intercept

import (
	"errors"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"gsiw/internal/uapi"
)

// The launcher's arguments are launcherName, its socket to the supervisor, the
// two options, and then the command.
const (
	launcherName = "gsiwd-launcher"
	launcherArgs = 4
)

// Init must be the first call of main, or of TestMain, in a program that calls
// Start. In the process that is to become the command, it does not return.
func Init() {
	if len(os.Args) <= launcherArgs || os.Args[0] != launcherName {
		return
	}
	socket, err := strconv.Atoi(os.Args[1])
	if err != nil {
		os.Exit(ExitFailure)
	}
	unix.CloseOnExec(socket)
	err = launch(socket, Options{
		KeepScheduler: os.Args[2] == "true", RestartAll: os.Args[3] == "true", Args: os.Args[launcherArgs:],
	})
	_, _ = unix.Write(socket, []byte{byte(uapi.Errno(err))})
	os.Exit(ExitCode(err))
}

func launcherCommand(socket int, opts Options) []string {
	return append([]string{launcherName, strconv.Itoa(socket),
		strconv.FormatBool(opts.KeepScheduler), strconv.FormatBool(opts.RestartAll)}, opts.Args...)
}

// launch sends the supervisor a zero byte with the listener, and executes the
// command. An error from either step follows as an errno in one byte.
func launch(socket int, opts Options) error {
	// The policy and the filter belong to the thread, as does the image to come.
	runtime.LockOSThread()
	if !opts.KeepScheduler {
		scheduleAsBatch()
	}
	// Set here and not at the fork, since only this thread survives execve.
	if err := unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0); err != nil {
		return err
	}
	l, err := installFilter(traps(opts.RestartAll))
	if err != nil {
		return err
	}
	err = unix.Sendmsg(socket, []byte{0}, unix.UnixRights(int(l)), nil, 0)
	closeFD(int(l)) // or a trapped call could wait for ever on a dead supervisor
	if err != nil {
		return err
	}
	return Exec(opts.Args)
}

// scheduleAsBatch keeps a program that we have just answered from preempting
// us, and then spinning on a completion that we have yet to write. A policy
// that the user chose is left alone.
func scheduleAsBatch() {
	if attr, err := unix.SchedGetAttr(0, 0); err == nil && attr.Policy == unix.SCHED_NORMAL {
		_ = unix.SchedSetAttr(0, &unix.SchedAttr{Policy: unix.SCHED_BATCH, Nice: attr.Nice}, 0)
	}
}

// Exec replaces this process with a command, as execvp(3) does.
func Exec(args []string) error {
	file, err := exec.LookPath(args[0])
	if err == nil || errors.Is(err, exec.ErrDot) {
		err = syscall.Exec(file, args, os.Environ())
	}
	if errors.Is(err, unix.ENOEXEC) { // a script with no #! line
		err = syscall.Exec("/bin/sh", append([]string{"sh", file}, args[1:]...), os.Environ())
	}
	switch {
	case errors.Is(err, exec.ErrNotFound):
		err = unix.ENOENT
	case errors.Is(err, os.ErrPermission):
		err = unix.EACCES
	}
	return &execError{args[0], uapi.Errno(err)}
}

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
