package pump

import (
	"time"

	"gsiw/qp"
	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

// Transport is the protocol of a QP. Each method is as in qp.QP, which is RC, UC and UD.
type Transport interface {
	State() verbs.QPState
	Query() verbs.QPAttr
	CheckModify(*verbs.QPAttr, verbs.QPAttrMask) error
	Modify(*verbs.QPAttr, verbs.QPAttrMask, *qp.Path)
	SetCounters(*qp.Counters)
	FirstPSNs() (sq, rq verbs.PSN)
	Close()

	Doorbell()
	Hold(bool)
	Transmit(now time.Duration, credit int) (more bool)
	Answer()
	Answering() bool
	Receive(now time.Duration, packets []rocev2.Packet)
	Deadline() time.Duration
	Expire(now time.Duration)

	Fail(verbs.Event, *verbs.Failure)
	Halt()
	Flush()
	Watching() bool

	InFlight() int
	Starved() bool
	Outstanding() int
	PostedSends() int
	PostedReceives() int
}
