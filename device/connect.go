package device

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"syscall"

	"gsiw/internal/cm"
	"gsiw/internal/mad"
	"gsiw/verbs"
)

const backlog = 128

// connParams are those of Pair.
func connParams(q *QP, data []byte) cm.Params {
	return cm.Params{QPN: q.Num(), Private: data, ResponderResources: 16, InitiatorDepth: 16, RetryCount: 7, RNRRetry: 7}
}

func (d *Device) newID(h cm.Handler) (*cm.ID, error) {
	id, err := d.cm.NewID(cm.Owner{PID: os.Getpid()}, mad.SpaceTCP, verbs.RC)
	if err == nil {
		id.SetHandler(h)
	}
	return id, err
}

// Init moves a QP from RESET to INIT, where receives can be posted ahead of
// Connect or Accept. On iWARP, a send that finds none ends the connection.
func (q *QP) Init() error { return q.dev.do(&q.closed, q.init) }

func (q *QP) init() error {
	if q.qp.Config().Type != verbs.RC || q.qp.State() > verbs.StateInit {
		return verbs.Errorf(syscall.EINVAL, "device: only an RC QP in RESET or INIT can be connected")
	}
	mask := verbs.AttrState | verbs.AttrPort | verbs.AttrPKeyIndex | verbs.AttrAccess
	return q.qp.Modify(&verbs.QPAttr{State: verbs.StateInit, Port: 1}, mask)
}

// Connect connects an RC QP to a Listener, or to any program that listens with
// librdmacm. It offers data, of which RoCE carries 56 bytes and iWARP 508, and
// returns the peer's, even with a refusal. RoCE pads both with zeros.
//
// A refusal wraps ECONNREFUSED, and silence ETIMEDOUT. The QP moves to ERR, and
// so flushes, when the attempt fails or the connection ends.
func (q *QP) Connect(ctx context.Context, to netip.AddrPort, data []byte) ([]byte, error) {
	c := &connection{qp: q, outcome: make(chan cm.Event, 1)}
	if err := q.dev.do(&q.closed, func() error { return c.dial(to, data) }); err != nil {
		return nil, err
	}
	select {
	case e := <-c.outcome:
		return e.Private, outcomeError(e)
	case <-q.dev.closed:
		return nil, ErrClosed
	case <-ctx.Done():
		_ = q.dev.do(nil, func() error { // fails only if the device has closed
			c.end(cm.Event{})
			return nil
		})
		return nil, ctx.Err()
	}
}

func outcomeError(e cm.Event) error {
	switch e.Type {
	case cm.Established:
		return nil
	case cm.Disconnected:
		return verbs.Errorf(syscall.ECONNABORTED, "device: the QP was disconnected or closed while it was connecting")
	}
	return fmt.Errorf("device: %w", e.Err())
}

// Disconnect ends the QP's connection, if it has one. Both sides flush.
func (q *QP) Disconnect() error {
	return q.dev.do(&q.closed, func() error {
		q.disconnect()
		return nil
	})
}

func (q *QP) disconnect() {
	if q.conn != nil {
		q.conn.end(cm.Event{Type: cm.Disconnected})
	}
}

// connection ties a QP to an id, and does what librdmacm would.
type connection struct {
	qp      *QP
	id      *cm.ID
	outcome chan cm.Event // of Connect; nil on the accepting side
}

func (c *connection) prepare() error {
	if c.qp.conn != nil {
		return verbs.Errorf(syscall.EISCONN, "device: the QP already has a connection")
	}
	return c.qp.init()
}

func (c *connection) dial(to netip.AddrPort, data []byte) (err error) {
	if !to.IsValid() {
		return verbs.Errorf(syscall.EINVAL, "device: there is no address to connect to")
	}
	if err := c.prepare(); err != nil {
		return err
	}
	if c.id, err = c.qp.dev.newID(c); err != nil {
		return err
	}
	c.qp.conn = c
	if err := c.id.ResolveAddr(netip.AddrPort{}, to); err != nil || c.id.State() != cm.StateAddrResolved {
		return err // an event tells of any other failure
	}
	if err = c.id.ResolveRoute(); err == nil {
		err = c.id.Connect(connParams(c.qp, data))
	}
	if err != nil {
		c.id.Destroy()
		c.qp.conn = nil
	}
	return err
}

// ready takes the QP as far as the id says.
func (c *connection) ready() error {
	for _, state := range []verbs.QPState{verbs.StateInit, verbs.StateRTR, verbs.StateRTS} {
		attr, mask, err := c.id.QPAttr(state)
		if err != nil {
			return err
		}
		attr.MinRNRTimer = 12
		if err := c.qp.qp.Modify(&attr, mask); err != nil {
			return err
		}
	}
	return nil
}

