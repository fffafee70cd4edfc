package rocev2

import "gsiw/verbs"

// DC and SRD have no public wire format. These services, in the range that IBTA
// leaves to vendors, are gsiwd's own: the operations of RC and four more, with
// a PETH between the BTH and the other headers.
const (
	DC  Service = 6
	SRD Service = 7
)

// The operations that open and close a context of DC or SRD.
const (
	Connect Op = 0x18 + iota // its payload is an Offer, and its PSN the context's first
	Accept
	Refuse // there is no such QP or context; it has the PSN of what it answers
	Close
)

// IsControl reports whether op is one of those four.
func (op Op) IsControl() bool { return op >= Connect && op <= Close }

// HasPETH reports whether the service is DC or SRD.
func (s Service) HasPETH() bool { return s >= DC }

// pethLen is that of the peer extended transport header: a reserved byte, the
// sender's QPN in 24 bits, and the two Contexts.
const pethLen = 12

// Contexts are the numbers that the two QPs have given to one connection. A Connect has no Target.
type Contexts struct{ Initiator, Target uint32 }

func (p *Packet) decodePETH(b []byte) (rest []byte) {
	p.SrcQPN, p.Contexts = verbs.QPN(be.Uint32(b)&low24), Contexts{be.Uint32(b[4:]), be.Uint32(b[8:])}
	return b[pethLen:]
}

func (p *Packet) appendPETH(b []byte) []byte {
	return be.AppendUint32(be.AppendUint32(append24(b, 0, uint32(p.SrcQPN)), p.Contexts.Initiator), p.Contexts.Target)
}

// Offer is the payload of a Connect.
type Offer struct {
	Key uint64 // the DC key, or the Q_Key
	MTU verbs.MTU
}

const offerLen = 12

// Append appends the key, three reserved bytes and the MTU's code.
func (o Offer) Append(b []byte) []byte {
	return be.AppendUint32(be.AppendUint64(b, o.Key), uint32(o.MTU))
}

// ParseOffer undoes Append, and reports whether b is an offer.
func ParseOffer(b []byte) (o Offer, ok bool) {
	if len(b) < offerLen {
		return o, false
	}
	o = Offer{be.Uint64(b), verbs.MTU(b[offerLen-1])}
	return o, o.MTU >= verbs.MTU256 && o.MTU <= verbs.MTU4096
}
