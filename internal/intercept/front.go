package intercept

import (
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"gsiw/internal/intercept/keeper"
	"gsiw/internal/intercept/launcher"
)

const (
	// frontVariable tells the supervisor its socket to the front, the file for
	// keeper.ClearUp, the front's pid, and what the front inherited.
	frontVariable = "GSIWD_FRONT"
	frontFormat   = "%d %d %d %s"

	// gatherTime is how long the front waits for other copies of a signal. systemd
	// and pkill signal each process in turn, and timeout its child and then the group.
	gatherTime = 10 * time.Millisecond
)

// note is a message between the front and the supervisor.
type note struct {
	kind         noteKind
	code, signal uint8
}

type noteKind uint8

const (
	// Either way: the sender has had a signal.
	noteSignal noteKind = iota

	// From the front.
	noteReady       // it and the keeper now catch signals
	noteGroupSignal // its whole process group has had one
	noteAwake       // it has acted on noteStopped, and runs again

	// From the supervisor.
	noteStarted
	noteStopped // by a signal
	noteEnded   // with a code or a signal
	noteLeft    // as noteEnded, but the supervisor stays on for the command's orphans
)

// send does nothing if the other side has gone.
func (n note) send(socket int) { _ = unix.Send(socket, bytesOf(&n), unix.MSG_NOSIGNAL) }

// Supervise calls supervisor, which should call Start, in another process that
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
	if link, ok := linkToFront(); ok {
		return link.run(supervisor)
	}
	inherited, _ = FirstSignals()
	f := frontProcess{signals: make(chan os.Signal, launcher.LastSignal)}
	if err := f.start(); err != nil {
		fmt.Fprintln(os.Stderr, "gsiwd:", err)
		return ExitFailure
	}
	// Catching takes milliseconds, which the others need to start. The keeper answers once it has done the same.
	keeper.Catch(f.signals)
	f.keeperHad(0)
	note{kind: noteReady}.send(f.toSupervisor)
	go f.forward()
	return f.mirror()
}

// frontProcess is the one that the user started, and that stands for the command.
type frontProcess struct {
	signals                chan os.Signal
	keeper                 *os.Process
	toKeeper, toSupervisor int
	will                   int
}

func (f *frontProcess) start() (err error) {
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // if this fails, Start says so
	if f.will, err = unix.MemfdCreate("will", 0); err != nil {
		return fmt.Errorf("memfd_create: %w", err)
	}
	var theirs int
	if f.toSupervisor, theirs, err = socketPair(); err != nil {
		return err
	}
	f.keeper, f.toKeeper, err = spawn(func(socket int) (args, env []string) {
		return keeper.Args(socket, f.will), append(os.Environ(), frontVariable+"="+fmt.Sprintf(frontFormat, theirs, f.will, os.Getpid(), inherited))
	})
	unix.CloseOnExec(f.will)
	keeper.DropInherited(false) // theirs too
	return err
}

// mirror stops and ends as the command does.
func (f *frontProcess) mirror() int {
	kept := make(chan Status, 1)
	go func() {
		var ws unix.WaitStatus
		_, _ = unix.Wait4(f.keeper.Pid, &ws, 0, nil)
		kept <- StatusOf(ws)
		_ = unix.Shutdown(f.toSupervisor, unix.SHUT_RD) // in case the keeper alone was killed
	}()
	for n := (note{}); readMessage(f.toSupervisor, bytesOf(&n)); {
		switch sig := unix.Signal(n.signal); n.kind {
		case noteSignal:
			f.signals <- sig
		case noteStarted:
			signal.Notify(f.signals, keeper.JobStops...)
		case noteStopped:
			raise(sig)
			note{kind: noteAwake}.send(f.toSupervisor)
		default:
			if n.kind == noteEnded {
				<-kept
			}
			if sig != 0 {
				// So that a shell stops its loop at Ctrl-C. A core file would be of the wrong program.
				_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
				raise(sig)
			}
			return int(n.code)
		}
	}
	status := <-kept
	keeper.ClearUp(f.will)
	fmt.Fprintf(os.Stderr, "gsiwd: the supervisor died (status %d), and its programs with it\n", status.Code)
	return ExitFailure
}

// forward tells the supervisor of each signal, and of who else has had it.
func (f *frontProcess) forward() {
	for first := range f.signals {
		time.Sleep(gatherTime)
		batch := []os.Signal{first}
		for range len(f.signals) {
			if sig := <-f.signals; !slices.Contains(batch, sig) {
				batch = append(batch, sig)
			}
		}
		if slices.Contains(batch, os.Signal(unix.SIGCONT)) {
			_ = f.keeper.Signal(unix.SIGCONT) // it may have been stopped with the group
		}
		for _, sig := range batch {
			n := note{kind: noteSignal, signal: uint8(sig.(unix.Signal))}
			if sig != unix.SIGCONT && f.keeperHad(n.signal) {
				n.kind = noteGroupSignal
			}
			n.send(f.toSupervisor)
		}
	}
}

func (f *frontProcess) keeperHad(sig uint8) bool {
	message := []byte{sig}
	return unix.Send(f.toKeeper, message, unix.MSG_NOSIGNAL) == nil && readMessage(f.toKeeper, message) && message[0] == 1
}

// raise has a signal take its default action on this process. None does if we
// are a container's init.
func raise(sig unix.Signal) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	only := unix.Sigset_t{Val: [16]uint64{1 << (sig - 1)}}
	_ = unix.PthreadSigmask(unix.SIG_UNBLOCK, &only, nil)
	old := launcher.Sigaction(sig, &launcher.Default)
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), sig)
	launcher.Sigaction(sig, &old)
}
