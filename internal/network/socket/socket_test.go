package socket

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	insideVariable = "GSIW_LINK_TEST_INSIDE"
	patience       = time.Minute
)

var ip = netip.MustParseAddr

// TestMain runs the tests again in a network namespace of their own, where
// port 4791 is free and multicast goes nowhere else.
func TestMain(m *testing.M) {
	var err error
	if os.Getenv(insideVariable) == "" {
		err = runInside()
	} else if err = makeNetwork(); err == nil {
		os.Exit(m.Run())
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		os.Exit(exit.ExitCode())
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "these tests need root or a user namespace, to make a network:", err)
		os.Exit(1)
	}
}

func runInside() error {
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env = append(os.Environ(), insideVariable+"=1")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	return cmd.Run()
}

// makeNetwork brings up lo, and a pair of interfaces on one cable.
func makeNetwork() error {
	err := netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "left", MTU: 9000}, PeerName: "right"})
	for name, prefixes := range map[string][]string{
		"lo":    {"fd00::2/128", "fd00::3/128"},
		"left":  {"192.0.2.2/24", "fe80::2/64", "fe80::4/64"},
		"right": {"fe80::3/64"},
	} {
		link, missing := netlink.LinkByName(name)
		if missing != nil {
			return errors.Join(err, missing)
		}
		err = errors.Join(err, netlink.LinkSetUp(link))
		for _, text := range prefixes {
			p := netip.MustParsePrefix(text)
			subnet := &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
			err = errors.Join(err, netlink.AddrAdd(link, &netlink.Addr{IPNet: subnet, Flags: unix.IFA_F_NODAD}))
		}
	}
	// IPv6 starts on an interface some time after its carrier does.
	for deadline := time.Now().Add(patience); err == nil && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		var routes []netlink.Route
		_, groups, _ := net.ParseCIDR("ff00::/8")
		routes, err = netlink.RouteListFiltered(netlink.FAMILY_V6, &netlink.Route{Table: unix.RT_TABLE_LOCAL, Dst: groups},
			netlink.RT_FILTER_TABLE|netlink.RT_FILTER_DST)
		if len(routes) >= 2 {
			break
		}
	}
	return err
}

func next[T any](t testing.TB, c <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(patience):
		t.Fatalf("no %T came", v)
	}
	return v
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
