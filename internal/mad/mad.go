// Package mad holds the management datagrams with which RoCE ports set up
// and tear down connections on QP1 (InfiniBand Architecture, volume 1,
// chapter 12, and annex A11 for IP addressing).
package mad

import (
	"fmt"

	"gsiw/verbs"
)

// Size is the length of every MAD.
const Size = 256

// QKey is the Q_Key of QP1.
const QKey verbs.QKey = 0x80010000

const (
	baseVersion  = 1
	classCM      = 0x07
	classVersion = 2
	methodSend   = 0x03
)

// Attr says which message a MAD carries.
type Attr uint16

// The messages of the communication management class.
const (
	AttrREQ Attr = 0x10 + iota
	AttrMRA
	AttrREJ
	AttrREP
	AttrRTU
	AttrDREQ
	AttrDREP
	AttrSIDRReq
	AttrSIDRRep
)

var attrs = [...]struct {
	name  string
	empty func() Message
}{
	{"REQ", func() Message { return new(REQ) }},
	{"MRA", func() Message { return new(MRA) }},
	{"REJ", func() Message { return new(REJ) }},
	{"REP", func() Message { return new(REP) }},
	{"RTU", func() Message { return new(RTU) }},
	{"DREQ", func() Message { return new(DREQ) }},
	{"DREP", func() Message { return new(DREP) }},
	{"SIDR_REQ", func() Message { return new(SIDRReq) }},
	{"SIDR_REP", func() Message { return new(SIDRRep) }},
}

func (a Attr) known() bool { return a >= AttrREQ && a <= AttrSIDRRep }

func (a Attr) String() string {
	if !a.known() {
		return fmt.Sprintf("attribute %#x", uint16(a))
	}
	return attrs[a-AttrREQ].name
}

// Message is the body of a MAD: a pointer to one of REQ, MRA, REJ, REP, RTU,
// DREQ, DREP, SIDRReq and SIDRRep.
type Message interface {
	Attr() Attr
	layout(*cursor)
	details() string
}

// TID is a transaction ID. An answer repeats that of its question.
type TID uint64

// MAD is one datagram of the communication management class.
type MAD struct {
	TID      TID
	Modifier uint32 // the options of enhanced connection establishment
	Message  Message
}

// header is the common MAD header (13.4.2).
type header struct {
	baseVersion, class, classVersion, method uint8

	tid      TID
	attr     Attr
	modifier uint32
}

func (h *header) layout(c *cursor) {
	field(c, &h.baseVersion, 8)
	field(c, &h.class, 8)
	field(c, &h.classVersion, 8)
	field(c, &h.method, 8)
	c.skip(32) // status and class-specific bits
	field(c, &h.tid, 64)
	field(c, &h.attr, 16)
	c.skip(16)
	field(c, &h.modifier, 32)
}

// Parse decodes b, and keeps no reference to it.
func Parse(b []byte) (MAD, error) {
	if len(b) != Size {
		return MAD{}, fmt.Errorf("a MAD has %d bytes, not %d", Size, len(b))
	}
	c := &cursor{buf: b}
	var h header
	h.layout(c)
	switch {
	case h.baseVersion != baseVersion:
		return MAD{}, fmt.Errorf("MAD base version %d is unknown", h.baseVersion)
	case h.class != classCM:
		return MAD{}, fmt.Errorf("management class %#x is not connection management", h.class)
	case h.classVersion != classVersion:
		return MAD{}, fmt.Errorf("CM class version %d is unknown", h.classVersion)
	case h.method != methodSend:
		return MAD{}, fmt.Errorf("CM method %#x is not Send", h.method)
	case !h.attr.known():
		return MAD{}, fmt.Errorf("CM %v is not supported", h.attr)
	}
	m := MAD{TID: h.tid, Modifier: h.modifier, Message: attrs[h.attr-AttrREQ].empty()}
	m.Message.layout(c)
	return m, nil
}

// Bytes returns m as it is on the wire.
func (m MAD) Bytes() []byte {
	c := &cursor{buf: make([]byte, Size), encode: true}
	h := header{baseVersion, classCM, classVersion, methodSend, m.TID, m.Message.Attr(), m.Modifier}
	h.layout(c)
	m.Message.layout(c)
	return c.buf
}

// String describes m in one line.
func (m MAD) String() string { return fmt.Sprintf("CM %v %s", m.Message.Attr(), m.Message.details()) }

// Describe says in one line what the payload of a packet to QP1 holds.
func Describe(b []byte) string {
	m, err := Parse(b)
	if err != nil {
		return "MAD: " + err.Error()
	}
	return m.String()
}
