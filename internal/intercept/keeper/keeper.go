// Package keeper is the process between the front and the supervisor. It has
// two jobs that neither of those can do:
//
//   - It shares the front's process group, and so can tell a signal to the group,
//     which the command has had already, from one to the front alone.
//   - If both are killed, it ends the programs and removes the supervisor's files.
//     Its name and arguments lack "gsiwd", so that pkill spares it.
//
// Like the launcher, it is the importing executable and takes over in init.
package keeper

import (
	"fmt"
	"io"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gsiw/internal/intercept/launcher"
)

const (
	name = "gsiw-keeper"

	// echoTime is how long a signal to the group goes on counting as one. The
	// front may hear of two in turn that we saw together.
	echoTime = 50 * time.Millisecond

	sigRTMin = 34 // which Go cannot catch; it and the C library own the two below
)

// Args returns the arguments, from the zeroth, that start a keeper. It then
// starts the supervisor, with its parent's arguments and its own environment.
//
// On socket it is sent a signal number, and answers 1 if it has had that signal
// too. The file will is for ClearUp. It exits with the supervisor's status, as a
// shell has it.
func Args(socket, will int) []string { return []string{name, strconv.Itoa(socket), strconv.Itoa(will)} }

func init() {
	if len(os.Args) != 3 || os.Args[0] != name {
		return
	}
	socket, _ := strconv.Atoi(os.Args[1])
	will, _ := strconv.Atoi(os.Args[2])
	unix.CloseOnExec(socket)
	_ = os.WriteFile("/proc/self/comm", []byte(name), 0)
	launcher.Sigaction(sigRTMin, &launcher.Ignore) // for the supervisor to inherit
	supervisor, err := startSupervisor()
	if err != nil {
		fmt.Fprintln(os.Stderr, "gsiwd: start the supervisor:", err)
		os.Exit(1)
	}
	unix.CloseOnExec(will)
	DropInherited(true)
	signals := make(chan os.Signal, 4*launcher.LastSignal)
	Catch(signals)
	signal.Notify(signals, JobStops...)
	go witness(socket, signals)

	var ws unix.WaitStatus
	for pid := 0; pid != supervisor; {
		pid, _ = unix.Wait4(-1, &ws, unix.WALL, nil)
	}
	ClearUp(will)
	if ws.Signaled() {
		os.Exit(128 + int(ws.Signal()))
	}
	os.Exit(ws.ExitStatus())
}

func startSupervisor() (pid int, err error) {
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // if this fails, the supervisor says so
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", os.Getppid()))
	if err != nil {
		return 0, err
	}
	args := strings.Split(strings.TrimSuffix(string(text), "\x00"), "\x00")
	return syscall.ForkExec("/proc/self/exe", args, &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}})
}

// JobStops are the signals that stop a process and can be caught.
var JobStops = []os.Signal{unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU}

// Catch asks for every other signal that may be meant for the command.
func Catch(signals chan<- os.Signal) {
	for sig := unix.Signal(1); sig <= launcher.LastSignal; sig++ {
		switch sig {
		case unix.SIGCHLD, unix.SIGURG, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU, sigRTMin - 2, sigRTMin - 1:
		case sigRTMin:
			launcher.Sigaction(sig, &launcher.Ignore)
		default:
			signal.Notify(signals, sig)
		}
	}
}

// witness answers the front, and leaves its group when it has gone.
func witness(socket int, signals <-chan os.Signal) {
	unasked, seen := map[os.Signal]bool{}, map[os.Signal]time.Time{}
	front := os.NewFile(uintptr(socket), "front")
	for b := make([]byte, 1); ; {
		if _, err := front.Read(b); err != nil {
			_, _ = unix.Setsid()
			return
		}
		// Stop waits until all that has been caught is in its channel.
		flush := make(chan os.Signal, 1)
		signal.Notify(flush, unix.SIGTERM)
		signal.Stop(flush)
		for len(signals) > 0 {
			sig := <-signals
			unasked[sig], seen[sig] = true, time.Now()
		}
		sig := unix.Signal(b[0])
		if b[0] = 0; unasked[sig] || time.Since(seen[sig]) < echoTime {
			b[0] = 1
		}
		delete(unasked, sig)
		_, _ = front.Write(b)
	}
}

// ClearUp is for a subreaper whose supervisor has gone. It kills the programs,
// which can open no file any more and would poll for a completion for ever.
// It then removes the directory that the supervisor named in the file will, unless
// a daemon still has that locked.
func ClearUp(will int) {
	for {
		pid, err := unix.Wait4(-1, nil, unix.WNOHANG|unix.WALL, nil)
		if err == unix.ECHILD {
			break
		} else if pid == 0 {
			time.Sleep(KillChildren())
		}
	}
	dir, _ := io.ReadAll(io.NewSectionReader(os.NewFile(uintptr(will), "will"), 0, unix.PathMax))
	if lock, err := os.Open(string(dir)); err == nil {
		if unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
			_ = os.RemoveAll(string(dir))
		}
		_ = lock.Close()
	}
}

// KillChildren kills this process's children. If it is a subreaper their
// children take their place, so it returns how soon to do the same again.
func KillChildren() time.Duration {
	ours := fmt.Sprintf("\nPPid:\t%d\n", os.Getpid())
	entries, _ := os.ReadDir("/proc")
	for _, e := range entries {
		pid, err := strconv.Atoi(e.Name())
		if err != nil {
			continue
		}
		if status, _ := os.ReadFile("/proc/" + e.Name() + "/status"); strings.Contains(string(status), ours) {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
	}
	return 10 * time.Millisecond
}

// Inherited lists the descriptors that are meant for the command. They are those
// that are not close-on-exec, as all that Go opens are.
func Inherited() (fds []int) {
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, e := range entries {
		fd, _ := strconv.Atoi(e.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 {
			fds = append(fds, fd)
		}
	}
	return fds
}

// DropInherited lets go of those, so that the command's closing of a pipe is seen
// at the other end. Standard error goes only on request.
func DropInherited(stderr bool) {
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer func() { _ = unix.Close(null) }()
	for _, fd := range Inherited() {
		if fd > unix.Stderr {
			_ = unix.Close(fd)
		} else if fd != unix.Stderr || stderr {
			_ = unix.Dup3(null, fd, 0)
		}
	}
}
