package mlx5

import (
	"syscall"

	"gsiw/internal/profile"
	"gsiw/internal/profile/mlx5/ring"
	"gsiw/verbs"
)

const attrUARType, attrUAROffset, attrUARLength, attrUARNumber = first + 1, first + 2, first + 3, first + 4

const (
	uarUncached = 1 // the last type; 0 is BlueFlame
	// maxUARs bounds the words that each poll looks at.
	maxUARs = 1024
)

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

func (u *uar) Core() any    { return u }
func (*uar) Destroy() error { return nil }

func (u *uar) Close() {
	u.UAR.Close()
	delete(u.ctx.uars, u.num)
}
