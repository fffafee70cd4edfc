package network

import (
	"gsiw/qp"
	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

// Counters count a port's traffic.
type Counters struct {
	qp.Counters
	SentPackets, RcvdPackets uint64
	SentBytes, RcvdBytes     uint64 // of payload on RoCE, and of FPDUs on iWARP
	Malformed                uint64 // or with a bad ICRC
	BadPKey                  uint64
	NoQP                     uint64 // for a QP or group that is not there
	Lost                     uint64 // to a fault, or because the port was down
	LinkDowned               uint64

	RcvdWrites, RcvdReads, RcvdAtomics uint64 // requests, and not their packets
	AckTimeouts                        uint64
	ImpliedNAKs                        uint64 // answers that showed an earlier response to be lost
	AccessRefusals                     uint64 // of a peer's key, bounds or rights
	SendErrors, RecvErrors             Errors
}

// Retries returns how often a requester has gone back, or has found no try left.
func (c *Counters) Retries() uint64 { return c.CompleterRetry + c.RetryExceeded }

func (c *Counters) received(packets []rocev2.Packet) {
	c.RcvdPackets += uint64(len(packets))
	for i := range packets {
		c.RcvdBytes += uint64(len(packets[i].Payload))
		switch packets[i].Opcode.Op() {
		case rocev2.WriteFirst, rocev2.WriteOnly, rocev2.WriteOnlyImm:
			c.RcvdWrites++
		case rocev2.ReadRequest:
			c.RcvdReads++
		case rocev2.CompareSwap, rocev2.FetchAdd:
			c.RcvdAtomics++
		}
	}
}

// Errors counts the requests that did not succeed, by their status.
type Errors [verbs.GeneralErr + 1]uint64

// Total returns the sum over all statuses.
func (e *Errors) Total() (n uint64) {
	for _, count := range e {
		n += count
	}
	return n
}

// Failed counts a completion that is no success.
func (c *Counters) Failed(completion *verbs.Completion) {
	errors := &c.SendErrors
	if completion.Recv {
		errors = &c.RecvErrors
	}
	errors[min(completion.Status, verbs.GeneralErr)]++
}
