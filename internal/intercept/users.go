package intercept

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// users serves programs that change user under a root without CAP_SYS_PTRACE, as
// in a default container. Linux lets a thread reach those that have its own ids,
// and root may take any.
type users struct {
	mixed atomic.Bool // some program may have other ids than ours
	said  sync.Once
}

// capabilities are the argument of capget and capset.
type capabilities [2]unix.CapUserData

func threadCapabilities() (c capabilities) {
	_ = unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &c[0]) // fails only for a bad argument
	return c
}

func (c *capabilities) set() {
	_ = unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &c[0])
}

// ReachesOtherUsers is false if programs could change user, and then hide from us.
func ReachesOtherUsers() bool {
	held := threadCapabilities()[0].Effective
	return held&(1<<unix.CAP_SETUID) == 0 || held&(1<<unix.CAP_SYS_PTRACE) != 0
}

// userTraps tell us when it becomes worth asking whose each call is.
func userTraps() (traps []trap) {
	if ReachesOtherUsers() {
		return nil
	}
	for _, nr := range []int{unix.SYS_SETUID, unix.SYS_SETREUID, unix.SYS_SETRESUID, unix.SYS_SETGID, unix.SYS_SETREGID, unix.SYS_SETRESGID} {
		traps = append(traps, trap{nr, always, func(c *call) result {
			c.users.mixed.Store(true)
			return pass
		}})
	}
	return traps
}

// as calls f with the real and file system ids of the thread tid.
func (u *users) as(tid int, f func()) {
	var st unix.Stat_t
	if u.mixed.Load() && unix.Stat(fmt.Sprint("/proc/", tid), &st) == nil {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		held, uid, gid := threadCapabilities(), os.Getuid(), os.Getgid()
		take := func(uid, gid int) {
			const unchanged = ^uintptr(0)
			// The library's calls would change every thread.
			_, _, _ = unix.RawSyscall(unix.SYS_SETRESGID, uintptr(gid), unchanged, unchanged)
			_, _, _ = unix.RawSyscall(unix.SYS_SETRESUID, uintptr(uid), unchanged, unchanged)
			_, _ = unix.Setfsgid(gid), unix.Setfsuid(uid)
			held.set() // setfsuid drops those that we need for our own files
		}
		if int(st.Uid) != uid || int(st.Gid) != gid {
			take(int(st.Uid), int(st.Gid))
			defer take(uid, gid)
		}
	}
	f()
}

// sayHidden explains, once, why a program that wants a device gets none.
func (c *call) sayHidden() {
	c.users.said.Do(func() {
		name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", c.thread()))
		advice := "run gsiwd as root"
		if os.Geteuid() == 0 {
			advice = "give the container --cap-add SYS_PTRACE"
		}
		c.log.Warn(fmt.Sprintf("%q (pid %d) gets no devices: it has changed user or made itself non-dumpable, and gsiwd lacks CAP_SYS_PTRACE; %s",
			strings.TrimSuffix(string(name), "\n"), c.thread(), advice))
	})
}
