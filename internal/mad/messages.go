package mad

import (
	"fmt"
	"time"

	"gsiw/verbs"
)

// CommID names one end of a connection to the CM that owns it.
type CommID uint32

// IDs opens most messages. Local is the sender's end.
type IDs struct{ Local, Remote CommID }

// Swap returns the IDs of an answer.
func (i IDs) Swap() IDs { return IDs{Local: i.Remote, Remote: i.Local} }

func (i *IDs) layout(c *cursor) {
	field(c, &i.Local, 32)
	field(c, &i.Remote, 32)
}

func (i *IDs) details() string { return fmt.Sprintf("id %#x to %#x", i.Local, i.Remote) }

// Timeout is a time of 4.096 µs << Timeout, in five bits.
type Timeout uint8

// Duration decodes t.
func (t Timeout) Duration() time.Duration { return 4096 * time.Nanosecond << (t & 31) }

// Service is the transport service that a REQ asks for.
type Service uint8

// The services that can be connected.
const (
	ServiceRC Service = iota
	ServiceUC
)

// Subject says which message an MRA or a REJ answers.
type Subject uint8

// The subjects.
const (
	SubjectREQ Subject = iota
	SubjectREP
	SubjectOther
)

// Path is a route between two ports, as the sender of a REQ sees it.
type Path struct {
	LocalLID, RemoteLID uint16
	LocalGID, RemoteGID verbs.GID
	FlowLabel           uint32
	Rate                uint8
	TrafficClass        uint8
	HopLimit            uint8
	SL                  uint8
	SubnetLocal         bool
	AckTimeout          Timeout
}

func (p *Path) layout(c *cursor) {
	field(c, &p.LocalLID, 16)
	field(c, &p.RemoteLID, 16)
	c.bytes(p.LocalGID[:])
	c.bytes(p.RemoteGID[:])
	field(c, &p.FlowLabel, 20)
	c.skip(6)
	field(c, &p.Rate, 6)
	field(c, &p.TrafficClass, 8)
	field(c, &p.HopLimit, 8)
	field(c, &p.SL, 4)
	c.flag(&p.SubnetLocal)
	c.skip(3)
	field(c, &p.AckTimeout, 5)
	c.skip(3)
}

// Endpoint is what a REQ and a REP both tell of their sender's queue pair.
type Endpoint struct {
	GUID               uint64
	Vendor             uint32 // whose options MAD.Modifier holds
	QKey               verbs.QKey
	QPN                verbs.QPN
	PSN                verbs.PSN // Linux takes it for the first that the sender expects
	ResponderResources uint8
	InitiatorDepth     uint8
	RNRRetry           uint8 // for the receiver's sends
	FlowControl        bool
	SRQ                bool
}

func (e *Endpoint) details() string {
	return fmt.Sprintf("QP %d PSN %#x, reads in %d out %d, RNR retry %d",
		e.QPN, e.PSN, e.ResponderResources, e.InitiatorDepth, e.RNRRetry)
}

// REQ asks for a connection (12.6.5).
type REQ struct {
	Local     CommID
	ServiceID ServiceID
	Endpoint
	Service            Service
	XRC                bool    // with ServiceRC
	RemoteTimeout      Timeout // how long the receiver may take to answer
	LocalTimeout       Timeout // how long the sender may
	MaxRetries         uint8   // of CM messages
	RetryCount         uint8   // of both queue pairs
	PKey               uint16
	MTU                verbs.MTU
	Primary, Alternate Path
	Private            [92]byte
}

// Attr returns AttrREQ.
func (*REQ) Attr() Attr { return AttrREQ }

func (m *REQ) layout(c *cursor) {
	field(c, &m.Local, 32)
	c.skip(8)
	field(c, &m.Vendor, 24)
	field(c, &m.ServiceID, 64)
	field(c, &m.GUID, 64)
	c.skip(32)
	field(c, &m.QKey, 32)
	field(c, &m.QPN, 24)
	field(c, &m.ResponderResources, 8)
	c.skip(24) // local EE context
	field(c, &m.InitiatorDepth, 8)
	c.skip(24) // remote EE context
	field(c, &m.RemoteTimeout, 5)
	field(c, &m.Service, 2)
	c.flag(&m.FlowControl)
	field(c, &m.PSN, 24)
	field(c, &m.LocalTimeout, 5)
	field(c, &m.RetryCount, 3)
	field(c, &m.PKey, 16)
	field(c, &m.MTU, 4)
	c.skip(1) // RDC exists
	field(c, &m.RNRRetry, 3)
	field(c, &m.MaxRetries, 4)
	c.flag(&m.SRQ)
	c.skip(2) // the rest of the extended transport
	c.flag(&m.XRC)
	m.Primary.layout(c)
	m.Alternate.layout(c)
	c.bytes(m.Private[:])
}

func (m *REQ) details() string {
	return fmt.Sprintf("id %#x for %v: %s, retry %d, MTU %d",
		m.Local, m.ServiceID, m.Endpoint.details(), m.RetryCount, m.MTU.Bytes())
}

// MRA asks the sender of a REQ or a REP for patience (12.6.6).
type MRA struct {
	IDs
	Subject Subject
	Timeout Timeout
	Private [222]byte
}

// Attr returns AttrMRA.
func (*MRA) Attr() Attr { return AttrMRA }

func (m *MRA) layout(c *cursor) {
	m.IDs.layout(c)
	field(c, &m.Subject, 2)
	c.skip(6)
	field(c, &m.Timeout, 5)
	c.skip(3)
	c.bytes(m.Private[:])
}

