package qp

import "gsiw/verbs"

// SendQueue is a program's send queue, in whatever format its provider writes.
type SendQueue interface {
	// Fetch copies the next posted request into wr, which is zero apart from
	// the capacity of its slices, and reports whether there was one.
	//
	// An error with true is a request that makes no sense: it completes, under
	// wr.ID, with LOC_QP_OP_ERR, or with LOC_LEN_ERR if the error is EMSGSIZE.
	// An error with false is a ring that cannot be read, which is fatal to the QP.
	Fetch(wr *verbs.SendWR) (bool, error)
	// Retire frees the slot of the oldest fetched request, signalled or not,
	// before its completion is published. It reports true if requests may be
	// waiting for which the provider rang no doorbell.
	Retire() bool
	// Reset discards whatever is posted, when the QP moves to RESET.
	Reset()
}

// Backlog is a SendQueue that can tell how full it is. Only status asks.
type Backlog interface {
	// Unfetched returns how many requests are posted and not yet fetched.
	Unfetched() int
}

// RecvQueue is a program's receive queue, or its shared receive queue.
type RecvQueue interface {
	// Fetch is as in SendQueue, but frees the slot at once. It is called when
	// a message arrives, and from time to time in the error state.
	Fetch(wr *verbs.RecvWR) (bool, error)
	// Reset is as in SendQueue. It is never called on a shared queue.
	Reset()
}

// SharedQueue is the ring of an SRQ.
type SharedQueue interface {
	RecvQueue
	// Len returns how many requests are posted and not yet fetched.
	Len() int
}

// Host is the device around a QP. Its methods must not call back into the QP,
// except for Hold.
type Host interface {
	// Wake asks for a call of Transmit.
	Wake()
	// Event raises an asynchronous event.
	Event(e verbs.Event)
	// Moved reports a change of state, with the failure behind it if any.
	Moved(from, to verbs.QPState, f *verbs.Failure)
	// Waiting says why a request that has not failed is taking long.
	Waiting(reason string)
	// Route resolves the address of a datagram.
	Route(addr *verbs.AHAttr) (Path, error)

	// InspectSend sees each send request once, before it starts.
	InspectSend(wr *verbs.SendWR) Verdict
	// InspectRecv sees each message that has found a receive. How often one
	// finds none depends on timing.
	InspectRecv() Verdict
	// Completed sees each finished request, signalled or not.
	Completed(c *verbs.Completion)
}

// Verdict lets a Host make a request fail. The zero value lets it pass.
type Verdict struct {
	Status   verbs.Status
	Failure  *verbs.Failure
	NoBuffer bool // act as if no receive were posted
}

// Counters are shared by the QPs of a port. Each is named as in Linux's rxe.
type Counters struct {
	DuplicateRequest uint64
	OutOfSeqRequest  uint64
	RcvdRNRErr       uint64
	SendRNRErr       uint64
	RcvdSeqErr       uint64
	CompleterRetry   uint64
	RetryExceeded    uint64
	RNRRetryExceeded uint64
	RDMASends        uint64
	RDMARecvs        uint64
	QKeyViolations   uint64
	Discarded        uint64 // wrong state, service or sender; no buffer on UC or UD
}
