// Package attach carries a uapi.Kernel over a Unix socket, so that the programs
// of many `gsiwd run --attach` can share the devices of one daemon.
//
// The client keeps the seccomp listener. Being the programs' ancestor, it may
// open their /proc/PID/mem even under Yama, and passes that to the server.
//
// The connection itself carries nothing but lanes: socket pairs, each of which
// takes one call at a time. So a slow call delays no other, and what the kernel
// asks of the caller in the course of a call needs no addressing.
package attach

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"golang.org/x/sys/unix"

	"gsiw/internal/uapi"
)

const (
	// version changes with the protocol, which is private to one build.
	version = 1

	maxLanes   = 64
	maxRequest = 4 << 20
	maxReply   = 1 << 30
	maxFDs     = 2
)

// kind says what a message asks for. Every request gets one kindReply.
type kind uint32

const (
	kindReply kind = iota

	// From the client.
	kindHello      // value: version. Reply: the root; value: 1 if it wants kindChange.
	kindAddProcess // process; value: pid; data: name; fds: mem, maps.
	kindEndProcess // process.
	kindRefresh    // data: path.
	kindNetlink    // process; data. Reply: datagrams, each after its length.
	kindOpen       // process; data: name. Reply: file; fds: backing.
	kindWrite      // process; file; data. Reply: value; extra: undo token, or 0.
	kindIoctl      // process; file; value: address. Reply: as for kindWrite.
	kindUndo       // file; value: token.
	kindRelease    // file.
	kindChange     // process; data: a uapi.Change, as JSON.

	// From the server, before it replies.
	kindInstall  // fds: pipe. Reply: value.
	kindIdentify // value: descriptor. Reply: value and extra: device and inode.
	kindStack    // Reply: data: the frames, as JSON.
)

// wouldBlock stands for uapi.ErrWouldBlock in a message's errno.
const wouldBlock = ^uint32(0)

type (
	processID uint64
	fileID    uint64
)

type message struct {
	kind         kind
	errno        uint32
	process      processID
	file         fileID
	value, extra uint64
	data         []byte // once received, valid until the lane's next receive
	fds          []int  // once received, the receiver's to close
}

func replyWith(value uint64, err error) message {
	if errors.Is(err, uapi.ErrWouldBlock) {
		return message{errno: wouldBlock}
	}
	return message{value: value, errno: uint32(uapi.Errno(err))}
}

// err is the converse of replyWith.
func (m *message) err() error {
	switch m.errno {
	case 0:
		return nil
	case wouldBlock:
		return uapi.ErrWouldBlock
	}
	return unix.Errno(m.errno)
}

// A message's header is its numbers in the order above, then the size of its data.
const headerSize = 48

func (m *message) append(b []byte) []byte {
	b = binary.NativeEndian.AppendUint32(b, uint32(m.kind))
	b = binary.NativeEndian.AppendUint32(b, m.errno)
	for _, n := range [...]uint64{uint64(m.process), uint64(m.file), m.value, m.extra, uint64(len(m.data))} {
		b = binary.NativeEndian.AppendUint64(b, n)
	}
	return append(b, m.data...)
}

func decodeHeader(b []byte) (m message, size uint64) {
	m.kind, m.errno = kind(binary.NativeEndian.Uint32(b)), binary.NativeEndian.Uint32(b[4:])
	next := func() uint64 {
		b = b[8:]
		return binary.NativeEndian.Uint64(b)
	}
	m.process, m.file, m.value, m.extra = processID(next()), fileID(next()), next(), next()
	return m, next()
}

// lane is a blocking stream socket on which the two sides take turns.
type lane struct {
	fd      int
	limit   uint64 // on the data of a message that is received
	in, out []byte
	control []byte
}

func newLane(fd int, limit uint64) *lane {
	return &lane{fd: fd, limit: limit, in: make([]byte, 4096), control: make([]byte, unix.CmsgSpace(4*maxFDs))}
}

func (l *lane) send(m message) error {
	l.out = m.append(l.out[:0])
	var control []byte
	if len(m.fds) > 0 {
		control = unix.UnixRights(m.fds...)
	}
	for rest := l.out; len(rest) > 0; {
		n, err := unix.SendmsgN(l.fd, rest, control, nil, unix.MSG_NOSIGNAL)
		if err == nil {
			rest, control = rest[n:], nil
		} else if err != unix.EINTR {
			return err
		}
	}
	return nil
}

func (l *lane) receive() (message, error) {
	var fds []int
	got, err := l.fill(0, headerSize, &fds)
	if err != nil {
		closeAll(fds)
		return message{}, err
	}
	m, size := decodeHeader(l.in)
	if size > l.limit {
		closeAll(fds)
		return message{}, fmt.Errorf("a message of %d bytes is too long", size)
	}
	end := headerSize + int(size)
	if end > len(l.in) {
		l.in = slices.Grow(l.in, end-len(l.in))[:end]
	}
	if got, err = l.fill(got, end, &fds); err == nil && got > end {
		err = errors.New("a message came out of turn")
	}
	if err != nil {
		closeAll(fds)
		return message{}, err
	}
	m.data, m.fds = l.in[headerSize:end], fds
	return m, nil
}

// fill reads until l.in, which holds got bytes, holds at least want.
func (l *lane) fill(got, want int, fds *[]int) (int, error) {
	for got < want {
		n, size, _, _, err := unix.Recvmsg(l.fd, l.in[got:], l.control, unix.MSG_CMSG_CLOEXEC)
		if err == unix.EINTR {
			continue
		} else if err != nil {
			return got, err
		}
		if *fds = append(*fds, parseFDs(l.control[:size])...); len(*fds) > maxFDs {
			return got, errors.New("a message has too many descriptors")
		}
		if n == 0 {
			return got, io.EOF
		}
		got += n
	}
	return got, nil
}

func parseFDs(control []byte) (fds []int) {
	messages, _ := unix.ParseSocketControlMessage(control)
	for i := range messages {
		more, _ := unix.ParseUnixRights(&messages[i])
		fds = append(fds, more...)
	}
	return fds
}

func closeAll(fds []int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}

// backing is a descriptor that came over a lane.
type backing int

func (b backing) FD() int { return int(b) }
