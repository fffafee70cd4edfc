// Package rocev2 encodes and decodes RoCEv2: the InfiniBand transport headers
// (IBTA volume 1, chapter 9) inside a UDP datagram (annex A17).
//
// A packet comes in three forms. The header views, such as BTH, read bytes in
// place: they are arrays, so once a slice converts to one no accessor can
// panic. Packet holds every field of a packet. Neither allocates. Layer is
// for gopacket.
package rocev2

import (
	"errors"

	"gsiw/verbs"
)

// Port is the UDP destination port of RoCEv2.
const Port = 4791

// Packet is one packet. Its opcode decides which fields after PSN are in use.
type Packet struct {
	Route Route

	// BTH
	Opcode     Opcode
	Solicited  bool
	AckReq     bool
	MigReq     bool
	FECN, BECN bool
	PKey       uint16
	DestQPN    verbs.QPN
	PSN        verbs.PSN

	SRQN uint32 // XRCETH

	// FETH
	Placement   verbs.Placement
	WholeRegion bool

	// RETH, and the first two for AtomicETH as well
	VA     uint64
	RKey   verbs.Key
	DMALen uint32

	// AETH
	Syndrome Syndrome
	MSN      uint32

	// DETH
	QKey   verbs.QKey
	SrcQPN verbs.QPN // in a PETH too

	Contexts Contexts // PETH

	Imm        uint32    // ImmDt
	Invalidate verbs.Key // IETH

	SwapAdd, Compare uint64 // AtomicETH
	Original         uint64 // AtomicAckETH

	Payload []byte // without the pad
}

var (
	errShort   = errors.New("the packet is shorter than its headers, pad and ICRC")
	errAlign   = errors.New("the packet's length is not a multiple of four")
	errVersion = errors.New("the transport header version is not 0")
	errOpcode  = errors.New("the opcode is not an operation of its transport service")
	errPayload = errors.New("the packet has a payload, and its opcode allows none")
)

// Decode sets p from a UDP payload, to which p.Payload then refers. It leaves
// p.Route as it is, and does not check the ICRC.
func (p *Packet) Decode(datagram []byte) error {
	if len(datagram) < BTHLen+ICRCLen {
		return errShort
	}
	h := (*BTH)(datagram)
	opcode := h.Opcode()
	parts := opcode.Parts()
	start, end := opcode.HeaderLen(), len(datagram)-ICRCLen-h.PadCount()
	switch {
	case h.Version() != 0:
		return errVersion
	case parts == 0:
		return errOpcode
	case end < start:
		return errShort
	case len(datagram)%4 != 0:
		return errAlign
	case end > start && parts&HasPayload == 0:
		return errPayload
	}
	*p = Packet{
		Route: p.Route, Opcode: opcode,
		Solicited: h.Solicited(), AckReq: h.AckReq(), MigReq: h.MigReq(), FECN: h.FECN(), BECN: h.BECN(),
		PKey: h.PKey(), DestQPN: h.DestQPN(), PSN: h.PSN(),
	}
	p.decodeExtensions(parts, datagram[BTHLen:start])
	if end > start {
		p.Payload = datagram[start:end:end]
	}
	return nil
}

func (p *Packet) decodeExtensions(parts Parts, b []byte) {
	if p.Opcode.Service().HasPETH() {
		b = p.decodePETH(b)
	}
	if p.Opcode.HasXRCETH() {
		p.SRQN, b = be.Uint32(b)&low24, b[XRCETHLen:]
	}
	if p.Opcode == rcFlush {
		fields := b[FETHLen-1]
		p.Placement, p.WholeRegion, b = verbs.Placement(fields&fethPlacement), fields&fethRegion != 0, b[FETHLen:]
	}
	if parts&HasDETH != 0 {
		h := (*DETH)(b)
		p.QKey, p.SrcQPN, b = h.QKey(), h.SrcQPN(), b[DETHLen:]
	}
	if parts&HasRETH != 0 {
		h := (*RETH)(b)
		p.VA, p.RKey, p.DMALen, b = h.VA(), h.RKey(), h.DMALen(), b[RETHLen:]
	}
	if parts&HasAETH != 0 {
		h := (*AETH)(b)
		p.Syndrome, p.MSN, b = h.Syndrome(), h.MSN(), b[AETHLen:]
	}
	// No header follows any of these.
	switch {
	case parts&HasAtomicETH != 0:
		h := (*AtomicETH)(b)
		p.VA, p.RKey, p.SwapAdd, p.Compare = h.VA(), h.RKey(), h.SwapAdd(), h.Compare()
	case parts&HasAtomicAckETH != 0:
		p.Original = (*AtomicAckETH)(b).Original()
	case parts&HasImmDt != 0:
		p.Imm = (*ImmDt)(b).Imm()
	case parts&HasIETH != 0:
		p.Invalidate = (*IETH)(b).RKey()
	}
}

