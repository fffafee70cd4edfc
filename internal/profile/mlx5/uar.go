package mlx5

import (
	"syscall"

	"gsiw/internal/profile"
	"gsiw/internal/profile/mlx5/ring"
	"gsiw/verbs"
)

// The UAR object of <rdma/mlx5_user_ioctl_cmds.h>.
const objectUAR = 0x1008

const (
	attrHandle profile.AttrID = 0x1000 + iota // the first attribute of most methods
	attrUARType
	attrUAROffset
	attrUARLength
	attrUARNumber
)

const (
	uarUncached = 1 // the last type; 0 is BlueFlame
	// maxUARs bounds the words that each poll looks at.
	maxUARs = 1024
)

var uarMethods = map[profile.MethodID]*profile.Method{
	{Object: objectUAR, Method: 0x1000}: {Run: method((*context).allocUAR), Attrs: profile.AttrSpecs{
		attrHandle: profile.Handle, attrUARType: profile.Constant,
		attrUAROffset: profile.Output(8, 8), attrUARLength: profile.Output(4, 4), attrUARNumber: profile.Output(4, 4),
	}},
	{Object: objectUAR, Method: 0x1001}: {Run: destroy[*uar], Attrs: profile.AttrSpecs{attrHandle: profile.Handle}},
}

func method(run func(*context, profile.Ioctl) error) func(profile.Context, profile.Ioctl) error {
	return func(x profile.Context, io profile.Ioctl) error { return run(x.(*context), io) }
}

func destroy[T profile.Object](_ profile.Context, io profile.Ioctl) error {
	if _, err := profile.Lookup[T](io, attrHandle); err != nil {
		return err
	}
	return io.Destroy(attrHandle)
}

func reply[T any](io profile.Ioctl, id profile.AttrID, v T) { io.Reply(id, profile.Bytes(&v)) }

// uar is a profile.Object. Both of its types work alike here.
type uar struct {
	*ring.UAR
	ctx *context
	num uint32
}

func (x *context) allocUAR(io profile.Ioctl) error {
	if kind := profile.Load[uint64](io.In(attrUARType)); kind > uarUncached {
		return unsupported("there are no UARs of type %d", kind)
	}
	if len(x.uars) == maxUARs {
		return verbs.Errorf(syscall.ENOMEM, "the context has its %d UARs", maxUARs)
	}
	page, err := x.rings.NewUAR()
	if err != nil {
		return err
	}
	u := &uar{UAR: page, ctx: x, num: 1}
	for x.uars[u.num] != nil {
		u.num++
	}
	x.uars[u.num] = u
	io.Add(attrHandle, u)
	reply(io, attrUAROffset, page.Offset)
	reply(io, attrUARLength, uint32(len(page.Bytes)))
	reply(io, attrUARNumber, u.num)
	return nil
}

func (*uar) Destroy() error { return nil }

func (u *uar) Close() {
	u.UAR.Close()
	delete(u.ctx.uars, u.num)
}
