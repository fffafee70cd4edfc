package uverbs

import (
	"cmp"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"gsiw/internal/check"
	"gsiw/internal/nic"
	"gsiw/internal/nic/model"
	"gsiw/internal/profile"
	"gsiw/internal/uapi"
	"gsiw/mr"
	"gsiw/verbs"
)

// stateless is an object for which a profile keeps nothing.
type stateless struct{}

func (stateless) close() {}

type domain struct {
	*nic.PD
	stateless
}

func (c *call) allocPD(*none) (allocPDResp, error) {
	pd, err := c.ctx.AllocPD()
	if err != nil {
		return allocPDResp{}, err
	}
	h, err := c.addIf(c.driver.AllocPD(&c.private, pd), &domain{PD: pd})
	return allocPDResp{h}, err
}

// addIf is add for an object that the profile may have refused.
func (c *call) addIf(refusal error, o uobject) (handle, error) {
	if refusal != nil {
		_ = o.Destroy() // nothing can be using it yet
		return 0, refusal
	}
	return c.add(o), nil
}

func (c *call) deallocPD(req *handleReq) (none, error) {
	_, err := destroy[*domain](c, req.Handle)
	return none{}, err
}

// registration is a region, or the memory of a queue.
type registration interface {
	uobject
	registered()
}

type region struct {
	*nic.MR
	stateless
}

// queueMemory is a registration that the profile has claimed.
type queueMemory struct {
	file    *File
	release func()
}

func (*region) registered()      {}
func (*queueMemory) registered() {}

func (*queueMemory) Destroy() error { return nil }

func (m *queueMemory) close() {
	m.file.claimed--
	m.release()
}

// The two halves of enum ib_uverbs_access_flags. A device may ignore the second.
const (
	engineAccess                = verbs.FlushPersistent<<1 - 1
	accessOptional verbs.Access = 1<<30 - 1<<20
)

// checkAccess returns the flags that the engine acts on.
func (c *call) checkAccess(a verbs.Access) (verbs.Access, error) {
	m := c.dev.Model()
	refused := m.Quirks.RefusedAccess
	if !m.Opcodes.Has(verbs.Flush) {
		refused |= verbs.FlushGlobal | verbs.FlushPersistent
	}
	switch err := (mr.Layout{Access: a}).Check(); {
	case err != nil:
		return 0, err
	case a&^(engineAccess|accessOptional) != 0:
		return 0, verbs.Errorf(unix.EINVAL, "access flags %#x include unknown ones", a)
	case a&verbs.OnDemand != 0 && !m.Has(model.FeatureODP):
		return 0, verbs.Errorf(unix.EOPNOTSUPP, "%s does not support on-demand paging", c.dev.Name())
	case a&refused != 0:
		return 0, verbs.Errorf(unix.EOPNOTSUPP, "%s does not support access flags %#x", c.dev.Name(), a&refused)
	}
	return a & engineAccess, nil
}

func checkOffset(l mr.Layout) error {
	if page := uint64(os.Getpagesize()); l.Addr%page != l.IOVA%page {
		return verbs.Errorf(unix.EINVAL, "iova %#x and address %#x are at different offsets in their pages", l.IOVA, l.Addr)
	}
	return nil
}

// checkLayout stands in for pinning the pages, and fails where that would.
func checkLayout(l *mr.Layout) error {
	const writes = verbs.LocalWrite | verbs.RemoteWrite | verbs.RemoteAtomic | verbs.WindowBind
	page := uint64(os.Getpagesize())
	switch err := l.Check(); {
	case err != nil:
		return err
	case l.Addr%page+l.Length == 0:
		return verbs.Errorf(unix.EINVAL, "the region covers no page")
	case l.Access&verbs.FlushPersistent != 0:
		err := verbs.Errorf(unix.EINVAL, "IBV_ACCESS_FLUSH_PERSISTENT needs persistent memory, and gsiwd takes no memory for that")
		if l.Length > 0 {
			err = cmp.Or(l.Memory.(uapi.Process).CheckRange(l.Addr, l.Length, l.Access&writes != 0), err)
		}
		return err
	case l.Length == 0 || l.Access&verbs.OnDemand != 0:
		return nil
	}
	pinned, err := l.Memory.(uapi.Process).Pin(l.Addr, l.Length, l.Access&writes != 0)
	if err == nil {
		l.Memory = pinned
	}
	return err
}

