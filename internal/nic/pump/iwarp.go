package pump

import (
	"syscall"
	"time"

	"gsiw/internal/engine"
	"gsiw/internal/network"
	"gsiw/qp"
	"gsiw/verbs"
)

// connection ties an iWARP QP to its stream. It is a network.Consumer.
type connection struct {
	qp       *Pump
	stream   *network.Stream
	blocked  bool          // the QP has found the stream busy
	arriving []qp.Frame    // what is left of those being received
	repeat   *engine.Timer // of the ready-to-receive message
}

// Attach moves an iWARP QP to RTS on a stream whose handshake is done. early is
// what arrived after the peer's MPA frame. The stream closes when the QP fails,
// moves to SQD, ERR or RESET, or is destroyed.
func (q *Pump) Attach(s *network.Stream, p qp.StreamParams, early []byte) error {
	if !s.Open() {
		return verbs.Errorf(syscall.ECONNRESET, "the connection to %v has closed", s.Remote())
	}
	q.mss = s.MSS()
	if err := q.plain.Connect(p); err != nil {
		return err
	}
	c := &connection{qp: q, stream: s}
	c.repeat = q.engine.NewTimer(c.repeatRTR())
	q.conn, q.Peer = c, s.Remote().Addr()
	q.moveTo(s.Port())
	s.Attach(c, &q.Flow, p.CRC)
	if s.Peer() == nil && p.Initiator {
		c.repeat.Set(firstRepeat)
	}
	if len(early) > 0 {
		c.Receive(early, nil, false)
	}
	return nil
}

// Stream returns the stream of a connected iWARP QP, or nil.
func (q *Pump) Stream() *network.Stream {
	if q.conn == nil {
		return nil
	}
	return q.conn.stream
}

// ArrivingTag returns that of the next segment that the QP receives, if its peer is in memory.
func (q *Pump) ArrivingTag() (tag qp.Tag) {
	if c := q.conn; len(c.arriving) > 0 {
		tag, c.arriving = c.arriving[0].Tag, c.arriving[1:]
	}
	return tag
}

// MSS returns the most bytes in one TCP segment of the stream.
func (q *Pump) MSS() int { return q.mss }

// Linux's siw sends its MPA reply before it starts to watch the socket (see
// siw_accept). What arrives in between lies unread until more follows, so a
// quick initiator can leave rdma_accept waiting for ever. Therefore a peer that
// has sent nothing since its reply gets the ready-to-receive message a few more times.
const (
	firstRepeat   = 250 * time.Millisecond
	lastRepeat    = 4 * time.Second
	repeatBackoff = 4
)

func (c *connection) repeatRTR() func() {
	wait := firstRepeat
	return func() {
		c.qp.plain.RepeatRTR()
		if wait *= repeatBackoff; wait <= lastRepeat {
			c.repeat.Set(wait)
		}
	}
}

func (q *Pump) turnIWARP() int {
	c, batch, credit := q.conn, q.batch, 0
	if c != nil {
		if c.blocked = c.stream.Busy(); !c.blocked {
			credit = 1
		}
	}
	if q.plain.Transmit(q.engine.Now(), credit) {
		q.sender.Wake()
	}
	size := batch.Size()
	if c != nil {
		if q.Framed != nil {
			q.Framed(c.stream, batch.Frames)
		}
		c.stream.Send(batch)
	}
	if q.core.State() == verbs.StateErr && !q.plain.Terminating() {
		q.closeStream()
	}
	q.schedule()
	return size
}

// closeStream lets go of the stream, for a QP that needs no telling.
func (q *Pump) closeStream() {
	if c := q.conn; c != nil {
		q.conn = nil
		c.repeat.Stop()
		c.stream.Detach()
		c.stream.Close()
	}
}

func (c *connection) Receive(data []byte, frames []qp.Frame, unsealed bool) {
	q := c.qp
	c.repeat.Stop()
	if peer := c.stream.Peer(); peer != nil {
		q.heard, c.arriving = peer.Flow(), frames
	}
	q.plain.ReceiveStream(data, !unsealed)
	q.heard, c.arriving = nil, nil
	q.schedule()
}

func (c *connection) Sent(requests int) {
	if requests > 0 {
		c.qp.plain.Sent(requests)
	}
	if c.blocked {
		c.qp.sender.Wake()
	}
}

func (c *connection) Disconnected(status verbs.Status, f *verbs.Failure) {
	c.repeat.Stop()
	c.qp.conn = nil
	c.qp.plain.Disconnected(status, f)
	c.qp.schedule()
}
