package mlx5

import (
	"math/bits"
	"syscall"

	"gsiw/internal/nic"
	"gsiw/internal/nic/model"
	"gsiw/internal/nic/numbers"
	"gsiw/internal/profile"
	"gsiw/internal/profile/mlx5/prm"
	"gsiw/internal/profile/mlx5/ring"
	"gsiw/verbs"
)

// context is a profile.Context.
type context struct {
	profile.Base
	env   *profile.Env
	rings *ring.Owner
	devx  bool

	// What firmware commands can name.
	uars     map[uint32]*uar
	umems    map[uint32]*umem
	cqs      map[uint32]*nic.CQ
	srqs     map[uint32]*nic.SRQ
	lastUMEM uint32
}

func unsupported(format string, args ...any) error {
	return verbs.Errorf(syscall.EOPNOTSUPP, format, args...)
}

func invalid(format string, args ...any) error { return verbs.Errorf(syscall.EINVAL, format, args...) }

func open(env *profile.Env, c *profile.Call) (profile.Context, error) {
	req := profile.Load[contextReq](c.In)
	switch {
	case req.Flags&contextDEVX != 0 && !env.Model().Has(model.FeatureDEVX):
		return nil, profile.Routine{Err: unsupported("%s has no DEVX", env.Device().Name())} // every open asks for it first
	case req.Flags&^contextDEVX != 0:
		return nil, unsupported("the context's flags %#x are unknown", req.Flags)
	case req.LibraryCaps&libraryDynamicUAR == 0 || req.MaxCQEVersion < cqeVersion:
		return nil, unsupported("the mlx5 provider is older than rdma-core 29, and cannot allocate its own UARs")
	}
	rings, err := ring.NewOwner(env)
	if err != nil {
		return nil, err
	}
	const (
		cacheLine = 64 // the spacing of records
		maxQueue  = 1 << prm.LogMaxQueue
	)
	profile.Store(c.Out, contextResp{
		QPTableSize: powerOfTwo(numbers.First + env.Limits().MaxQP), BlueFlameSize: ring.BlueFlameSize, CacheLineSize: cacheLine,
		MaxSendWQE: prm.MaxSendWQE, MaxRecvWQE: prm.MaxRecvWQE, MaxSendBlocks: maxQueue, MaxRecvWR: maxQueue, MaxSRQWR: maxQueue,
		Ports: uint16(len(env.Device().Ports())), Mask: hasClock, Length: uint32(min(len(c.Out), profile.Sizeof[contextResp]())),
		CQEVersion: cqeVersion, Commands: answersCreateAH, ClockInfo: clockInfoV1,
		LogUARSize: uint32(bits.TrailingZeros(ring.UARSize)), UARsPerPage: 1,
	})
	return &context{
		env: env, rings: rings, devx: req.Flags != 0,
		uars: map[uint32]*uar{}, umems: map[uint32]*umem{}, cqs: map[uint32]*nic.CQ{}, srqs: map[uint32]*nic.SRQ{},
	}, nil
}

func (x *context) Close() { x.rings.Close() }

func (x *context) ethernet() bool { return x.env.Model().Transport == verbs.RoCE }

func (x *context) AllocPD(c *profile.Call, pd *nic.PD) error {
	profile.Store(c.Out, numberResp{pd.Num()})
	return nil
}

// CreateAH makes up a locally administered address. The device routes by GID, but
// a provider that is given no MAC looks for a neighbour on the real network.
func (x *context) CreateAH(c *profile.Call, ah *nic.AH) error {
	gid := ah.Attr().DGID
	profile.Store(c.Out, createAHResp{
		Length: uint32(profile.Sizeof[createAHResp]()), MAC: [6]byte{2, 0, gid[12], gid[13], gid[14], gid[15]},
	})
	return nil
}

// The provider sends the sizes of its rings. These give the least request that it rounds up so far.

func (x *context) AskedEntries(sent uint32) uint32 { return sent/2 + sent%2 }

func (x *context) AskedCap(sent verbs.QPCap) verbs.QPCap {
	// Inline data gets all the room of the SGEs, and of the padding to a block.
	if sent.MaxInline/prm.UnitSize < sent.MaxSendSGE+prm.BlockSize/prm.UnitSize {
		sent.MaxInline = 0
	} else {
		sent.MaxInline -= min(sent.MaxInline, prm.BlockSize-1)
	}
	return sent
}

// AskedSRQ allows for the spare entries of an SRQ, which double it before it is rounded up.
func (x *context) AskedSRQ(sent nic.SRQAttr) nic.SRQAttr {
	sent.MaxWR, sent.MaxSGE = max(x.AskedEntries(sent.MaxWR)/2, 1), x.AskedEntries(sent.MaxSGE)
	return sent
}

func powerOfTwo(n uint32) uint32 { return 1 << bits.Len32(max(n, 1)-1) }