func (c *call) regMR(req *regMRReq) (resp regMRResp, err error) {
	l := mr.Layout{Memory: c.caller.Process(), Addr: req.Start, Length: req.Length, IOVA: req.IOVA}
	l.Access, err = c.checkAccess(req.Access)
	if err = cmp.Or(checkOffset(l), err); err != nil {
		return resp, err
	}
	if c.unlocked(func() { err = checkLayout(&l) }); err != nil {
		return resp, err
	}
	pd, err := lookup[*domain](c, req.PD)
	if err != nil {
		return resp, err
	}
	if m, err := c.claim(l); m != nil {
		return regMRResp{Handle: c.add(m)}, nil
	} else if err != nil {
		return resp, err
	}
	m, err := c.check.Register(c.ctx, l, req.Access, pd.Register)
	if err != nil {
		return resp, err
	}
	resp.LKey, resp.RKey = m.Key(), m.RKey()
	resp.Handle, err = c.addIf(c.driver.RegMR(&c.private, m), &region{MR: m})
	return resp, err
}

// claim offers a registration to the profile. It returns nil for an ordinary one.
func (c *call) claim(l mr.Layout) (*queueMemory, error) {
	const maxClaims = 1 << 20
	if c.claimed == maxClaims {
		return nil, verbs.Errorf(unix.ENOMEM, "the context has registered the memory of %d queues", c.claimed)
	}
	release, err := c.driver.ClaimMR(&c.private, l.Addr, l.Length)
	if release == nil {
		return nil, err
	}
	c.claimed++
	return &queueMemory{c.File, release}, nil
}

func (c *call) reregMR(req *reregMRReq) (resp reregMRResp, err error) {
	switch {
	case req.Flags == 0:
		return resp, verbs.Errorf(unix.EINVAL, "the flags ask for no change")
	case req.Flags&^(reregTranslation|reregPD|reregAccess) != 0:
		return resp, verbs.Errorf(unix.EOPNOTSUPP, "flags %#x ask for an unknown change", req.Flags)
	}
	m, err := lookup[*region](c, req.MR)
	if err != nil {
		return resp, err
	}
	pd, l := &domain{PD: m.PD()}, m.Layout()
	if req.Flags&reregTranslation != 0 {
		l.Memory, l.Addr, l.Length, l.IOVA = c.caller.Process(), req.Start, req.Length, req.IOVA
	}
	if req.Flags&reregAccess != 0 {
		l.Access, err = c.checkAccess(req.Access)
	}
	if err == nil && req.Flags&reregPD != 0 {
		pd, err = lookup[*domain](c, req.PD)
	}
	if err == nil {
		err = cmp.Or(checkOffset(l), checkLayout(&l))
	}
	if err == nil {
		err = c.check.Reregister(c.ctx, m.MR, pd.PD, l, check.Reregistration{
			NewPages: req.Flags&reregTranslation != 0, NewAccess: req.Flags&reregAccess != 0, Access: req.Access,
		})
	}
	return reregMRResp{m.Key(), m.RKey()}, err
}

func (c *call) deregMR(req *handleReq) (none, error) {
	_, err := destroy[registration](c, req.Handle)
	if uapi.Errno(err) == unix.EBUSY && c.quirks().BoundRegionIsInvalid {
		err = verbs.Errorf(unix.EINVAL, "%v", err)
	}
	return none{}, err
}

