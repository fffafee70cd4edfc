package netdev

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// A Watcher notices changes to interfaces and their addresses.
type Watcher struct{ socket *os.File }

// Watch starts to collect changes. Call it before Read, so that none falls between.
func Watch() (*Watcher, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("watch the network interfaces: %w", err)
	}
	const groups = unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups}); err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("watch the network interfaces: %w", err)
	}
	return &Watcher{socket: os.NewFile(uintptr(fd), "rtnetlink")}, nil
}

// Next waits for a change, and returns the network after it. It fails with
// os.ErrClosed after Close.
func (w *Watcher) Next() (Host, error) {
	// Reading everything afresh makes a notice's content, or its loss, of no account.
	var notice [1]byte
	if _, err := w.socket.Read(notice[:]); err != nil && !errors.Is(err, unix.ENOBUFS) {
		return Host{}, err
	}
	return Read()
}

// Close ends the watch.
func (w *Watcher) Close() error { return w.socket.Close() }
