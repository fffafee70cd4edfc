package intercept

import (
	"os"
	"os/signal"
	"strconv"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// front is set in a process that Supervise started.
var front *frontLink

// frontLink is the supervisor's side of its socket to the front.
type frontLink struct {
	socket    int
	status    Status // as given to Detach
	dismissed atomic.Bool
}

func runSupervisor(socket int, supervisor func() int) int {
	_ = os.Unsetenv(frontVariable)
	unix.CloseOnExec(socket)
	_ = os.WriteFile("/proc/self/comm", []byte("gsiwd"), 0) // in place of "exe"
	front = &frontLink{socket: socket}
	if code := supervisor(); code != 0 {
		front.status = Status{Code: code}
	}
	front.send(false)
	return front.status.Code
}

func (f *frontLink) send(lingers bool) {
	f.dismissed.Store(true)
	v := verdict{code: uint8(f.status.Code), signal: uint8(f.status.Signal), lingers: lingers}
	_ = unix.Send(f.socket, bytesOf(&v), unix.MSG_NOSIGNAL) // the front may have gone
}

// serve leaves the terminal to the command, and passes it the front's signals.
func (f *frontLink) serve(t *Tree) {
	_, _ = unix.Setsid()
	signal.Ignore(unix.SIGPIPE)
	go func() {
		var sig [1]byte
		for readMessage(f.socket, sig[:]) {
			_ = t.command.Signal(syscall.Signal(sig[0]))
		}
		// Unless it has been told to go, the front has been killed, and whoever
		// did that meant the programs.
		if !f.dismissed.Load() {
			t.Kill()
		}
	}()
	// Asked to stop, we must end the programs first, and then clean up.
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, unix.SIGHUP, unix.SIGINT, unix.SIGTERM)
	go func() {
		sig := <-stop
		_ = t.command.Signal(sig)
		<-t.ended
		t.Kill()
	}()
}

// Detach, called after Wait, gives the status with which the front is to end.
// If the command has left processes behind, the front ends now, and this
// process lets go of the files that it inherited, so that a pipeline can finish.
// Otherwise the front waits for the function given to Supervise to return.
func (t *Tree) Detach(status Status) {
	if front == nil {
		return
	}
	front.status = status
	if t.orphans {
		dropInherited()
		front.send(true)
	}
}

// dropInherited points at /dev/null each descriptor that is not close-on-exec,
// as all those opened here are.
func dropInherited() {
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer closeFD(null)
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, e := range entries {
		fd, _ := strconv.Atoi(e.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 {
			_ = unix.Dup3(null, fd, 0)
		}
	}
}
