package rocev2

import (
	"encoding/binary"

	"gsiw/verbs"
)

// The lengths of the headers and of the trailer.
const (
	BTHLen          = 12
	DETHLen         = 8
	XRCETHLen       = 4
	FETHLen         = 4
	RETHLen         = 16
	AtomicETHLen    = 28
	AETHLen         = 4
	AtomicAckETHLen = 8
	ImmDtLen        = 4
	IETHLen         = 4
	ICRCLen         = 4
)

var be = binary.BigEndian

const low24 = 1<<24 - 1

// The fields in the last byte of a FETH.
const (
	fethPlacement = 0x0f
	fethRegion    = 0x10 // selectivity level 1
)

// BTH is a view of the base transport header, which starts every packet.
type BTH [BTHLen]byte

// The flags of a BTH.
const (
	bthSolicited = 0x80 // byte 1
	bthMigReq    = 0x40
	bthFECN      = 0x80 // byte 4
	bthBECN      = 0x40
	bthAckReq    = 0x80 // byte 8

	bthCongestionByte = 4
)

// Opcode returns the service and the operation.
func (h *BTH) Opcode() Opcode { return Opcode(h[0]) }

// Solicited reports whether the receiver is asked to raise a completion event.
func (h *BTH) Solicited() bool { return h[1]&bthSolicited != 0 }

// MigReq returns the sender's path migration state.
func (h *BTH) MigReq() bool { return h[1]&bthMigReq != 0 }

// PadCount returns how many bytes follow the payload to align the ICRC.
func (h *BTH) PadCount() int { return int(h[1] >> 4 & 3) }

// Version returns the transport header version. Only 0 is defined.
func (h *BTH) Version() uint8 { return h[1] & 0xf }

// PKey returns the partition key.
func (h *BTH) PKey() uint16 { return be.Uint16(h[2:]) }

// FECN reports whether the packet met congestion.
func (h *BTH) FECN() bool { return h[bthCongestionByte]&bthFECN != 0 }

// BECN reports whether packets in the other direction met congestion.
func (h *BTH) BECN() bool { return h[bthCongestionByte]&bthBECN != 0 }

// DestQPN returns the queue pair that the packet is for.
func (h *BTH) DestQPN() verbs.QPN { return verbs.QPN(be.Uint32(h[4:]) & low24) }

// AckReq reports whether the responder is asked to acknowledge this packet.
func (h *BTH) AckReq() bool { return h[8]&bthAckReq != 0 }

// PSN returns the packet sequence number.
func (h *BTH) PSN() verbs.PSN { return verbs.PSN(be.Uint32(h[8:]) & low24) }

// DETH is a view of the datagram extended transport header.
type DETH [DETHLen]byte

// QKey returns the key that the receiving queue pair must have.
func (h *DETH) QKey() verbs.QKey { return verbs.QKey(be.Uint32(h[0:])) }

// SrcQPN returns the queue pair that sent the datagram.
func (h *DETH) SrcQPN() verbs.QPN { return verbs.QPN(be.Uint32(h[4:]) & low24) }

// RETH is a view of the RDMA extended transport header.
type RETH [RETHLen]byte

// VA returns the address in the responder's region.
func (h *RETH) VA() uint64 { return be.Uint64(h[0:]) }

// RKey returns the key of the responder's region.
func (h *RETH) RKey() verbs.Key { return verbs.Key(be.Uint32(h[8:])) }

// DMALen returns the length of the whole read or write.
func (h *RETH) DMALen() uint32 { return be.Uint32(h[12:]) }

// AtomicETH is a view of the atomic extended transport header.
type AtomicETH [AtomicETHLen]byte

// VA returns the address of the word in the responder's region.
func (h *AtomicETH) VA() uint64 { return be.Uint64(h[0:]) }

// RKey returns the key of the responder's region.
func (h *AtomicETH) RKey() verbs.Key { return verbs.Key(be.Uint32(h[8:])) }

// SwapAdd returns the value to store or to add.
func (h *AtomicETH) SwapAdd() uint64 { return be.Uint64(h[12:]) }

// Compare returns the value that a compare-and-swap expects.
func (h *AtomicETH) Compare() uint64 { return be.Uint64(h[20:]) }

// AETH is a view of the ACK extended transport header.
type AETH [AETHLen]byte

// Syndrome returns the responder's verdict.
func (h *AETH) Syndrome() Syndrome { return Syndrome(h[0]) }

// MSN returns the number of messages that the responder has completed, modulo 2^24.
func (h *AETH) MSN() uint32 { return be.Uint32(h[:]) & low24 }

// AtomicAckETH is a view of the atomic ACK extended transport header.
type AtomicAckETH [AtomicAckETHLen]byte

// Original returns the value of the word before the operation.
func (h *AtomicAckETH) Original() uint64 { return be.Uint64(h[:]) }

// ImmDt is a view of the immediate data header.
type ImmDt [ImmDtLen]byte

// Imm returns the immediate data.
func (h *ImmDt) Imm() uint32 { return be.Uint32(h[:]) }

// IETH is a view of the invalidate extended transport header.
type IETH [IETHLen]byte

// RKey returns the key to invalidate.
func (h *IETH) RKey() verbs.Key { return verbs.Key(be.Uint32(h[:])) }
