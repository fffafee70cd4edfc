package mad

import "fmt"

// Reason is why a REJ was sent (12.6.7.2).
type Reason uint16

// The reasons that Linux's connection manager and ours give.
const (
	RejectNoResources    Reason = 3
	RejectTimeout        Reason = 4
	RejectInvalidCommID  Reason = 6
	RejectInvalidService Reason = 8
	RejectTransport      Reason = 9
	RejectStale          Reason = 10
	RejectInvalidGID     Reason = 12
	RejectInvalidMTU     Reason = 26
	RejectConsumer       Reason = 28
	RejectVendorOption   Reason = 35
)

var reasons = map[Reason]string{
	RejectNoResources:    "the peer has no resources left",
	RejectTimeout:        "the peer gave up waiting",
	RejectInvalidCommID:  "the peer knows no such connection",
	RejectInvalidService: "nothing listens on that port",
	RejectTransport:      "the listener wants another type of queue pair",
	RejectStale:          "the queue pair belongs to an earlier connection",
	RejectInvalidGID:     "the peer does not have that GID",
	RejectInvalidMTU:     "the peer cannot use that MTU",
	RejectConsumer:       "the program refused",
	RejectVendorOption:   "the program refused the vendor's options",
}

func (r Reason) String() string {
	if s, ok := reasons[r]; ok {
		return fmt.Sprintf("%s (reason %d)", s, uint16(r))
	}
	return fmt.Sprintf("reason %d", uint16(r))
}

// SIDRStatus is the outcome of a SIDRReq.
type SIDRStatus uint8

// The outcomes.
const (
	SIDRSuccess SIDRStatus = iota
	SIDRUnsupported
	SIDRRejected
)

func (s SIDRStatus) String() string {
	switch s {
	case SIDRSuccess:
		return "success"
	case SIDRUnsupported:
		return reasons[RejectInvalidService]
	case SIDRRejected:
		return reasons[RejectConsumer]
	}
	return fmt.Sprintf("status %d", uint8(s))
}
