package uverbs

import (
	"fmt"

	"golang.org/x/sys/unix"

	"gsiw/internal/nic"
	"gsiw/internal/profile"
	"gsiw/verbs"
)

type openXRCDReq struct {
	FD    int32 // or -1
	Flags int32
}

type openQPReq struct {
	UserHandle uint64
	XRCD       handle
	QPN        verbs.QPN
	Type       verbs.QPType
	_          [7]byte
}

type xrcDomain struct {
	*nic.XRCD
	// pin keeps the file's inode number from going to another file, or is -1.
	pin int
}

func (d *xrcDomain) close() {
	if d.pin >= 0 {
		go unix.Close(d.pin) //nolint:errcheck // off the lock, as it may delete the file
	}
}

func (c *call) openXRCD(req *openXRCDReq) (resp handleReq, err error) {
	d := &xrcDomain{pin: -1}
	var file nic.XRCFile
	if req.FD != -1 {
		c.unlocked(func() { file, d.pin, err = c.identifyXRCFile(int(req.FD)) })
	}
	if err == nil {
		d.XRCD, err = c.ctx.OpenXRCD(file, int(req.Flags))
	}
	if err != nil {
		d.close()
		return resp, err
	}
	return handleReq{c.add(d)}, nil
}

func (c *call) identifyXRCFile(fd int) (_ nic.XRCFile, pin int, _ error) {
	id, err := c.caller.Identify(fd)
	if err != nil {
		return nic.XRCFile{}, -1, verbs.Errorf(unix.EBADF, "descriptor %d, which is to name the XRC domain, is not open", fd)
	}
	// A daemon of another user may not open it, and then goes by the number alone.
	pin, _ = unix.Open(fmt.Sprintf("/proc/%d/fd/%d", c.caller.Process().PID(), fd), unix.O_PATH|unix.O_CLOEXEC, 0)
	return nic.XRCFile(id), pin, nil
}

func (c *call) closeXRCD(req *handleReq) (none, error) {
	_, err := destroy[*xrcDomain](c, req.Handle)
	return none{}, err
}

// noRings is the profile's part of a receiving QP of XRC, which may outlive the
// context that made it, and so is nothing to any profile.
type noRings struct{ profile.BaseQP }

func (noRings) Queues() (nic.SendRing, nic.RecvRing) { return nil, nil }
func (noRings) Close()                               {}

// addXRCQP gives a handle to the QP that open makes or finds in a domain.
func (c *call) addXRCQP(xrcd handle, user uint64, open func(*nic.XRCD, func(verbs.Event)) (*nic.OpenQP, error)) (createQPResp, error) {
	d, err := lookup[*xrcDomain](c, xrcd)
	if err != nil {
		return createQPResp{}, verbs.Errorf(unix.EINVAL, "handle %d is not an XRC domain", xrcd)
	}
	q := &queuePair{rings: noRings{}, async: source{element: user}}
	if q.opened, err = open(d.XRCD, c.objectEvents(&q.async)); err != nil {
		return createQPResp{}, err
	}
	q.QP = q.opened.QP
	return createQPResp{Handle: c.add(q), QPN: q.Num()}, nil
}

func (c *call) openQP(req *openQPReq) (createQPResp, error) {
	if req.Type != verbs.XRCRecv {
		return createQPResp{}, verbs.Errorf(unix.EINVAL, "only a QP of type IBV_QPT_XRC_RECV can be opened, not one of %v", req.Type)
	}
	return c.addXRCQP(req.XRCD, req.UserHandle, func(d *nic.XRCD, event func(verbs.Event)) (*nic.OpenQP, error) {
		return d.OpenQP(req.QPN, event)
	})
}
