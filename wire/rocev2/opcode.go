package rocev2

import (
	"fmt"
	"time"
)

// Opcode is the first byte of a packet: a Service and an Op.
type Opcode uint8

// Service is the top three bits of an opcode.
type Service uint8

// The transport services.
const (
	RC  Service = 0
	UC  Service = 1
	UD  Service = 3
	XRC Service = 5
)

// Op is the low five bits of an opcode.
type Op uint8

// The operations.
const (
	SendFirst Op = iota
	SendMiddle
	SendLast
	SendLastImm
	SendOnly
	SendOnlyImm
	WriteFirst
	WriteMiddle
	WriteLast
	WriteLastImm
	WriteOnly
	WriteOnlyImm
	ReadRequest
	ReadResponseFirst
	ReadResponseMiddle
	ReadResponseLast
	ReadResponseOnly
	Acknowledge
	AtomicAcknowledge
	CompareSwap
	FetchAdd
	SendLastInv Op = 0x16
	SendOnlyInv Op = 0x17
	Flush       Op = 0x1c
	AtomicWrite Op = 0x1d
)

const rcFlush = Opcode(RC)<<5 | Opcode(Flush)

// Parts is the set of things that follow the BTH of a packet. They do so in
// the order of the constants. A flush has its FETH before them.
type Parts uint8

// The parts of a packet.
const (
	HasDETH Parts = 1 << iota
	HasRETH
	HasAtomicETH
	HasAETH
	HasAtomicAckETH
	HasImmDt
	HasIETH
	HasPayload
)

var ops = [32]struct {
	name  string
	parts Parts
}{
	SendFirst:          {"send_first", HasPayload},
	SendMiddle:         {"send_middle", HasPayload},
	SendLast:           {"send_last", HasPayload},
	SendLastImm:        {"send_last_imm", HasImmDt | HasPayload},
	SendOnly:           {"send_only", HasPayload},
	SendOnlyImm:        {"send_only_imm", HasImmDt | HasPayload},
	WriteFirst:         {"write_first", HasRETH | HasPayload},
	WriteMiddle:        {"write_middle", HasPayload},
	WriteLast:          {"write_last", HasPayload},
	WriteLastImm:       {"write_last_imm", HasImmDt | HasPayload},
	WriteOnly:          {"write_only", HasRETH | HasPayload},
	WriteOnlyImm:       {"write_only_imm", HasRETH | HasImmDt | HasPayload},
	ReadRequest:        {"read_request", HasRETH},
	ReadResponseFirst:  {"read_response_first", HasAETH | HasPayload},
	ReadResponseMiddle: {"read_response_middle", HasPayload},
	ReadResponseLast:   {"read_response_last", HasAETH | HasPayload},
	ReadResponseOnly:   {"read_response_only", HasAETH | HasPayload},
	Acknowledge:        {"acknowledge", HasAETH},
	AtomicAcknowledge:  {"atomic_acknowledge", HasAETH | HasAtomicAckETH},
	CompareSwap:        {"compare_swap", HasAtomicETH},
	FetchAdd:           {"fetch_add", HasAtomicETH},
	SendLastInv:        {"send_last_inv", HasIETH | HasPayload},
	SendOnlyInv:        {"send_only_inv", HasIETH | HasPayload},
	Connect:            {name: "connect"},
	Accept:             {name: "accept"},
	Refuse:             {name: "refuse"},
	Close:              {name: "close"},
	Flush:              {"flush", HasRETH},
	AtomicWrite:        {"atomic_write", HasRETH | HasPayload},
}

// Opcode returns the opcode of op on this service.
func (s Service) Opcode(op Op) Opcode { return Opcode(s)<<5 | Opcode(op) }

func (s Service) String() string {
	switch s {
	case RC:
		return "RC"
	case UC:
		return "UC"
	case UD:
		return "UD"
	case XRC:
		return "XRC"
	case DC:
		return "DC"
	case SRD:
		return "SRD"
	}
	return fmt.Sprintf("service %d", uint8(s))
}

// IsResponse reports whether op travels from the responder to the requester.
func (op Op) IsResponse() bool { return op >= ReadResponseFirst && op <= AtomicAcknowledge }

func (op Op) String() string {
	if int(op) < len(ops) && ops[op].name != "" {
		return ops[op].name
	}
	return fmt.Sprintf("op %#x", uint8(op))
}

// Service returns the transport service that o belongs to.
func (o Opcode) Service() Service { return Service(o >> 5) }

