package router

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"gsiw/internal/cluster/conduit"
	"gsiw/internal/cluster/node"
)

// noProcess, as the socket for boot, asks only for a trial of the namespaces.
const noProcess = -1

func (n *network) boot(m Machine, socket int) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so that the thread ends with the node
		var pid int
		err := enter(m)
		if err == nil {
			err = n.plug(m)
		}
		if err == nil && socket != noProcess {
			pid, err = startWithoutPrivilege(socket)
		}
		if result <- err; pid != 0 {
			_, _ = unix.Wait4(pid, nil, 0, nil)
		}
	}()
	return <-result
}

// enter moves this thread into new namespaces.
func enter(m Machine) error {
	if err := unix.Unshare(unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC); err != nil {
		return fmt.Errorf("create namespaces: %w", err)
	}
	if err := unix.Sethostname([]byte(m.Name)); err != nil {
		return fmt.Errorf("set the host name: %w", err)
	}
	// Mounts still come in from the machine, and none go out.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("detach the mounts: %w", err)
	}
	// Sysfs shows the network of whoever mounted it. It may not be less restricted than the old one.
	var old unix.Statfs_t
	_ = unix.Statfs("/sys", &old)
	if err := cover("/sys", "sysfs", uintptr(old.Flags&unix.ST_RDONLY)|unix.MS_NOEXEC, "/sys/fs/cgroup"); err != nil {
		return err
	}
	return cover("/dev/shm", "tmpfs", 0, m.Shared)
}

// cover mounts a new file system on dir. What was at keep, if that is inside, stays.
func cover(dir, kind string, flags uintptr, keep string) error {
	kept, missing := os.OpenFile(keep, unix.O_PATH, 0)
	defer func() { _ = kept.Close() }()
	err := unix.Mount(kind, dir, kind, flags|unix.MS_NOSUID|unix.MS_NODEV, "")
	if err == nil && missing == nil && strings.HasPrefix(keep, dir+"/") {
		if err = os.MkdirAll(keep, 0o700); err == nil {
			err = unix.Mount(fmt.Sprint("/proc/self/fd/", kept.Fd()), keep, "", unix.MS_BIND|unix.MS_REC, "")
		}
	}
	if err != nil {
		return fmt.Errorf("mount %s: %w", dir, err)
	}
	return nil
}

// startWithoutPrivilege leaves behind the capabilities that the user namespace gave us.
func startWithoutPrivilege(socket int) (pid int, err error) {
	header, held := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	if err := unix.Capget(&header, &held[0]); err != nil {
		return 0, err
	}
	held[0].Inheritable, held[1].Inheritable = 0, 0 // which empties the ambient set
	if err := unix.Capset(&header, &held[0]); err != nil {
		return 0, err
	}
	return conduit.Spawn(node.Name, socket, syscall.SysProcAttr{})
}
