package intercept

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"gsiw/internal/intercept/launcher"
	"gsiw/internal/procmem"
)

// Probe takes the steps of Start that a machine may forbid, and runs nothing.
// It also tells why programs cannot be traced, if so, which Start can do without.
func Probe() (tracing, err error) {
	runtime.LockOSThread() // as in Start
	defer runtime.UnlockOSThread()
	child, socket, err := startLauncher(Options{Args: []string{"/proc/self/exe"}})
	if err != nil {
		return nil, err
	}
	defer closeFD(socket)
	// The launcher gets no further than its first trapped call.
	l, err := receiveListener(socket)
	if err == nil {
		defer closeFD(int(l))
		err, tracing = checkMemory(child.Pid), unix.PtraceSeize(child.Pid)
	}
	_ = child.Kill()
	_, _ = child.Wait()
	return tracing, err
}

func startLauncher(opts Options) (*os.Process, int, error) {
	code, err := assemble(filter(allTraps(opts.Changes)))
	if err != nil {
		return nil, 0, err
	}
	return spawn(func(socket int) (args, env []string) {
		return launcher.Config{Socket: socket, Filter: code, Batch: !opts.KeepScheduler, Inherited: inherited, Command: opts.Args}.Args(), opts.Env
	})
}

// spawn starts this executable again, and returns a socket whose other end the
// child inherits. That end keeps its number, so as to disturb none of the
// descriptors that the user means the command to inherit.
func spawn(command func(socket int) (args, env []string)) (*os.Process, int, error) {
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, 0, err
	}
	defer closeFD(theirs)
	args, env := command(theirs)
	child, err := os.StartProcess("/proc/self/exe", args, &os.ProcAttr{Env: env, Files: []*os.File{os.Stdin, os.Stdout, os.Stderr}})
	if err != nil {
		closeFD(ours)
		return nil, 0, fmt.Errorf("start another gsiwd process, which needs /proc to be mounted: %w", err)
	}
	return child, ours, nil
}

// socketPair returns two ends, of which the second survives exec.
func socketPair() (ours, theirs int, err error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET, 0)
	if err != nil {
		return 0, 0, fmt.Errorf("create a socket pair: %w", err)
	}
	unix.CloseOnExec(ends[0])
	return ends[0], ends[1], nil
}

// readMessage fills b from a socket, and returns false if that has been closed.
func readMessage(socket int, b []byte) bool {
	for {
		if n, err := unix.Read(socket, b); err != unix.EINTR {
			return n == len(b)
		}
	}
}

func receiveListener(socket int) (listener, error) {
	var errno [1]byte
	control := make([]byte, unix.CmsgSpace(4))
	n, size, _, _, err := unix.Recvmsg(socket, errno[:], control, unix.MSG_CMSG_CLOEXEC)
	if err == nil && n == 1 && errno[0] != 0 {
		return 0, filterObstacle(unix.Errno(errno[0]))
	}
	if messages, _ := unix.ParseSocketControlMessage(control[:size]); len(messages) == 1 {
		if fds, _ := unix.ParseUnixRights(&messages[0]); len(fds) == 1 {
			return listener(fds[0]), nil
		}
	}
	return 0, errors.New("the launcher ended before it had installed the seccomp filter")
}

// checkMemory tries on the launcher all that will be needed of the programs.
func checkMemory(pid int) error {
	// Nothing is mapped at 0, so EFAULT is the sign of success.
	if err := procmem.Peek(pid, 0, make([]byte, 1)); !errors.Is(err, unix.EFAULT) {
		return memoryObstacle(fmt.Errorf("process_vm_readv: %w", err))
	}
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return memoryObstacle(fmt.Errorf("pidfd_open: %w", err))
	}
	closeFD(pidfd)
	p, err := procmem.Open(pid, pid)
	if err != nil {
		return memoryObstacle(err)
	}
	p.Close()
	return nil
}
