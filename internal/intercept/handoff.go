package intercept

import "golang.org/x/sys/unix"

// A trapped call is quickest if the worker runs on its caller's CPU, and then
// hands that back: no idle CPU has to be woken, and no program that spins has
// to be preempted. From 6.6 Linux does that on request, but in both directions
// at once. A caller from another CPU would then be woken on the worker's, and
// two programs that spin would share that until the next tick.

// wakeOnSameCPU switches the hand-off, and reports whether Linux has it.
func (l listener) wakeOnSameCPU(on bool) bool {
	var flags uintptr
	if on {
		flags = unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP
	}
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(l), unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, flags)
	return errno == 0
}

// sleepCount is how many times a thread has slept.
type sleepCount int64

// update reports whether this thread has slept since the last update.
func (n *sleepCount) update() bool {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_THREAD, &usage) // fails only for a bad argument
	before := *n
	*n = sleepCount(usage.Nvcsw)
	return *n != before
}

// respond is listener.send, but leaves a caller on its own CPU unless the
// worker has borrowed that.
func (c *call) respond(r response) bool {
	if c.handsOff && !c.borrowedCPU {
		c.listener.wakeOnSameCPU(false)
		defer c.listener.wakeOnSameCPU(true)
	}
	return c.listener.send(r)
}
