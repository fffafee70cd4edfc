package intercept

import (
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// frontVariable tells the supervisor which descriptor leads to the front. The
// front sends signal numbers there, a byte each, and gets one verdict back.
const frontVariable = "GSIWD_FRONT_FD"

// verdict tells the front how to end.
type verdict struct {
	code, signal uint8
	lingers      bool // the supervisor stays on for the command's orphans
}

// Supervise calls supervisor, which should call Start, in a child process that
// has this one's arguments, and returns the code with which to exit. Call it
// before doing anything that must not be done twice.
//
// The second process is needed because programs cannot so much as load libc
// once their supervisor has gone. It must survive Ctrl-C, and outlive the
// command if that leaves a daemon behind, while the user's shell must see the
// command's status as soon as there is one.
//
// The status is that given to Tree.Detach, if supervisor calls that and then
// returns 0, and otherwise what supervisor returns.
func Supervise(supervisor func() int) int {
	socket, err := strconv.Atoi(os.Getenv(frontVariable))
	if err != nil {
		return runFront()
	}
	return runSupervisor(socket, supervisor)
}

func runFront() int {
	// A signal that we were told to ignore stays ignored in the command.
	signals := make(chan os.Signal, 16)
	for _, sig := range []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM} {
		if !signal.Ignored(sig) {
			signal.Notify(signals, sig)
		}
	}
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // if this fails, Start says so
	supervisor, socket, err := spawn(func(socket int) (args, env []string) {
		return os.Args, append(os.Environ(), fmt.Sprintf("%s=%d", frontVariable, socket))
	})
	if err != nil {
		fmt.Fprintln(os.Stderr, "gsiwd:", err)
		return ExitFailure
	}
	go forward(signals, socket)

	var v verdict
	if !readMessage(socket, bytesOf(&v)) {
		return abandon(supervisor)
	}
	if !v.lingers {
		_, _ = supervisor.Wait()
	}
	if v.signal != 0 {
		dieOf(syscall.Signal(v.signal))
	}
	return int(v.code)
}

// forward passes signals on to the command, except for those that seem to come
// from the keyboard: it is in our process group, and has had them already.
func forward(signals <-chan os.Signal, socket int) {
	for sig := range signals {
		if (sig == unix.SIGINT || sig == unix.SIGQUIT) && inForeground() {
			continue
		}
		_ = unix.Send(socket, []byte{byte(sig.(syscall.Signal))}, unix.MSG_NOSIGNAL)
	}
}

func inForeground() bool {
	tty, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer closeFD(tty)
	group, err := unix.IoctlGetUint32(tty, unix.TIOCGPGRP)
	return err == nil && int(group) == unix.Getpgrp()
}

// abandon kills the programs of a supervisor that has died. They can open no
// file any more, and those that poll for a completion would do so for ever.
func abandon(supervisor *os.Process) int {
	state, _ := supervisor.Wait()
	fmt.Fprintf(os.Stderr, "gsiwd: the supervisor died (%v), and its programs with it\n", state)
	for {
		pid, err := unix.Wait4(-1, nil, unix.WNOHANG|unix.WALL, nil)
		if err == unix.ECHILD {
			return ExitFailure
		} else if pid == 0 {
			time.Sleep(killChildren())
		}
	}
}

// dieOf ends this process as the command ended, so that a shell stops its loop
// at Ctrl-C, but leaves no core file. It returns if we are a container's init.
func dieOf(sig syscall.Signal) {
	runtime.LockOSThread()
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
	// os/signal cannot remove the runtime's own handler. All zeros is SIG_DFL.
	var action struct{ handler, flags, restorer, mask uint64 }
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(&action)), 0, unsafe.Sizeof(action.mask), 0, 0)
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), sig)
}
