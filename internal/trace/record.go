// Package trace is the file format of --trace: JSON Lines, a Header and then one
// Record a line. docs/tracing.md is its specification.
//
// The format is a promise. Kinds, keys and values may be added, and readers skip
// those that they do not know. None may be removed or change its meaning.
package trace

import (
	"encoding/hex"
	"fmt"
	"strconv"
	"time"

	"gsiw/verbs"
)

// Version is that of the format. It would change only if the promise were broken.
const Version = 1

// Header is the first line.
type Header struct {
	Version int       `json:"gsiwd_trace"`
	Start   time.Time `json:"start"`
}

// Kind says what a record is about, and so which of its keys are in use.
type Kind string

// The kinds of record.
const (
	KindDevice   Kind = "device"   // it appears or goes, or a port changes
	KindVerb     Kind = "verb"     // a uverbs or rdma_cm command
	KindFirmware Kind = "firmware" // a command that the verb before it has passed on, with its answer
	KindState    Kind = "state"    // of a QP
	KindDoorbell Kind = "doorbell"
	KindWQE      Kind = "wqe"    // the device takes a send or receive request
	KindPacket   Kind = "packet" // RoCEv2
	KindMPA      Kind = "mpa"    // iWARP's handshake
	KindFPDU     Kind = "fpdu"
	KindTCP      Kind = "tcp"      // the end of a stream
	KindTimer    Kind = "timer"    // it has expired
	KindFault    Kind = "fault"    // a rule fires
	KindCQE      Kind = "cqe"      // a request has finished, and the program is told
	KindDone     Kind = "done"     // it has finished, with no CQE
	KindEvent    Kind = "event"    // asynchronous, or on a completion channel
	KindCMEvent  Kind = "cm_event" // of rdma_cm
	KindNote     Kind = "note"     // a problem that no errno or status carries
	KindFinding  Kind = "finding"  // of --check: Op is its code, Status its severity, and Reason its message
	KindLayout   Kind = "layout"   // comes before the first Part that names it
)

// Fate is what became of a doorbell or a transmission, if not the usual.
type Fate string

// The fates.
const (
	Dropped    Fate = "dropped"
	Replayed   Fate = "replayed" // a doorbell, from the recovery table
	Corrupted  Fate = "corrupted"
	Duplicated Fate = "duplicated"
	Held       Fate = "held" // delayed or reordered
	Released   Fate = "released"
)

// The values of Record.Op that are not names from the verbs or the wire.
const (
	OpUp, OpDown, OpPort = "up", "down", "port" // KindDevice
	OpRecv               = "recv"               // KindWQE, KindCQE
	OpFIN, OpRST         = "fin", "rst"         // KindTCP
	OpACK, OpRNR         = "ack", "rnr"         // KindTimer
	OpCompletion         = "completion"         // KindEvent
)

// ID names a work request, or a request from another machine, within one trace.
type ID uint64

// Record is one line. A key that is left out has its zero value.
type Record struct {
	Time time.Duration `json:"t"` // since Header.Start
	Kind Kind          `json:"kind"`
	Op   string        `json:"op,omitempty"`

	Node   string    `json:"node,omitempty"`
	Device string    `json:"dev,omitempty"`
	Port   uint8     `json:"port,omitempty"`
	PID    int       `json:"pid,omitempty"`
	QPN    verbs.QPN `json:"qpn,omitempty"`
	CQ     uint32    `json:"cq,omitempty"`
	SRQ    uint32    `json:"srq,omitempty"`
	Queue  string    `json:"queue,omitempty"` // sq, rq or cq

	Request ID `json:"req,omitempty"`
	Cause   ID `json:"cause,omitempty"` // the request that consumed a receive

	Profile string   `json:"profile,omitempty"`
	Command string   `json:"command,omitempty"`
	Type    string   `json:"type,omitempty"` // of a new QP
	From    string   `json:"from,omitempty"` // a state
	To      string   `json:"to,omitempty"`
	WRID    Hex      `json:"wr_id,omitempty"`
	Length  uint64   `json:"len,omitempty"`
	Addr    Hex      `json:"addr,omitempty"`
	Key     Hex      `json:"key,omitempty"`
	Flags   []string `json:"flags,omitempty"`
	Value   Hex      `json:"value,omitempty"` // of a doorbell

	// On the wire, Device and QPN are the sender unless Inbound is set.
	Inbound    bool      `json:"inbound,omitempty"`
	Src        string    `json:"src,omitempty"`
	Dst        string    `json:"dst,omitempty"`
	PeerNode   string    `json:"peer_node,omitempty"`
	PeerDevice string    `json:"peer_dev,omitempty"`
	PeerQPN    verbs.QPN `json:"peer_qpn,omitempty"`
	PSN        verbs.PSN `json:"psn,omitempty"`
	Retry      bool      `json:"retry,omitempty"`
	Fate       Fate      `json:"fate,omitempty"`

	RuleID uint64   `json:"rule_id,omitempty"`
	Rule   string   `json:"rule,omitempty"`
	Status string   `json:"status,omitempty"`
	Errno  string   `json:"errno,omitempty"`
	Reason string   `json:"reason,omitempty"`
	Sites  []string `json:"sites,omitempty"` // of a finding, such as "posted at send_reply, server.c:212"

	Bytes  Bytes   `json:"bytes,omitempty"`
	Parts  []Part  `json:"parts,omitempty"`
	Layout *Layout `json:"layout,omitempty"`
}

// Hex is a number that is written as a string, since many readers of JSON lose
// the low bits of one above 2^53.
type Hex uint64

func (h Hex) String() string { return "0x" + strconv.FormatUint(uint64(h), 16) }

// MarshalText implements encoding.TextMarshaler.
func (h Hex) MarshalText() ([]byte, error) { return []byte(h.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (h *Hex) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(string(text), 0, 64)
	if err != nil {
		return fmt.Errorf("%.20q is not a number of 64 bits", text)
	}
	*h = Hex(n)
	return nil
}

// Bytes are written as hexadecimal digits.
type Bytes []byte

// MarshalText implements encoding.TextMarshaler.
func (b Bytes) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, b), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (b *Bytes) UnmarshalText(text []byte) (err error) {
	if *b, err = hex.AppendDecode(nil, text); err != nil {
		return fmt.Errorf("%.20q is not pairs of hexadecimal digits", text)
	}
	return nil
}
