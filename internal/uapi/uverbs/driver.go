package uverbs

import (
	"gsiw/internal/nic"
	"gsiw/internal/profile"
	"gsiw/internal/uapi"
)

// findDriverMethod returns a method of the card's own, or nil.
func (f *File) findDriverMethod(id methodID) *method {
	m := f.card.Methods[profile.MethodID(id)]
	if m == nil {
		return nil
	}
	return &method{private: true, verb: m.Verb, attrs: m.Attrs, run: func(c *call, args attrs) error { return m.Run(c.driver, driverCall{c, args}) }}
}

// driverObject is an object of the card's own in the table of handles.
type driverObject struct{ profile.Object }

func (o *driverObject) close() { o.Close() }

// driverCall is a profile.Ioctl.
type driverCall struct {
	c    *call
	args attrs
}

func (d driverCall) Process() profile.Process      { return d.c.private.Process }
func (d driverCall) In(id attrID) []byte           { return d.args[id].in }
func (d driverCall) Room(id attrID) int            { return int(d.args[id].Len) }
func (d driverCall) Reply(id attrID, value []byte) { d.c.replyAttr(d.args[id], value) }
func (d driverCall) KeepReplies()                  { d.c.keepReplies = true }

func (d driverCall) Has(id attrID) bool {
	_, present := d.args[id]
	return present
}

func (d driverCall) Add(id attrID, o profile.Object) {
	d.c.replyObject(d.args[id], uint64(d.c.add(&driverObject{o})))
}

func (d driverCall) Object(id attrID) (any, error) {
	found, err := lookup[uobject](d.c, d.args[id].handle())
	switch o := found.(type) {
	case *driverObject:
		return o.Object, nil
	case *queuePair:
		return o.rings, nil
	case *completionQueue:
		return o.ring, nil
	case *sharedQueue:
		return o.ring, nil
	case *domain:
		return o.PD, nil
	case *region:
		return o.MR, nil
	}
	return nil, err
}

func (d driverCall) Destroy(id attrID) error {
	_, err := destroy[*driverObject](d.c, d.args[id].handle())
	return err
}

func (d driverCall) NewChannel(id attrID) error {
	_, fd, err := d.c.newQueue(d.c.channels, compEventSize)
	d.c.replyObject(d.args[id], uint64(fd))
	return err
}

func (d driverCall) Subscribe(id attrID, cookie uint64) (func(), error) {
	q, err := d.c.channel(int(int32(d.args[id].Data)))
	s := &source{element: cookie}
	return func() {
		if q.unread(s) == 0 {
			q.push(s, 0)
		}
	}, err
}

func (d driverCall) Checker() profile.Checker { return driverChecker{d.c} }

// driverChecker is a profile.Checker. Such queues have the sizes that the program gave them.
type driverChecker struct{ *call }

func (c driverChecker) CQ(spec *profile.CQSpec, ring nic.CQRing) nic.CQRing {
	ring, _ = c.check.CQ(c.ctx, spec.CQ, ring, spec, spec.Entries, uapi.FileID{})
	return ring
}

func (c driverChecker) SRQ(spec *profile.SRQSpec, ring nic.RecvRing) nic.RecvRing {
	return c.check.SRQ(c.ctx, spec, ring, spec.SRQAttr, &spec.SRQAttr)
}

func (c driverChecker) QP(spec *profile.QPSpec, sq nic.SendRing, rq nic.RecvRing) (nic.SendRing, nic.RecvRing) {
	return c.check.QP(spec, sq, rq, spec.Cap)
}

func (c driverChecker) Modify(q *nic.QP) { c.check.Modify(q) }
