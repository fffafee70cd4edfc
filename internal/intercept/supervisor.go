package intercept

import (
	"fmt"
	"os"
	"os/signal"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"gsiw/internal/intercept/keeper"
	"gsiw/internal/intercept/launcher"
)

// front is set in a process that Supervise started.
var front *frontLink

// inherited is what the command is to inherit.
var inherited launcher.Inherited

// endingSignals are those that ask a process to end.
var endingSignals = []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGTERM}

// frontLink is the supervisor's side of its socket to the front.
type frontLink struct {
	socket, will int
	pid, group   int
	status       Status // as given to Detach
	dismissed    atomic.Bool

	mu   sync.Mutex // held while the command starts
	tree *Tree

	asleep sync.Mutex // held while the front may be stopped in the command's place
	awake  chan struct{}
}

func linkToFront() (f *frontLink, ok bool) {
	f = &frontLink{group: unix.Getpgrp(), awake: make(chan struct{}, 1)}
	var text string
	_, err := fmt.Sscanf(os.Getenv(frontVariable), frontFormat, &f.socket, &f.will, &f.pid, &text)
	if err == nil {
		inherited, err = launcher.ParseInherited(text)
	}
	return f, err == nil
}

func (f *frontLink) run(supervisor func() int) int {
	_ = os.Unsetenv(frontVariable)
	unix.CloseOnExec(f.socket)
	unix.CloseOnExec(f.will)
	_ = os.WriteFile("/proc/self/comm", []byte("gsiwd"), 0) // in place of "exe"
	if ready := (note{}); !readMessage(f.socket, bytesOf(&ready)) {
		return ExitFailure
	}
	front = f
	go f.listen()
	if code := supervisor(); code != 0 {
		f.status = Status{Code: code}
	}
	f.dismiss(noteEnded, f.status)
	return f.status.Code
}

// RemoveAtDeath names a daemon's directory, which is to go even if that and this process are killed.
func RemoveAtDeath(dir string) {
	if front != nil {
		_, _ = unix.Pwrite(front.will, []byte(dir), 0)
	}
}

func (f *frontLink) dismiss(kind noteKind, status Status) {
	f.asleep.Lock()
	defer f.asleep.Unlock()
	f.dismissed.Store(true)
	note{kind, uint8(status.Code), uint8(status.Signal)}.send(f.socket)
}

func (f *frontLink) listen() {
	for n := (note{}); readMessage(f.socket, bytesOf(&n)); {
		if n.kind == noteAwake {
			f.awake <- struct{}{}
		} else {
			f.pass(unix.Signal(n.signal), n.kind == noteGroupSignal)
		}
	}
	close(f.awake)
	// Unless it has been told to go, the front has been killed, and whoever
	// did that meant the programs.
	if !f.dismissed.Load() {
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.tree == nil {
			os.Exit(ExitFailure)
		}
		f.tree.Kill()
	}
}

// pass gives the command a signal of the front's, unless it has had it.
func (f *frontLink) pass(sig unix.Signal, toGroup bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.tree == nil { // we may be waiting to open a FIFO
		if slices.Contains(endingSignals, os.Signal(sig)) && !inherited.Ignores(sig) {
			f.dismiss(noteEnded, Status{128 + int(sig), sig})
			os.Exit(ExitFailure)
		}
		return
	}
	if sig == unix.SIGCONT && !f.tree.isStopped() {
		return
	}
	for _, command := range f.tree.commands {
		// A command that makes a group of its own would, alone, have been this one's leader.
		group, _ := unix.Getpgid(command.Pid)
		if hadIt := toGroup && (group == f.group || f.pid != f.group); !hadIt {
			_ = command.Signal(sig)
		}
	}
}

// leaveSession leaves the terminal and the process group to the command. Call it
// before the command can run, since its first act may be to signal its group.
func leaveSession() {
	if front != nil {
		_, _ = unix.Setsid()
	}
}

// serve leaves the inherited files to the command. The lock is held.
func (f *frontLink) serve(t *Tree) {
	f.tree = t
	signal.Ignore(unix.SIGPIPE)
	keeper.DropInherited(false)
	note{kind: noteStarted}.send(f.socket)
	// Asked to stop, we must end the programs first, and then clean up. The front
	// may have been asked as well, and passes on one signal for the two of us.
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, endingSignals...)
	go func() {
		note{kind: noteSignal, signal: uint8((<-stop).(unix.Signal))}.send(f.socket)
		<-t.ended
		t.Kill()
	}()
}

// mirrorStop keeps the front stopped for as long as the command is, so that the
// user's shell sees its job stop.
func (f *frontLink) mirrorStop(t *Tree, sig unix.Signal) {
	// A tracer cannot wait for SIGCONT without taking that news from a program's parent.
	const poll = 20 * time.Millisecond
	f.asleep.Lock()
	defer f.asleep.Unlock()
	if f.dismissed.Load() || !t.isStopped() {
		return
	}
	note{kind: noteStopped, signal: uint8(sig)}.send(f.socket)
	for {
		select {
		case <-f.awake:
			return
		case <-time.After(poll):
			if !t.isStopped() {
				_ = unix.Kill(f.pid, unix.SIGCONT)
			}
		}
	}
}

// Detach, called after Wait, gives the status with which the front is to end.
// If the command has left processes behind, the front ends now, and this
// process lets go of standard error, so that a pipeline can finish.
// Otherwise the front waits for the function given to Supervise to return.
func (t *Tree) Detach(status Status) {
	if front == nil {
		return
	}
	front.status = status
	if t.orphans {
		keeper.DropInherited(true)
		front.dismiss(noteLeft, status)
	}
}
