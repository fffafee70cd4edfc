package intercept

import (
	"encoding/binary"
	"fmt"
	"os"
	"time"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"gsiw/internal/procmem"
)

// signalTraps are the calls that decide which threads we trace.
func signalTraps() []trap {
	// A fault comes from the thread itself, so never in the middle of a call.
	handler := []test{{1, bpf.JumpNotEqual, 0}}
	for _, fault := range []unix.Signal{unix.SIGILL, unix.SIGTRAP, unix.SIGABRT, unix.SIGBUS, unix.SIGFPE, unix.SIGSEGV, unix.SIGSYS} {
		handler = append(handler, test{0, bpf.JumpNotEqual, uint32(fault)})
	}
	attaches := equals(0, unix.PTRACE_TRACEME).or(equals(0, unix.PTRACE_ATTACH)).or(equals(0, unix.PTRACE_SEIZE))
	return []trap{
		{unix.SYS_RT_SIGACTION, condition{handler}, (*call).sigaction},
		{unix.SYS_PTRACE, attaches, (*call).ptrace},
	}
}

// sigaction starts to trace a process that sets a handler without SA_RESTART.
//
// Where that cannot be done, the flag is added to the handler of SIGCHLD at
// least: a shell with many children would otherwise find files missing.
func (c *call) sigaction() result {
	const sigIgn, saRestart, flagsOffset = 1, 0x10000000, 8
	var head [16]byte // sa_handler, sa_flags
	if c.tracer.traces(c.thread()) || procmem.Peek(c.thread(), c.args[1], head[:]) != nil {
		return pass
	}
	handler, flags := binary.NativeEndian.Uint64(head[:]), binary.NativeEndian.Uint64(head[flagsOffset:])
	if handler <= sigIgn || flags&saRestart != 0 || !c.noPtrace && c.tracer.follow(c.thread()) == nil {
		return pass
	}
	if c.restartAll || c.int(0) == int(unix.SIGCHLD) {
		_ = c.copyOut(c.args[1]+flagsOffset, binary.NativeEndian.AppendUint64(nil, flags|saRestart))
	}
	return pass
}

// ptrace lets go of a thread that a debugger wants, since it can have one tracer.
func (c *call) ptrace() result {
	// A thread that cannot stop, such as one that has exited, must not hang the debugger.
	const patience = 2 * time.Second
	if c.int(0) == unix.PTRACE_TRACEME {
		if c.tracer.lend(c.thread()) != nil {
			return status(errRestartAlways) // it stops on the way out, and asks again
		}
		return pass
	}
	var waits []chan struct{}
	for _, tid := range c.threadsMeant(c.int(1)) {
		if free := c.tracer.lend(tid); free != nil {
			waits = append(waits, free)
		}
	}
	own := &call{server: c.server, notification: c.notification}
	go func() {
		deadline := time.Now().Add(patience)
		for _, free := range waits {
			select {
			case <-free:
			case <-time.After(time.Until(deadline)):
			}
		}
		own.answer(pass)
	}()
	return parked
}

// threadsMeant returns the threads that the caller may mean by an id. In a pid
// namespace of its own, that is any of them there.
func (c *call) threadsMeant(id int) (tids []int) {
	namespace := func(tid int) string {
		name, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/pid", tid))
		return name
	}
	theirs := namespace(c.thread())
	if theirs == "" || theirs == namespace(os.Getpid()) {
		return []int{id}
	}
	for _, tid := range c.tracer.threads() {
		if tid != c.thread() && namespace(tid) == theirs {
			tids = append(tids, tid)
		}
	}
	return tids
}
