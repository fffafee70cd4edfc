package intercept

import (
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"sync"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"gsiw/internal/procmem"
	"gsiw/internal/uapi"
)

// Identity is what tells a machine from the real one, apart from its devices.
type Identity struct {
	// Hostname is for uname.
	Hostname string
	// Files maps a path to the file that is read in its place.
	Files map[string]string
	// Addrs are what getifaddrs must list, if there are no namespaces.
	Addrs []netip.Prefix
	// Namespaces says that the machine has its own. The kernel's root must have
	// the same path there.
	Namespaces bool
}

// identityTraps do for a machine without namespaces a little of what those would.
func identityTraps() []trap {
	netlink := equals(0, unix.AF_NETLINK).and(equals(2, unix.NETLINK_RDMA).or(equals(2, unix.NETLINK_ROUTE)))
	return []trap{
		{unix.SYS_UNAME, always, (*call).uname},
		{unix.SYS_SOCKET, netlink, func(c *call) result {
			if c.int(2) == unix.NETLINK_ROUTE {
				return c.routeSocket()
			}
			return c.socket()
		}},
	}
}

func (c *call) uname() result {
	var name unix.Utsname
	_ = unix.Uname(&name) // fails only for a bad pointer
	clear(name.Nodename[:])
	copy(name.Nodename[:], c.identity.Hostname)
	if c.copyOut(c.args[0], bytesOf(&name)) != nil {
		return pass
	}
	return status(nil)
}

// openInstead serves the opening of one of Identity.Files.
func (c *call) openInstead(file string, flags int) result {
	fd, err := unix.Open(file, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return status(err)
	}
	defer closeFD(fd)
	return returns(c.listener.addFD(c.id, fd, anyFD, flags&unix.O_CLOEXEC != 0))
}

// All of 127.0.0.0/8 works on lo, but libfabric uses only the addresses that
// getifaddrs lists, and none of an interface with IFF_LOOPBACK. So each of Linux's
// answers to that function gets a datagram of ours in front.

// aliasTable holds those datagrams, by the socket that is about to read them.
type aliasTable struct {
	mu      sync.Mutex
	pending map[uapi.FileID][]byte
}

// routeSocket gives the caller a real socket, but in the window.
func (c *call) routeSocket() result {
	theirs, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/net", c.thread()))
	if ours, _ := os.Readlink("/proc/self/ns/net"); theirs != ours {
		return pass
	}
	fd, err := unix.Socket(unix.AF_NETLINK, c.int(1)|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return pass
	}
	defer closeFD(fd)
	return returns(c.installInWindow(fd, 0, c.int(1)&unix.SOCK_CLOEXEC != 0))
}

// noteDump prepares our part of the answer, if the caller is sending one of getifaddrs's two requests.
func (c *call) noteDump() {
	const maxPending = 1024
	var request struct { // with struct rtgenmsg, which tools such as ip no longer use
		unix.NlMsghdr
		family uint8
	}
	if len(c.identity.Addrs) == 0 || c.args[2] != uint64(len(bytesOf(&request))) || procmem.Peek(c.thread(), c.args[1], bytesOf(&request)) != nil ||
		request.Type != unix.RTM_GETLINK && request.Type != unix.RTM_GETADDR || request.family != unix.AF_UNSPEC {
		return
	}
	id, _, _ := c.processes.identify(c.thread(), c.int(0))
	port, ok := routePort(id)
	if !ok {
		return
	}
	var datagram []byte
	for i, addr := range c.identity.Addrs {
		datagram = append(datagram, describeAlias(request.NlMsghdr, port, i, addr)...)
	}
	c.aliases.mu.Lock()
	defer c.aliases.mu.Unlock()
	if c.aliases.pending == nil || len(c.aliases.pending) >= maxPending { // of readers that use no recvmsg
		c.aliases.pending = map[uapi.FileID][]byte{}
	}
	c.aliases.pending[id] = datagram
}

// describeAlias returns the link or the address of lo:N. Ioctls take that name for lo's.
func describeAlias(request unix.NlMsghdr, port uint32, n int, addr netip.Prefix) []byte {
	const firstIndex = 1 << 30
	name := nl.ZeroTerminated(fmt.Sprint("lo:", n))
	m := nl.NetlinkRequest{NlMsghdr: unix.NlMsghdr{Type: unix.RTM_NEWLINK, Flags: unix.NLM_F_MULTI, Seq: request.Seq, Pid: port}}
	if request.Type == unix.RTM_GETLINK {
		m.AddData(&nl.IfInfomsg{IfInfomsg: unix.IfInfomsg{Type: unix.ARPHRD_VOID, Index: int32(firstIndex + n), Flags: unix.IFF_UP | unix.IFF_RUNNING}})
		m.AddData(nl.NewRtAttr(unix.IFLA_IFNAME, name))
		return m.Serialize()
	}
	m.Type = unix.RTM_NEWADDR
	m.AddData(&nl.IfAddrmsg{IfAddrmsg: unix.IfAddrmsg{Family: unix.AF_INET, Prefixlen: uint8(addr.Bits()), Index: uint32(firstIndex + n)}})
	m.AddData(nl.NewRtAttr(unix.IFA_ADDRESS, addr.Addr().AsSlice()))
	m.AddData(nl.NewRtAttr(unix.IFA_LABEL, name))
	return m.Serialize()
}

// routePort returns the address of a socket, if that is a bound one of NETLINK_ROUTE.
func routePort(id uapi.FileID) (uint32, bool) {
	const protocol, port, inode = 1, 2, 9 // columns
	table, _ := os.ReadFile("/proc/net/netlink")
	for line := range strings.Lines(string(table)) {
		if f := strings.Fields(line); len(f) > inode && f[inode] == strconv.FormatUint(id.Ino, 10) && f[protocol] == "0" {
			n, _ := strconv.ParseUint(f[port], 10, 32)
			return uint32(n), n != 0
		}
	}
	return 0, false
}

// receiveAliases serves a recvmsg, if such a datagram awaits it.
func (c *call) receiveAliases() result {
	c.aliases.mu.Lock()
	defer c.aliases.mu.Unlock()
	if len(c.aliases.pending) == 0 {
		return pass
	}
	id, _, _ := c.processes.identify(c.thread(), c.int(0))
	datagram := c.aliases.pending[id]
	delete(c.aliases.pending, id)
	var msg struct {
		messageHead
		Control, ControlLen, Flags uint64
	}
	var room iovec
	if datagram == nil || c.int(2) != 0 || procmem.Peek(c.thread(), c.args[1], bytesOf(&msg)) != nil || procmem.Peek(c.thread(), msg.Iov, bytesOf(&room)) != nil {
		return pass
	}
	size := min(uint64(len(datagram)), room.Len)
	if msg.ControlLen, msg.Flags = 0, 0; size < uint64(len(datagram)) {
		msg.Flags = unix.MSG_TRUNC
	}
	err := c.copyOut(room.Base, datagram[:size])
	if msg.Name != 0 && err == nil {
		kernel := bytesOf(&unix.RawSockaddrNetlink{Family: unix.AF_NETLINK})
		err = c.copyOut(msg.Name, kernel[:min(uint32(msg.NameLen), unix.SizeofSockaddrNetlink)])
		msg.NameLen = unix.SizeofSockaddrNetlink
	}
	if err == nil {
		err = c.copyOut(c.args[1], bytesOf(&msg))
	}
	return returns(int(size), err)
}
