// Package launcher is the process that installs the seccomp filter and then
// becomes the command, since Go can run no code between fork and exec.
//
// It is the importing executable, started again with the arguments from Args.
// It takes over in init, and imports little, so that it need not wait for the
// initialisation of the rest, which takes longer than all that it does.
package launcher

import (
	"cmp"
	"encoding/hex"
	"errors"
	"os"
	"strconv"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const name = "gsiwd-launcher"

// Config is the launcher's job.
type Config struct {
	// Socket is an inherited descriptor. On it the launcher sends a zero byte
	// with the listener. If it fails, before that or after, it sends the errno
	// as one byte. Executing the command closes it.
	Socket int
	// Filter is an array of struct sock_filter. Without one there is no Socket
	// either, and a failure is printed and gives the status that a shell would.
	Filter []byte
	// Batch asks for SCHED_BATCH.
	Batch bool
	// NoTerminal gives up the controlling terminal, if there is one.
	NoTerminal bool
	Inherited  Inherited
	Command    []string
}

// Args returns the arguments, from the zeroth, that start a launcher.
func (c Config) Args() []string {
	return append([]string{
		name, strconv.Itoa(c.Socket), hex.EncodeToString(c.Filter), strconv.FormatBool(c.Batch), strconv.FormatBool(c.NoTerminal), c.Inherited.String(),
	}, c.Command...)
}

func parse(args []string) (c Config, ok bool) {
	if len(args) < 7 || args[0] != name {
		return c, false
	}
	var errs [5]error
	c.Socket, errs[0] = strconv.Atoi(args[1])
	c.Filter, errs[1] = hex.DecodeString(args[2])
	c.Batch, errs[2] = strconv.ParseBool(args[3])
	c.NoTerminal, errs[3] = strconv.ParseBool(args[4])
	c.Inherited, errs[4] = ParseInherited(args[5])
	c.Command = args[6:]
	return c, errors.Join(errs[:]...) == nil
}

// The policy and the filter belong to a thread, and init stays on one.
func init() {
	if c, ok := parse(os.Args); ok {
		if len(c.Filter) > 0 {
			unix.CloseOnExec(c.Socket)
			_, _ = unix.Write(c.Socket, []byte{byte(errnoOf(c.launch()))})
			os.Exit(1)
		}
		failure := &ExecError{c.Command[0], errnoOf(c.launch())}
		_, _ = os.Stderr.WriteString("gsiwd: " + failure.Error() + "\n")
		os.Exit(failure.ExitCode())
	}
}

// launch returns only if it fails.
func (c Config) launch() error {
	if c.Batch {
		scheduleAsBatch()
	}
	if c.NoTerminal {
		leaveTerminal()
	}
	// In case the front and the supervisor are killed together.
	if err := unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0); err != nil {
		return err
	}
	c.Inherited.Restore()
	if len(c.Filter) == 0 {
		return Exec(c.Command)
	}
	rights := unix.UnixRights(0)
	message := &unix.Msghdr{Iov: &unix.Iovec{Base: new(byte), Len: 1}, Iovlen: 1, Control: &rights[0], Controllen: uint64(len(rights))}
	listener, err := InstallFilter(c.Filter)
	if err != nil {
		return err
	}
	*(*int32)(unsafe.Pointer(&rights[unix.CmsgLen(0)])) = int32(listener)
	_, _, errno := unix.RawSyscall(unix.SYS_SENDMSG, uintptr(c.Socket), uintptr(unsafe.Pointer(message)), 0)
	_ = unix.Close(listener) // or a trapped call could wait for ever on a dead supervisor
	if errno != 0 {
		return errno
	}
	return Exec(c.Command)
}

// scheduleAsBatch keeps a program that has just been answered from preempting
// the supervisor, and then spinning on a completion that it has yet to write.
// A policy that the user chose is left alone.
func scheduleAsBatch() {
	if attr, err := unix.SchedGetAttr(0, 0); err == nil && attr.Policy == unix.SCHED_NORMAL {
		_ = unix.SchedSetAttr(0, &unix.SchedAttr{Policy: unix.SCHED_BATCH, Nice: attr.Nice}, 0)
	}
}

// leaveTerminal frees the process from job control, as setsid would. But Linux may share
// the processors out by session, and a session for each rank of a job starves the device.
func leaveTerminal() {
	if tty, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NONBLOCK, 0); err == nil {
		_ = unix.IoctlSetInt(tty, unix.TIOCNOTTY, 0) // fails only for a terminal that is not ours
		_ = unix.Close(tty)
	}
}

// InstallFilter puts a filter on this thread, and returns the listener. Until that has
// been passed on the thread must not allocate: the filter may trap the mmap that grows the heap.
func InstallFilter(filter []byte) (int, error) {
	program := unix.SockFprog{
		Len:    uint16(len(filter) / unix.SizeofSockFilter),
		Filter: (*unix.SockFilter)(unsafe.Pointer(unsafe.SliceData(filter))),
	}
	// Without WAIT_KILLABLE_RECV a signal could make a command run twice.
	// Without SPEC_ALLOW some kernels would slow the programs down as they do
	// sandboxed ones.
	const flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV |
		unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW
	install := func() (uintptr, unix.Errno) {
		fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
		return fd, errno
	}
	fd, errno := install()
	if errno == unix.EACCES {
		// no_new_privs breaks sudo and setuid, so it is left unset for a user
		// who is allowed to do without it.
		if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
			return 0, err
		}
		fd, errno = install()
	}
	if errno != 0 {
		return 0, errno
	}
	return int(fd), nil
}

// Exec replaces this process with a command, as execvp(3) does.
func Exec(args []string) unix.Errno {
	if args[0] == "" || strings.Contains(args[0], "/") {
		return execFile(args[0], args)
	}
	path, set := os.LookupEnv("PATH")
	if !set {
		path = "/bin:/usr/bin"
	}
	failure := unix.ENOENT
	for dir := range strings.SplitSeq(path, ":") {
		file := cmp.Or(dir, ".") + "/" + args[0]
		if _, err := os.Stat(file); err != nil {
			continue
		}
		if failure = execFile(file, args); failure != unix.EACCES {
			break
		}
	}
	return failure
}

func execFile(file string, args []string) unix.Errno {
	err := syscall.Exec(file, args, os.Environ())
	if errors.Is(err, unix.ENOEXEC) { // a script with no #! line
		err = syscall.Exec("/bin/sh", append([]string{"sh", file}, args[1:]...), os.Environ())
	}
	return errnoOf(err)
}

// ExecError says why a command could not be executed.
type ExecError struct {
	Command string
	Errno   unix.Errno
}

func (e *ExecError) Error() string {
	if e.Errno == unix.ENOENT && !strings.Contains(e.Command, "/") {
		return e.Command + ": command not found"
	}
	return e.Command + ": " + e.Errno.Error()
}

func (e *ExecError) Unwrap() error { return e.Errno }

// ExitCode is the one that env(1) and shells give.
func (e *ExecError) ExitCode() int {
	const notExecutable, notFound = 126, 127
	if e.Errno == unix.ENOENT {
		return notFound
	}
	return notExecutable
}

func errnoOf(err error) unix.Errno {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return errno
	}
	return unix.EACCES
}