func (c *call) queryMR(args attrs) error {
	m, err := lookup[*region](c, args[attrMR].handle())
	if err != nil {
		return err
	}
	replyValue(c, args[attrMRLKey], m.Key())
	replyValue(c, args[attrMRRKey], m.RKey())
	replyValue(c, args[attrMRLength], m.Layout().Length)
	replyValue(c, args[attrMRIOVA], m.Layout().IOVA)
	return nil
}

// enum ib_uverbs_advise_mr_advice, and its one flag.
const (
	advisePrefetchWrite   = 1
	advisePrefetchNoFault = 2
	adviseFlush           = 1 << 0
)

// adviseMR has no pages to fetch, but fails where fetching them would.
func (c *call) adviseMR(args attrs) error {
	advice, flags, list := args[attrAdvice].number(), args[attrAdviseFlags].number(), args[attrAdviseSGEs].in
	size := profile.Sizeof[verbs.SGE]()
	pd, err := lookup[*domain](c, args[attrAdvisePD].handle())
	switch {
	case err != nil:
		return err
	case flags&^adviseFlush != 0 || len(list)%size != 0:
		return verbs.Errorf(unix.EINVAL, "the advice has unknown flags, or a part of an SGE")
	case advice > advisePrefetchNoFault || !c.dev.Model().Has(model.FeatureODP):
		return verbs.Errorf(unix.EOPNOTSUPP, "%s does not support advice %d", c.dev.Name(), advice)
	}
	write := advice == advisePrefetchWrite
	ranges, err := c.pagedRanges(pd.PD, list, write)
	if err != nil || flags&adviseFlush == 0 || advice == advisePrefetchNoFault {
		return err
	}
	c.unlocked(func() {
		for i := 0; err == nil && i < len(ranges); i++ {
			err = ranges[i].Memory.(uapi.Process).CheckRange(ranges[i].Addr, ranges[i].Length, write)
		}
	})
	return err
}

// pagedRanges finds the memory that a list of SGEs names in on-demand regions.
func (c *call) pagedRanges(pd *nic.PD, list []byte, write bool) (ranges []mr.Layout, err error) {
	paged := map[verbs.Key]mr.Layout{}
	for _, o := range c.objects {
		if m, ok := o.(*region); ok && m.PD() == pd && m.Layout().Access&verbs.OnDemand != 0 {
			paged[m.Key()] = m.Layout()
		}
	}
	for raw := range slices.Chunk(list, profile.Sizeof[verbs.SGE]()) {
		sge := profile.Load[verbs.SGE](raw)
		l, ok := paged[sge.LKey]
		offset := sge.Addr - l.IOVA
		switch {
		case !ok:
			return nil, verbs.Errorf(unix.ENOENT, "the PD has no on-demand region with key %v", sge.LKey)
		case write && l.Access&verbs.LocalWrite == 0:
			return nil, verbs.Errorf(unix.EPERM, "region %v cannot be written", sge.LKey)
		case offset > l.Length || uint64(sge.Length) > l.Length-offset:
			return nil, verbs.Errorf(unix.EFAULT, "%d bytes at %#x are outside region %v", sge.Length, sge.Addr, sge.LKey)
		}
		ranges = append(ranges, mr.Layout{Memory: l.Memory, Addr: l.Addr + offset, Length: uint64(sge.Length)})
	}
	return ranges, nil
}

type window struct {
	*nic.MW
	stateless
}

func (c *call) allocMW(req *allocMWReq) (allocMWResp, error) {
	pd, err := lookup[*domain](c, req.PD)
	if err != nil {
		return allocMWResp{}, err
	}
	w, err := pd.AllocMW(mr.WindowType(req.Type))
	if err != nil {
		return allocMWResp{}, err
	}
	return allocMWResp{c.add(&window{MW: w}), w.Key()}, nil
}

func (c *call) deallocMW(req *handleReq) (none, error) {
	_, err := destroy[*window](c, req.Handle)
	return none{}, err
}
