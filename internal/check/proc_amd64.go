package check

import "golang.org/x/sys/unix"

// The system calls that wait for descriptors.
var (
	pollCalls   = []int{unix.SYS_POLL, unix.SYS_PPOLL}
	selectCalls = []int{unix.SYS_SELECT, unix.SYS_PSELECT6}
	epollCalls  = []int{unix.SYS_EPOLL_WAIT, unix.SYS_EPOLL_PWAIT, unix.SYS_EPOLL_PWAIT2}
)
