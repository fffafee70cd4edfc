package intercept

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"gsiw/internal/intercept/launcher"
)

// ExitFailure is the exit code for a failure of our own, as env(1) has it.
const ExitFailure = 125

// ExitCode returns the exit code for an error from Start or Exec.
func ExitCode(err error) int {
	if e, ok := errors.AsType[*launcher.ExecError](err); ok {
		return e.ExitCode()
	}
	return ExitFailure
}

// Obstacle is something about this machine that stops any command from running.
type Obstacle struct {
	Step   Step
	Cause  string
	Advice string
}

func (o *Obstacle) Error() string { return o.Cause + "; " + o.Advice }

// Step is something that Start must be allowed to do.
type Step int

// The steps, in the order in which Start takes them.
const (
	StepListen Step = iota // install a seccomp filter with a listener
	StepMemory             // reach the memory of a descendant
)

// filterObstacle explains why the launcher could not install the filter.
func filterObstacle(errno unix.Errno) *Obstacle {
	switch errno {
	case unix.EINVAL:
		return &Obstacle{StepListen, "this kernel lacks seccomp listeners with killable waits",
			"use Linux 5.19 or later, built with CONFIG_SECCOMP_FILTER"}
	case unix.EBUSY:
		return &Obstacle{StepListen, "another supervisor already listens to this process's system calls, and Linux allows only one",
			"run outside it, or turn off the container's system call interception"}
	}
	return &Obstacle{StepListen, fmt.Sprintf("cannot install a seccomp filter (%v)", errno),
		"allow the seccomp system call in the container's profile, and run natively, not under gVisor or qemu-user"}
}

// memoryObstacle explains a failure to reach the launcher's memory.
func memoryObstacle(err error) *Obstacle {
	o := &Obstacle{StepMemory, fmt.Sprintf("cannot reach the memory of a child process (%v)", err),
		"mount /proc, and allow process_vm_readv, process_vm_writev and pidfd_open in the container's profile"}
	text, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope")
	switch strings.TrimSpace(string(text)) {
	case "2":
		o.Advice = "run `sudo sysctl kernel.yama.ptrace_scope=1`, or run gsiwd with CAP_SYS_PTRACE"
	case "3":
		o.Advice = "set kernel.yama.ptrace_scope to 1 in /etc/sysctl.d and reboot"
	}
	return o
}
