package peers

import (
	"fmt"
	"math"
	"slices"
	"time"

	"gsiw/qp"
	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

const (
	// idleAfter is how long an initiator keeps a context that has no requests.
	idleAfter = time.Second

	// remoteWindow is the packets that a context may have on their way to a socket.
	remoteWindow = 32
	// minRemoteTimeout is as on RC.
	minRemoteTimeout = 50 * time.Millisecond
	// psnStride spreads the first PSNs of a QP's contexts, so that a trace and a fault rule can tell their packets apart.
	psnStride = 0x9e3779

	// SRD has no attributes for these.
	srdTimeout   = 12 // 17 ms
	srdTries     = 128
	srdReadDepth = 16
	// The wait after an RNR doubles from minRNRWait, up to maxRNRDoublings times.
	minRNRWait      = 160 * time.Microsecond
	maxRNRDoublings = 6
	// longRNRWait is how many such waits make about 100 ms.
	longRNRWait = 15
)

// lane names an initiator. Reads and writes of SRD bypass messages that wait for a receive.
type lane struct {
	verbs.Destination
	bypass bool
}

// initiator is the sending end of a context, and the send queue of its RC QP.
type initiator struct {
	context
	lane lane
	path qp.Path
	attr verbs.QPAttr

	requests []*request // oldest first
	fetched  int        // by the RC QP
	retired  uint64
	failed   bool // the oldest has

	connectAt time.Duration // when to send Connect, while rc is nil
	probing   bool          // after an RNR, until a request has succeeded
	timeouts  int           // in a row, of Connect or of the packet stuck
	stuck     verbs.PSN
}

func (q *QP) newInitiator(l lane, path qp.Path) *initiator {
	c := &initiator{lane: l, path: path, attr: q.Query(), connectAt: q.now}
	c.path.Route.SrcPort = rocev2.SourcePort(path.Route.FlowLabel, q.cfg.Num, l.QPN)
	q.add(c, c.path.Route, l.QPN&verbs.MulticastQPN)
	a := &c.attr
	if q.srd() {
		*a = verbs.QPAttr{SQPSN: a.SQPSN, PathMTU: path.MTU, Timeout: srdTimeout, RetryCount: 7, MaxRdAtomic: srdReadDepth}
	} else if path.Remote {
		a.PathMTU = min(a.PathMTU, path.MTU)
	}
	a.SQPSN = a.SQPSN.Add(int(q.opened * psnStride % (1 << 24)))
	q.opened++
	c.numbers.Initiator, q.initiators[l] = c.number, c
	q.expireBy(c.deadline())
	return c
}

func (c *initiator) add(r *request) {
	r.started, c.requests = false, append(c.requests, r)
	if c.rc != nil {
		c.rc.Doorbell()
	} else {
		c.Wake()
	}
}

func (c *initiator) packet(op rocev2.Op) rocev2.Packet {
	return rocev2.Packet{
		Route: c.route, Opcode: c.q.service().Opcode(op), PKey: defaultPKey, PSN: c.attr.SQPSN,
		DestQPN: c.peer, SrcQPN: c.q.cfg.Num, Contexts: c.numbers,
	}
}

func (c *initiator) transmit() {
	switch {
	case c.rc != nil && c.path.Remote:
		c.run(remoteWindow - c.rc.InFlight())
	case c.rc != nil:
		c.run(math.MaxInt32)
	case len(c.requests) > 0 && c.q.now >= c.connectAt:
		c.connect()
	}
	c.review()
}

// connect sends Connect, or gives up.
func (c *initiator) connect() {
	tries, timeout := int(c.attr.RetryCount)+1, 4096*time.Nanosecond<<c.attr.Timeout
	offer := rocev2.Offer{Key: c.lane.DCKey, MTU: c.attr.PathMTU}
	if c.q.srd() {
		tries, offer.Key = srdTries, uint64(c.lane.QKey)
	}
	if c.path.Remote {
		timeout = max(timeout, minRemoteTimeout)
	}
	if c.timeouts == tries {
		c.q.cfg.Counters.RetryExceeded++
		c.failAll(len(c.requests), verbs.RetryExcErr, verbs.CauseTimeout, "did not accept a connection in %d tries, %v apart", tries, timeout)
		return
	}
	if c.timeouts++; c.timeouts > 1 {
		c.q.cfg.Counters.CompleterRetry++
	}
	if c.connectAt = c.q.now + timeout; c.attr.Timeout == 0 {
		c.connectAt = math.MaxInt64
	}
	p := c.packet(rocev2.Connect)
	p.Payload = offer.Append(nil)
	c.q.post(p)
}

func (c *initiator) receive(packets []rocev2.Packet) bool {
	p := &packets[0]
	switch op := p.Opcode.Op(); {
	case op == rocev2.Accept && c.rc == nil:
		c.numbers.Target, c.timeouts = p.Contexts.Target, 0
		c.open(c, noReceives{}, c.attr, c.path)
		c.rc.Doorbell()
	case p.Contexts != c.numbers:
		return false
	case op == rocev2.Refuse:
		c.refused(p.PSN)
	case op.IsResponse() && c.rc != nil:
		c.deliver(packets)
	}
	c.review()
	return true
}

// refused takes word that the peer has no such QP, or no longer this context.
func (c *initiator) refused(psn verbs.PSN) {
	switch {
	case c.rc == nil:
		c.failAll(len(c.requests), verbs.RemInvRDReqErr, verbs.CauseNone, "does not exist, is not ready to receive, or has another Q_Key")
	case c.fetched == 0 || c.timeouts == 0 && c.requests[0].started && c.requests[0].first == psn:
		c.close() // nothing that is outstanding has run, so all can start again
	default:
		c.failAll(c.fetched, verbs.RemAbortErr, verbs.CauseNone, "was reset or destroyed while the request was on its way")
	}
}

// failAll fails the oldest n requests, and closes the context.
func (c *initiator) failAll(n int, status verbs.Status, cause verbs.Cause, format string, args ...any) {
	if !c.q.srd() {
		status = verbs.RetryExcErr
	} else if status == verbs.RetryExcErr {
		status = verbs.RespTimeoutErr
	}
	for _, r := range c.requests[:n] {
		r.fail(status, cause, "QP %d at %v %s", c.peer, c.route.To(), fmt.Sprintf(format, args...))
	}
	c.close()
}

// review follows each call of the RC QP.
func (c *initiator) review() {
	switch {
	case c.closed:
	case !c.failed:
		c.q.expireBy(c.deadline())
	case c.q.srd():
		c.recover()
	default:
		c.close()
	}
}

// recover lets SRD go on after its oldest request has failed. The later ones start
// again in a new context, unless they may have run already.
func (c *initiator) recover() {
	first := c.requests[0]
	switch first.verdict.Status {
	case verbs.RNRRetryExcErr:
		c.retryAfterRNR(first)
		return
	case verbs.RetryExcErr:
		c.failAll(c.fetched, verbs.RetryExcErr, first.verdict.Failure.Cause, "has stopped answering")
		return
	case verbs.RemInvReqErr, verbs.RemAccessErr, verbs.RemOpErr: // a target runs nothing after a NAK
	default:
		for _, r := range c.requests[1:] {
			if r.started && r.Opcode != verbs.Read {
				r.fail(verbs.RemAbortErr, verbs.CauseNone, "an earlier request to QP %d at %v failed when this one was on its way", c.peer, c.route.To())
			}
		}
	}
	c.close()
}

// retryAfterRNR needs a new context, since an SRD target takes no more messages in
// one that has had an RNR. A late copy of a request that has failed so cannot arrive.
func (c *initiator) retryAfterRNR(r *request) {
	q, retries := c.q, int(c.q.Query().RNRRetry)
	if r.rnrs++; retries == retryForever || r.rnrs <= retries {
		r.verdict = qp.Verdict{}
		q.cfg.Counters.RNRRetryExceeded-- // as the RC QP, which has no retries, has counted
	} else {
		r.fail(verbs.RNRRetryExcErr, verbs.CauseRNR, "QP %d at %v had no receive posted, through %d retries", c.peer, c.route.To(), retries)
	}
	if r.rnrs == longRNRWait {
		c.Waiting(fmt.Sprintf("QP %d at %v has had no receive posted for 100 ms", c.peer, c.route.To()))
	}
	c.close()
	next := q.newInitiator(c.lane, c.path)
	next.probing, next.connectAt = true, q.now+minRNRWait<<min(r.rnrs-1, maxRNRDoublings)
}

func (c *initiator) deadline() time.Duration {
	switch {
	case len(c.requests) == 0:
		return c.used + idleAfter
	case c.rc != nil:
		return c.rc.Deadline()
	case c.connectAt == math.MaxInt64:
		return 0
	}
	return c.connectAt
}

func (c *initiator) expire() {
	switch {
	case len(c.requests) == 0:
		c.close()
	case c.rc == nil:
		c.connect()
	default:
		if c.rc.Expire(c.q.now); c.q.srd() && !c.failed && c.timeouts < srdTries-int(c.attr.RetryCount) {
			c.rc.Modify(&c.attr, 0, nil) // which restores its retries, of which RC has only 7
		}
	}
	c.review()
}

// close gives the requests that are left back to the QP.
func (c *initiator) close() {
	c.remove()
	delete(c.q.initiators, c.lane)
	if c.rc != nil {
		c.q.post(c.packet(rocev2.Close))
	}
	c.q.waiting, c.requests = slices.Insert(c.q.waiting, 0, c.requests...), nil
	c.Host.Wake()
}

// Fetch implements qp.SendQueue.
func (c *initiator) Fetch(wr *verbs.SendWR) (bool, error) {
	if c.failed || c.fetched == len(c.requests) || c.probing && c.fetched > 0 {
		return false, nil
	}
	*wr = c.requests[c.fetched].SendWR
	c.fetched++
	// A read can fail after later requests have run. Those must be safe to run again.
	if c.q.srd() && wr.Opcode != verbs.Read {
		wr.Flags |= verbs.Fence
	}
	return true, nil
}

func (c *initiator) Retire() bool                         { return c.fetched < len(c.requests) }
func (c *initiator) Reset()                               {}
func (c *initiator) InspectSend(*verbs.SendWR) qp.Verdict { return qp.Verdict{} }

// FetchedSend tags a request with its order, by which Numbered finds it.
func (c *initiator) FetchedSend(*verbs.SendWR) qp.Tag {
	return qp.Tag(c.retired + uint64(c.fetched) - 1)
}

func (c *initiator) Numbered(n qp.Tag, first verbs.PSN, packets int) {
	r := c.requests[uint64(n)-c.retired]
	r.started, r.first = true, first
	c.Observer.Numbered(r.tag, first, packets)
}

func (c *initiator) Expired(rnr bool, oldest verbs.PSN) {
	if c.timeouts++; oldest != c.stuck {
		c.timeouts, c.stuck = 1, oldest
	}
	c.Observer.Expired(rnr, oldest)
}

// Completed takes the oldest request. The flushes that follow an error are not the program's.
func (c *initiator) Completed(done *verbs.Completion) {
	switch r := c.requests[0]; {
	case c.failed:
	case done.Status != verbs.Success:
		r.verdict, c.failed = qp.Verdict{Status: done.Status, Failure: done.Failure}, true
	default:
		c.requests, c.probing, c.timeouts = c.requests[1:], false, 0
		c.fetched--
		c.retired++
		c.q.complete(r, done)
	}
}

type noReceives struct{}

func (noReceives) Fetch(*verbs.RecvWR) (bool, error) { return false, nil }
func (noReceives) Reset()                            {}