func (m *MRA) details() string {
	return fmt.Sprintf("%s: wait %v", m.IDs.details(), m.Timeout.Duration().Round(time.Millisecond))
}

// REJ refuses or abandons a connection (12.6.7).
type REJ struct {
	IDs
	Subject Subject
	Reason  Reason
	InfoLen uint8
	Info    [72]byte // with RejectTimeout, the sender's GUID
	Private [148]byte
}

// Attr returns AttrREJ.
func (*REJ) Attr() Attr { return AttrREJ }

func (m *REJ) layout(c *cursor) {
	m.IDs.layout(c)
	field(c, &m.Subject, 2)
	c.skip(6)
	field(c, &m.InfoLen, 7)
	c.skip(1)
	field(c, &m.Reason, 16)
	c.bytes(m.Info[:])
	c.bytes(m.Private[:])
}

func (m *REJ) details() string { return fmt.Sprintf("%s: %v", m.IDs.details(), m.Reason) }

// REP accepts a connection (12.6.8).
type REP struct {
	IDs
	Endpoint
	XRCQPN   verbs.QPN // on XRC, where it takes the place of QPN
	AckDelay Timeout
	Failover uint8
	Private  [196]byte
}

// Attr returns AttrREP.
func (*REP) Attr() Attr { return AttrREP }

func (m *REP) layout(c *cursor) {
	m.IDs.layout(c)
	field(c, &m.QKey, 32)
	field(c, &m.QPN, 24)
	c.part(&m.Vendor, 16, 8)
	field(c, &m.XRCQPN, 24)
	c.part(&m.Vendor, 8, 8)
	field(c, &m.PSN, 24)
	c.part(&m.Vendor, 0, 8)
	field(c, &m.ResponderResources, 8)
	field(c, &m.InitiatorDepth, 8)
	field(c, &m.AckDelay, 5)
	field(c, &m.Failover, 2)
	c.flag(&m.FlowControl)
	field(c, &m.RNRRetry, 3)
	c.flag(&m.SRQ)
	c.skip(4)
	field(c, &m.GUID, 64)
	c.bytes(m.Private[:])
}

func (m *REP) details() string { return m.IDs.details() + ": " + m.Endpoint.details() }

// RTU says that a connection is ready to use (12.6.9).
type RTU struct {
	IDs
	Private [224]byte
}

// Attr returns AttrRTU.
func (*RTU) Attr() Attr { return AttrRTU }

func (m *RTU) layout(c *cursor) {
	m.IDs.layout(c)
	c.bytes(m.Private[:])
}

// DREQ asks to disconnect (12.6.10).
type DREQ struct {
	IDs
	RemoteQPN verbs.QPN
	Private   [220]byte
}

// Attr returns AttrDREQ.
func (*DREQ) Attr() Attr { return AttrDREQ }

func (m *DREQ) layout(c *cursor) {
	m.IDs.layout(c)
	field(c, &m.RemoteQPN, 24)
	c.skip(8)
	c.bytes(m.Private[:])
}

func (m *DREQ) details() string { return fmt.Sprintf("%s: QP %d", m.IDs.details(), m.RemoteQPN) }

// DREP answers a DREQ (12.6.11).
type DREP struct {
	IDs
	Private [224]byte
}

// Attr returns AttrDREP.
func (*DREP) Attr() Attr { return AttrDREP }

func (m *DREP) layout(c *cursor) {
	m.IDs.layout(c)
	c.bytes(m.Private[:])
}

// SIDRReq asks which UD queue pair offers a service (12.11.1).
type SIDRReq struct {
	Request   CommID
	PKey      uint16
	ServiceID ServiceID
	Private   [216]byte
}

// Attr returns AttrSIDRReq.
func (*SIDRReq) Attr() Attr { return AttrSIDRReq }

func (m *SIDRReq) layout(c *cursor) {
	field(c, &m.Request, 32)
	field(c, &m.PKey, 16)
	c.skip(16)
	field(c, &m.ServiceID, 64)
	c.bytes(m.Private[:])
}

func (m *SIDRReq) details() string { return fmt.Sprintf("id %#x for %v", m.Request, m.ServiceID) }

// SIDRRep answers a SIDRReq (12.11.2).
type SIDRRep struct {
	Request   CommID
	Status    SIDRStatus
	InfoLen   uint8
	Vendor    uint32
	QPN       verbs.QPN
	ServiceID ServiceID
	QKey      verbs.QKey
	Info      [72]byte
	Private   [136]byte
}

// Attr returns AttrSIDRRep.
func (*SIDRRep) Attr() Attr { return AttrSIDRRep }

func (m *SIDRRep) layout(c *cursor) {
	field(c, &m.Request, 32)
	field(c, &m.Status, 8)
	field(c, &m.InfoLen, 8)
	c.part(&m.Vendor, 8, 16)
	field(c, &m.QPN, 24)
	c.part(&m.Vendor, 0, 8)
	field(c, &m.ServiceID, 64)
	field(c, &m.QKey, 32)
	c.bytes(m.Info[:])
	c.bytes(m.Private[:])
}

func (m *SIDRRep) details() string {
	if m.Status != SIDRSuccess {
		return fmt.Sprintf("id %#x: %v", m.Request, m.Status)
	}
	return fmt.Sprintf("id %#x: QP %d Q_Key %#x", m.Request, m.QPN, m.QKey)
}