// Op returns the operation, whatever the service.
func (o Opcode) Op() Op { return Op(o & 0x1f) }

// Parts returns what follows the BTH, or nothing if o is not an operation of
// its service.
func (o Opcode) Parts() Parts {
	op := o.Op()
	switch s := o.Service(); {
	case s.HasPETH() && op.IsControl():
		return HasPayload
	case s.HasPETH() && op < Connect, s == RC, s == XRC && op <= SendOnlyInv, s == UC && op <= WriteOnlyImm:
		return ops[op].parts
	case s == UD && (op == SendOnly || op == SendOnlyImm):
		return ops[op].parts | HasDETH
	}
	return 0
}

// HasXRCETH reports whether o is a request of XRC, which names an SRQ right after the BTH.
func (o Opcode) HasXRCETH() bool { return o.Service() == XRC && o.Parts() != 0 && !o.Op().IsResponse() }

// HeaderLen returns the length of the BTH and the extended headers after it.
func (o Opcode) HeaderLen() int { return int(headerLens[o]) }

var headerLens = func() (lens [256]uint8) {
	for o := range lens {
		if lens[o] = BTHLen; Opcode(o).Service().HasPETH() && Opcode(o).Parts() != 0 {
			lens[o] += pethLen
		}
		if Opcode(o).HasXRCETH() {
			lens[o] += XRCETHLen
		}
		for i, n := range []uint8{DETHLen, RETHLen, AtomicETHLen, AETHLen, AtomicAckETHLen, ImmDtLen, IETHLen} {
			if Opcode(o).Parts()&(HasDETH<<i) != 0 {
				lens[o] += n
			}
		}
	}
	lens[rcFlush] += FETHLen
	return lens
}()

func (o Opcode) String() string {
	if o.Parts() == 0 {
		return fmt.Sprintf("opcode %#02x", uint8(o))
	}
	return o.Service().String() + " " + o.Op().String()
}

// Syndrome is the verdict in an AETH: two bits of kind, and five of credit
// count, RNR timer or NAK code.
type Syndrome uint8

// The syndromes other than RNR NAKs.
const (
	ACK                Syndrome = 0x1f // without end-to-end credits
	NAKSequence        Syndrome = 0x60
	NAKInvalidRequest  Syndrome = 0x61
	NAKRemoteAccess    Syndrome = 0x62
	NAKRemoteOperation Syndrome = 0x63
)

const (
	syndromeKind Syndrome = 0x60
	kindACK      Syndrome = 0x00
	kindRNR      Syndrome = 0x20
	kindNAK      Syndrome = 0x60
)

// RNRNAK returns the syndrome that says "receiver not ready", with an encoded time to wait.
func RNRNAK(timer uint8) Syndrome { return kindRNR | Syndrome(timer&0x1f) }

// IsACK reports whether s is a positive acknowledgement, with any credit count.
func (s Syndrome) IsACK() bool { return s&syndromeKind == kindACK }

// IsRNR reports whether s is an RNR NAK.
func (s Syndrome) IsRNR() bool { return s&syndromeKind == kindRNR }

// IsNAK reports whether s is a NAK other than an RNR NAK.
func (s Syndrome) IsNAK() bool { return s&syndromeKind == kindNAK }

// RNRTimer returns the encoded time to wait after an RNR NAK.
func (s Syndrome) RNRTimer() uint8 { return uint8(s & 0x1f) }

// RNRDelay decodes the RNR timer (IBTA table 45): from 20 µs, each code is by
// turns 3/2 and 4/3 of the one before, and 0 comes after 31.
func (s Syndrome) RNRDelay() time.Duration {
	const unit = 10 * time.Microsecond
	switch code := s.RNRTimer(); {
	case code == 0:
		return unit << 16
	case code == 1:
		return unit
	case code%2 == 0:
		return unit << (code / 2)
	default:
		return 3 * unit << (code/2 - 1)
	}
}

func (s Syndrome) String() string {
	switch {
	case s.IsACK():
		return "ACK"
	case s.IsRNR():
		return fmt.Sprintf("RNR NAK (timer %d)", s.RNRTimer())
	case s == NAKSequence:
		return "NAK (sequence error)"
	case s == NAKInvalidRequest:
		return "NAK (invalid request)"
	case s == NAKRemoteAccess:
		return "NAK (remote access error)"
	case s == NAKRemoteOperation:
		return "NAK (remote operation error)"
	}
	return fmt.Sprintf("syndrome %#02x", uint8(s))
}
