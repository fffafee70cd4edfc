package harness

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"gsiw/internal/netdev"
)

// The interface that a sandbox's first private device borrows, and its address.
// Without namespaces they are the machine's own, so a test that would use them
// on a real socket calls [Sandbox.NeedNamespace] first.
var (
	MainInterface = "eth0"
	MainAddr      = "198.51.100.1"
)

// haveNamespaces says whether sandboxes get networks of their own.
var haveNamespaces bool

const sandboxNamespaces = unix.CLONE_NEWNET | unix.CLONE_NEWNS

// chooseNetwork tries to make namespaces, and otherwise settles for the real network.
func chooseNetwork() error {
	tried := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so that the thread ends here
		tried <- unix.Unshare(sandboxNamespaces)
	}()
	if haveNamespaces = <-tried == nil; haveNamespaces {
		return nil
	}
	host, err := netdev.Read()
	MainInterface, MainAddr = host.Main().Name, "127.0.0.1"
	if addr, ok := host.Main().IPv4(); ok {
		MainAddr = addr.String()
	}
	return err
}

// realNetwork is taken in turns by tests that cannot have a namespace.
var realNetwork struct {
	turn   sync.Mutex
	holder sync.Map // the test whose turn it is, which may make several sandboxes
}

func takeRealNetwork(t testing.TB) {
	for name := t.Name(); name != "."; name = filepath.Dir(name) {
		if _, held := realNetwork.holder.Load(name); held {
			return
		}
	}
	realNetwork.turn.Lock()
	realNetwork.holder.Store(t.Name(), true)
	t.Cleanup(func() {
		realNetwork.holder.Delete(t.Name())
		realNetwork.turn.Unlock()
	})
}

func (s *Sandbox) isolate() {
	s.t.Helper()
	if !haveNamespaces {
		takeRealNetwork(s.t)
		return
	}
	s.Do(func() (err error) {
		if err := unix.Unshare(sandboxNamespaces); err != nil {
			return err
		}
		if s.network, err = os.Readlink("/proc/thread-self/ns/net"); err != nil {
			return err
		}
		// /sys/class/net shows the network of whoever mounted it. A container may
		// refuse the mount, and then only programs that look there are misled.
		if unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "") == nil {
			_ = unix.Mount("sysfs", "/sys", "sysfs", 0, "")
		}
		// Programs must not inherit the capabilities of a user namespace.
		if err := unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0); err != nil {
			return err
		}
		return addInterfaces()
	})
}

func addInterfaces() error {
	// Without this an IPv6 address is unusable for its first second.
	_ = os.WriteFile("/proc/sys/net/ipv6/conf/default/accept_dad", []byte("0"), 0)
	main := &netlink.Veth{LinkAttrs: netlink.NewLinkAttrs(), PeerName: "stub0"}
	main.Name = MainInterface
	if err := netlink.LinkAdd(main); err != nil {
		return fmt.Errorf("adding a veth pair: %w", err)
	}
	for _, name := range []string{"lo", main.PeerName, main.Name} {
		if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: name}}); err != nil {
			return fmt.Errorf("bringing %s up: %w", name, err)
		}
	}
	return netlink.AddrAdd(main, &netlink.Addr{IPNet: &net.IPNet{IP: net.ParseIP(MainAddr), Mask: net.CIDRMask(24, 32)}})
}

// NeedNamespace stops a test that must not run on the real network, if it has
// no other. In CI that is a failure.
func (s *Sandbox) NeedNamespace() {
	s.t.Helper()
	const why = "this test needs a network namespace: run it as root, or allow unprivileged user namespaces"
	switch {
	case haveNamespaces:
	case os.Getenv("CI") != "":
		s.t.Fatal(why)
	default:
		s.t.Skip(why)
	}
}

// Join links two sandboxes with a veth pair. Each end is called name, is up,
// and has the given address, such as "203.0.113.1/24".
func (s *Sandbox) Join(other *Sandbox, name, addr, otherAddr string) {
	s.t.Helper()
	s.NeedNamespace()
	var there *os.File
	other.Do(func() (err error) {
		there, err = os.Open("/proc/thread-self/ns/net")
		return err
	})
	s.Do(func() error {
		veth := &netlink.Veth{LinkAttrs: netlink.NewLinkAttrs(), PeerName: name, PeerNamespace: netlink.NsFd(there.Fd())}
		veth.Name = name
		return errors.Join(netlink.LinkAdd(veth), there.Close())
	})
	for end, addr := range map[*Sandbox]string{s: addr, other: otherAddr} {
		end.Admin("ip", "addr", "add", addr, "dev", name)
		end.Admin("ip", "link", "set", name, "up")
	}
	for _, end := range []*Sandbox{s, other} {
		end.Await(name+" to carry traffic", func() bool {
			return strings.Contains(end.Exec("ip", "link", "show", name).OK().Stdout, "state UP")
		})
	}
}

// FreePort returns a TCP port that nothing in the sandbox uses. Since each
// sandbox has its own network, a program's default port usually does as well.
func (s *Sandbox) FreePort() (port string) {
	s.t.Helper()
	s.Do(func() error {
		l, err := net.Listen("tcp4", "127.0.0.1:0")
		if err != nil {
			return err
		}
		port = strconv.Itoa(l.Addr().(*net.TCPAddr).Port)
		return l.Close()
	})
	return port
}

// listensOnTCP reports whether a process holds a listening TCP socket.
func listensOnTCP(pid int) bool {
	const stateColumn, inodeColumn, listen = 3, 9, "0A"
	held := map[string]bool{}
	fds, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	for _, fd := range fds {
		target, _ := os.Readlink(fd)
		held[target] = true
	}
	for _, table := range []string{"tcp", "tcp6"} {
		text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/net/%s", pid, table))
		for line := range strings.Lines(string(text)) {
			f := strings.Fields(line)
			if len(f) > inodeColumn && f[stateColumn] == listen && held["socket:["+f[inodeColumn]+"]"] {
				return true
			}
		}
	}
	return false
}