func (p *Packet) padCount() int { return -len(p.Payload) & 3 }

// Len returns the length of the UDP payload that Append makes.
func (p *Packet) Len() int { return p.Opcode.HeaderLen() + len(p.Payload) + p.padCount() + ICRCLen }

// Append appends the UDP payload to dst: headers, payload, pad and ICRC. The
// ICRC covers p.Route and, over IPv4, the ID that the datagram will have.
func (p *Packet) Append(dst []byte, ipID uint16) []byte {
	start := len(dst)
	dst = p.appendHeaders(dst)
	dst = append(dst, p.Payload...)
	var trailer [3 + ICRCLen]byte
	dst = append(dst, trailer[:p.padCount()+ICRCLen]...)
	p.Route.PutICRC(dst[start:], ipID)
	return dst
}

func (p *Packet) appendHeaders(b []byte) []byte {
	b = append(b, byte(p.Opcode), flag(p.Solicited, bthSolicited)|flag(p.MigReq, bthMigReq)|byte(p.padCount())<<4)
	b = be.AppendUint16(b, p.PKey)
	b = append24(b, flag(p.FECN, bthFECN)|flag(p.BECN, bthBECN), uint32(p.DestQPN))
	b = append24(b, flag(p.AckReq, bthAckReq), uint32(p.PSN))

	if p.Opcode.HasXRCETH() {
		b = append24(b, 0, p.SRQN)
	}
	if p.Opcode == rcFlush {
		b = append(b, 0, 0, 0, byte(p.Placement)&fethPlacement|flag(p.WholeRegion, fethRegion))
	}
	parts := p.Opcode.Parts()
	if p.Opcode.Service().HasPETH() && parts != 0 {
		b = p.appendPETH(b)
	}
	if parts&HasDETH != 0 {
		b = be.AppendUint32(b, uint32(p.QKey))
		b = append24(b, 0, uint32(p.SrcQPN))
	}
	if parts&(HasRETH|HasAtomicETH) != 0 {
		b = be.AppendUint64(b, p.VA)
		b = be.AppendUint32(b, uint32(p.RKey))
	}
	if parts&HasRETH != 0 {
		b = be.AppendUint32(b, p.DMALen)
	}
	if parts&HasAETH != 0 {
		b = append24(b, byte(p.Syndrome), p.MSN)
	}
	switch {
	case parts&HasAtomicETH != 0:
		b = be.AppendUint64(b, p.SwapAdd)
		b = be.AppendUint64(b, p.Compare)
	case parts&HasAtomicAckETH != 0:
		b = be.AppendUint64(b, p.Original)
	case parts&HasImmDt != 0:
		b = be.AppendUint32(b, p.Imm)
	case parts&HasIETH != 0:
		b = be.AppendUint32(b, uint32(p.Invalidate))
	}
	return b
}

// append24 appends a word made of one byte and a 24-bit number.
func append24(b []byte, top byte, n uint32) []byte {
	return be.AppendUint32(b, uint32(top)<<24|n&low24)
}

func flag(set bool, bit byte) byte {
	if set {
		return bit
	}
	return 0
}

// PutGRH writes the 40 bytes that a UD receive starts with: the IPv6 header,
// or 20 zeros and the IPv4 header (A17.4.5.2). Without a GRH they are zeros.
func (p *Packet) PutGRH(b *[40]byte) {
	if !p.Route.HasGRH() {
		clear(b[:])
		return
	}
	if p.Route.V1 || p.Route.LRH.Global {
		p.Route.appendGRH(b[:0], p.Len(), protocolIBA)
		return
	}
	if p.Route.isIPv4() {
		clear(b[:ipv4Len])
		p.Route.appendIPv4(b[:ipv4Len], p.Len(), 0)
		putIPv4Checksum(b[ipv4Len:])
		return
	}
	p.Route.appendIPv6(b[:0], p.Len())
}
