package intercept

import (
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"gsiw/internal/intercept/launcher"
	"gsiw/internal/uapi"
)

// Machines is a Tree whose processes are on several machines, each with a filter
// and a kernel of its own. Its user starts those, as descendants of this process.
type Machines struct{ *Tree }

// NewMachines is as Start, but runs nothing yet. Of opts, it ignores what concerns the command.
func NewMachines(count int, opts Options) (*Machines, error) {
	const arenasEach = 16
	if _, err := Probe(); err != nil {
		return nil, err
	}
	t, err := newTree(opts)
	if err != nil {
		return nil, err
	}
	t.server.files.moreArenas = count * arenasEach
	go t.reap()
	go func() {
		runtime.LockOSThread()
		t.tracer.run(t.empty)
	}()
	return &Machines{t}, nil
}

// Filter returns the seccomp program for a machine.
func (m Machines) Filter(id Identity) ([]byte, error) {
	traps := allTraps(m.server.changes)
	if !id.Namespaces {
		traps = append(identityTraps(), traps...) // the first for a call counts
	}
	return assemble(filter(traps))
}

// Serve takes over a machine's listener, and answers its calls until its processes have gone.
func (m Machines) Serve(fd int, kernel uapi.Kernel, id Identity) error {
	select {
	case m.born <- struct{}{}:
	default:
	}
	return m.server.serve(listener(fd), kernel, id)
}

// Launch calls start, which starts the commands that the front stands for and
// returns their pids. It is given their process group and their signal state.
func (m Machines) Launch(start func(group int, signals launcher.Inherited) ([]int, error)) error {
	if front != nil {
		front.mu.Lock()
		defer front.mu.Unlock()
	}
	group := unix.Getpgrp()
	leaveSession()
	pids, err := start(group, inherited)
	if err != nil {
		return err
	}
	liftLimits()
	for _, pid := range pids {
		command, _ := os.FindProcess(pid) // never fails on Linux
		m.commands = append(m.commands, command)
	}
	if front != nil {
		front.serve(m.Tree)
	}
	return nil
}

// Stopped says that a signal has stopped the first command.
func (m Machines) Stopped(sig unix.Signal) {
	if front != nil {
		go front.mirrorStop(m.Tree, sig)
	}
}

// Release returns once the files of the processes that have ended are released.
func (m Machines) Release() { m.server.files.reap(nil) }

// End gives Wait its status, and kills whatever is left.
func (m Machines) End(status Status) {
	m.status = status
	close(m.ended)
	m.Kill()
}