func (c *connection) Request(*cm.ID, cm.Event) bool { return false }

func (c *connection) Event(e cm.Event) {
	c.qp.dev.rack.Defer(func() {
		if c.qp.conn == c {
			c.handle(e)
		}
	})
}

func (c *connection) handle(e cm.Event) {
	switch e.Type {
	case cm.AddrResolved, cm.RouteResolved:
	case cm.ConnectResponse:
		err := c.ready()
		if err == nil {
			err = c.id.Establish()
		}
		if err != nil {
			c.end(cm.Event{Type: cm.ConnectError, Status: -int32(syscall.EINVAL), Reason: err.Error()})
			return
		}
		e.Type = cm.Established
		c.report(e)
	case cm.Established:
		c.report(e)
	default:
		c.end(e)
	}
}

func (c *connection) report(e cm.Event) {
	select {
	case c.outcome <- e:
	default: // nobody waits for more than the first
	}
}

func (c *connection) end(why cm.Event) {
	if c.qp.conn == c {
		c.qp.conn = nil
		c.id.Destroy()
		if !c.qp.closed {
			_ = c.qp.qp.Modify(&verbs.QPAttr{State: verbs.StateErr}, verbs.AttrState) // allowed in every state
		}
		c.report(why)
	}
}

// Listener takes connect requests.
type Listener struct {
	dev      *Device
	id       *cm.ID
	addr     netip.AddrPort
	requests chan *Request
	closed   bool
}

// Listen takes requests to a port of the device. Port 0 picks one.
func (d *Device) Listen(port uint16) (*Listener, error) {
	l := &Listener{dev: d, requests: make(chan *Request, backlog)}
	err := d.do(nil, func() (err error) {
		if l.id, err = d.newID(listenerEvents{l}); err != nil {
			return err
		}
		if err = l.id.Bind(netip.AddrPortFrom(d.addr, port)); err == nil {
			err = l.id.Listen()
		}
		if err != nil {
			l.id.Destroy()
			return err
		}
		route, err := l.id.Route()
		l.addr = route.Src
		return err
	})
	if err != nil {
		return nil, err
	}
	return l, nil
}

type listenerEvents struct{ *Listener }

// Event can only be the removal of the device.
func (l listenerEvents) Event(cm.Event) { l.dev.rack.Defer(l.close) }

func (l listenerEvents) Request(id *cm.ID, e cm.Event) bool {
	route, _ := id.Route() // a new id has its device
	select {
	case l.requests <- &Request{From: route.Dst, Data: e.Private, dev: l.dev, id: id}:
		return true
	default:
		return false
	}
}

// Addr returns the address to connect to.
func (l *Listener) Addr() netip.AddrPort { return l.addr }

// Next waits for a request, which the caller must accept or reject.
func (l *Listener) Next(ctx context.Context) (*Request, error) {
	select {
	case r, ok := <-l.requests:
		if !ok {
			return nil, ErrClosed
		}
		return r, nil
	case <-l.dev.closed:
		return nil, ErrClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Close stops listening, and rejects the requests that Next has not returned.
func (l *Listener) Close() error {
	return l.dev.do(&l.closed, func() error {
		l.close()
		return nil
	})
}

func (l *Listener) close() {
	if l.closed {
		return
	}
	l.closed = true
	l.id.Destroy()
	close(l.requests)
	for r := range l.requests {
		r.id.Destroy()
	}
}

// Request is a peer's wish to connect.
type Request struct {
	From netip.AddrPort
	Data []byte

	dev      *Device
	id       *cm.ID
	answered bool
}

// Accept connects q, which is then ready to send. Of data, RoCE carries 196
// bytes and iWARP 508. If Accept fails, the request is rejected.
func (r *Request) Accept(q *QP, data []byte) error {
	return r.dev.do(&r.answered, func() error {
		r.answered = true
		err := r.accept(q, data)
		if err != nil {
			r.id.Destroy()
		}
		return err
	})
}

func (r *Request) accept(q *QP, data []byte) error {
	if q.dev != r.dev || q.closed {
		return verbs.Errorf(syscall.EINVAL, "device: a request needs an open QP of its own device")
	}
	c := &connection{qp: q, id: r.id}
	if err := c.prepare(); err != nil {
		return err
	}
	r.id.SetHandler(c)
	q.conn = c
	err := c.ready()
	if err == nil {
		err = r.id.Accept(connParams(q, data))
	}
	if err != nil {
		q.disconnect()
	}
	return err
}

// Reject refuses the request. Of data, RoCE carries 148 bytes and iWARP 508.
func (r *Request) Reject(data []byte) error {
	return r.dev.do(&r.answered, func() error {
		r.answered = true
		defer r.id.Destroy()
		return r.id.Reject(mad.RejectConsumer, data)
	})
}
