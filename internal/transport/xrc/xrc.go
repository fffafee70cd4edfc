// Package xrc is the extended reliable connection (IBTA annex A14): RC cut in
// two, so that one connection reaches every process of a machine.
//
// A [Sender] has only a send queue, and each of its requests names an SRQ. A
// [Target] has no queue at all: it takes the receive, the protection domain and
// the CQ of each request from the [SRQ] that this names, which may be any in its
// [Domain]. Both are an RC qp.QP underneath.
package xrc

import (
	"slices"
	"time"

	"gsiw/internal/transport"
	"gsiw/qp"
	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

// Ignored returns the attributes of the half of RC that a type of QP lacks. Linux
// takes them, and drops them.
func Ignored(t verbs.QPType) verbs.QPAttrMask {
	switch t {
	case verbs.XRCSend:
		return verbs.AttrMaxDestRdAtomic | verbs.AttrMinRNRTimer
	case verbs.XRCRecv:
		return verbs.AttrMaxRdAtomic | verbs.AttrRetryCount | verbs.AttrRNRRetry
	}
	return 0
}

// half is what a Sender and a Target share.
type half struct {
	*qp.QP
	ignored verbs.QPAttrMask
}

type host struct {
	qp.Host
	options transport.Options
}

func (h host) Options() transport.Options { return h.options }

func newHalf(cfg qp.Config, options transport.Options) half {
	ignored := Ignored(cfg.Type)
	options.Service = rocev2.XRC
	cfg.Type, cfg.Host = verbs.RC, host{cfg.Host, options}
	cfg.Opcodes &^= qp.Opcodes(verbs.AtomicWrite, verbs.Flush)
	return half{qp.New(cfg), ignored}
}

// CheckModify is RC's, which is told that it has the other half where it asks for that.
func (h half) CheckModify(a *verbs.QPAttr, mask verbs.QPAttrMask) error {
	attr := *a
	mask &^= h.ignored
	switch from := h.State(); {
	case mask&verbs.AttrState == 0:
	case from == verbs.StateInit && a.State == verbs.StateRTR && h.ignored == Ignored(verbs.XRCSend):
		mask, attr.MinRNRTimer = mask|h.ignored, 0
	case from == verbs.StateRTR && a.State == verbs.StateRTS && h.ignored == Ignored(verbs.XRCRecv):
		mask |= h.ignored
	}
	return h.QP.CheckModify(&attr, mask)
}

// Modify makes a change that CheckModify allowed.
func (h half) Modify(a *verbs.QPAttr, mask verbs.QPAttrMask, path *qp.Path) {
	h.QP.Modify(a, mask&^h.ignored, path)
}

// Sender is a QP of type XRCSend.
type Sender struct{ half }

// NewSender returns a sender in the RESET state. It does not use cfg.RQ.
func NewSender(cfg qp.Config, options transport.Options) *Sender {
	cfg.RQ = noReceives{}
	return &Sender{newHalf(cfg, options)}
}

// Receive takes responses, and drops requests.
func (s *Sender) Receive(now time.Duration, packets []rocev2.Packet) {
	if slices.ContainsFunc(packets, isRequest) {
		packets = slices.DeleteFunc(slices.Clone(packets), isRequest)
	}
	s.QP.Receive(now, packets)
}

func isRequest(p rocev2.Packet) bool { return !p.Opcode.Op().IsResponse() }

// noReceives is a qp.RecvQueue that is always empty.
type noReceives struct{}

func (noReceives) Fetch(*verbs.RecvWR) (bool, error) { return false, nil }
func (noReceives) Reset()                            {}

// noSends is a qp.SendQueue that is always empty.
type noSends struct{}

func (noSends) Fetch(*verbs.SendWR) (bool, error) { return false, nil }
func (noSends) Retire() bool                      { return false }
func (noSends) Reset()                            {}
