package cm

import (
	"cmp"

	"gsiw/qp"
	"gsiw/wire/iwarp"
)

// This file holds the rules of the MPA start-up exchange (RFC 5044, 7.1, as
// RFC 6581 extends it), apart from any stream.

const (
	mpaRevision = 2

	// mpaRoom is what an enhanced frame leaves for the program.
	mpaRoom = iwarp.MaxPrivateData - 4
)

// depths are how many reads may be outstanding at once: inbound and outbound.
type depths struct{ ird, ord uint8 }

// mpaRequest asks for peer-to-peer mode, in which either side may send first.
func mpaRequest(p Params) iwarp.Frame {
	req := iwarp.Frame{
		Revision: mpaRevision, CRC: true, Enhanced: true, PeerToPeer: true, RTR: iwarp.RTRWrite,
		IRD: uint16(p.ResponderResources), ORD: uint16(p.InitiatorDepth), PrivateData: p.Private,
	}
	if req.ORD > 0 {
		req.RTR |= iwarp.RTRRead
	}
	return req
}

// mpaRefusal rejects req in its own revision and mode (RFC 6581, 9.2).
func mpaRefusal(req *iwarp.Frame, private []byte) iwarp.Frame {
	return iwarp.Frame{
		Reply: true, Reject: true, Revision: min(max(req.Revision, 1), mpaRevision), CRC: true,
		Enhanced: req.Enhanced, PeerToPeer: req.PeerToPeer, RTR: replyRTR(req),
		IRD: replyDepth(0, req.ORD), ORD: replyDepth(0, req.IRD), PrivateData: private,
	}
}

// peerDepths returns the read depths that suit the sender of f, up to limit.
func peerDepths(f *iwarp.Frame, limit depths) (ird, ord uint8) {
	if !f.Enhanced {
		return limit.ird, limit.ord
	}
	return uint8(min(f.ORD, uint16(limit.ird))), uint8(min(f.IRD, uint16(limit.ord)))
}

// negotiate fits the depths that a program asked for to those of its peer. Like
// siw, it takes more reads than it was asked to rather than fail.
func negotiate(p Params, peer *iwarp.Frame, limit depths) qp.StreamParams {
	t := qp.StreamParams{CRC: true, IRD: int(p.ResponderResources), ORD: int(p.InitiatorDepth)}
	if peer.Enhanced {
		ird, ord := peerDepths(peer, limit)
		if peer.ORD != iwarp.MaxReadDepth {
			t.IRD = max(t.IRD, int(ird))
		}
		t.ORD = min(t.ORD, int(ord))
	}
	return t
}

// mpaReply accepts req.
func mpaReply(req *iwarp.Frame, p Params, limit depths) (iwarp.Frame, qp.StreamParams) {
	t := negotiate(p, req, limit)
	if t.RTR = replyRTR(req); t.RTR == iwarp.RTRRead {
		t.IRD = max(t.IRD, 1)
	}
	return iwarp.Frame{
		Reply: true, Revision: req.Revision, CRC: true, Enhanced: req.Enhanced, PeerToPeer: req.PeerToPeer,
		RTR: t.RTR, IRD: replyDepth(t.IRD, req.ORD), ORD: replyDepth(t.ORD, req.IRD), PrivateData: p.Private,
	}, t
}

// replyDepth answers in kind a peer that leaves a depth to the programs (RFC 6581, 9.1).
func replyDepth(ours int, theirs uint16) uint16 {
	if theirs == iwarp.MaxReadDepth {
		return theirs
	}
	return uint16(ours)
}

// replyRTR names a kind that would do, even if none is offered (RFC 6581, 9.2).
func replyRTR(req *iwarp.Frame) iwarp.RTR {
	if !req.PeerToPeer {
		return 0
	}
	return cmp.Or(chooseRTR(req.RTR), iwarp.RTRWrite)
}

func chooseRTR(offered iwarp.RTR) iwarp.RTR {
	for _, kind := range []iwarp.RTR{iwarp.RTRWrite, iwarp.RTRRead, iwarp.RTRSend} {
		if offered&kind != 0 {
			return kind
		}
	}
	return 0
}

// mpaAgree returns the terms of an accepting reply to mpaRequest(p), or the
// cause with which to terminate the stream.
func mpaAgree(p Params, rep *iwarp.Frame, limit depths) (qp.StreamParams, error) {
	t := negotiate(p, rep, limit)
	if rep.Enhanced && rep.ORD != iwarp.MaxReadDepth && rep.ORD > uint16(limit.ird) {
		return t, iwarp.MPAInsufficientIRD
	}
	if rep.PeerToPeer {
		if t.RTR = chooseRTR(rep.RTR & mpaRequest(p).RTR); t.RTR == 0 {
			return t, iwarp.MPANoMatchingRTR
		}
	}
	return t, nil
}
