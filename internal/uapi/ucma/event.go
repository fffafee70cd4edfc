package ucma

import (
	"container/list"
	"math"
	"slices"

	"golang.org/x/sys/unix"

	"gsiw/internal/cm"
	"gsiw/internal/uapi"
	"gsiw/verbs"
)

// maxQueued is how many unread events, in all channels, stop the commands
// that could raise them without end.
const maxQueued = 1 << 20

func (s *Server) roomForEvent() error {
	if s.queued >= maxQueued {
		return verbs.Errorf(unix.ENOBUFS, "%d rdma_cm events have not been read", s.queued)
	}
	return nil
}

// event waits in the queue of its id's channel.
type event struct {
	cm.Event
	id      *userID
	request *userID     // the new id of a connect request
	group   *membership // of a multicast event
	arg     uint64      // of an event that the program wrote
	link    *list.Element
}

// Event queues e, unless the program has no name for the id yet.
func (u *userID) Event(e cm.Event) {
	if u.uid != 0 {
		u.enqueue(&event{Event: e})
	}
}

// Request queues a connect request, unless the backlog is full.
func (u *userID) Request(id *cm.ID, e cm.Event) bool {
	if u.requests >= u.backlog {
		return false
	}
	u.enqueue(&event{Event: e, request: u.channel.newID(id)})
	return true
}

func (u *userID) enqueue(e *event) {
	if f := u.channel.fabric; f.Steps {
		var failure error
		if e.Reason != "" {
			failure = e.Err()
		}
		f.Emit(cm.Raised{Origin: u.Call(0).Origin(), Type: e.Type, Err: failure})
	}
	e.id, e.link = u, u.channel.events.PushBack(e)
	u.unread = append(u.unread, e)
	e.count(+1)
	u.channel.pipe.Signal()
}

// count keeps the numbers of unread events, as e enters or leaves its queue.
func (e *event) count(change int) {
	e.id.channel.queued += change
	if e.request != nil {
		e.id.requests += change
	}
}

func (e *event) dequeue() {
	u := e.id
	if i := slices.Index(u.unread, e); i == 0 {
		u.unread[0], u.unread = nil, u.unread[1:]
	} else {
		u.unread = slices.Delete(u.unread, i, i+1)
	}
	u.channel.events.Remove(e.link)
	e.count(-1)
	u.channel.updateReady()
}

func (ch *channel) updateReady() { ch.pipe.SetReady(ch.events.Len() > 0) }

// writeEvent queues an event of the program's own. librdmacm also reports
// the end of rdma_resolve_addrinfo in this way.
func (c *call) writeEvent(cmd writeEventCmd) error {
	if cmd.Event != uint32(cm.User) && cmd.Event != uint32(cm.Internal) {
		return verbs.Errorf(unix.EINVAL, "a program cannot write an event of type %d", cmd.Event)
	}
	if err := c.roomForEvent(); err != nil {
		return err
	}
	return c.on(cmd.ID, func(u *userID) error {
		if _, err := u.Route(); err != nil {
			return err
		}
		if u.uid == 0 {
			return verbs.Errorf(unix.EINVAL, "the id of a request has no events until it is accepted")
		}
		u.enqueue(&event{Event: cm.Event{Type: cm.EventType(cmd.Event), Status: cmd.Status}, arg: cmd.Arg})
		return nil
	})
}

func (c *call) getEvent(response uint64) error {
	if c.events.Len() == 0 {
		return uapi.ErrWouldBlock
	}
	e := c.events.Front().Value.(*event)
	if err := c.admit(e.id); err != nil {
		return err
	}
	if err := c.answer(response, e.bytes()); err != nil {
		return err
	}
	c.check.TakeCMEvent()
	e.dequeue()
	e.id.reported++
	if e.group != nil {
		e.group.reported++
	}
	c.ifLost(e.putBack)
	return nil
}

// putBack undoes a getEvent whose caller was interrupted or cancelled.
func (e *event) putBack() {
	u := e.id
	if u.channel == nil || e.group != nil && !u.groups[e.group] {
		if e.request != nil {
			e.request.destroy()
		}
		return
	}
	u.reported--
	if e.group != nil {
		e.group.reported--
	}
	e.link = u.channel.events.PushFront(e)
	u.unread = slices.Insert(u.unread, 0, e)
	e.count(+1)
	u.channel.pipe.Signal()
}

func (e *event) bytes() []byte {
	h := eventHeader{UID: e.id.uid, ID: e.id.handle, Event: uint32(e.Type), Status: e.Status}
	if e.request != nil {
		h.ID = e.request.handle
	} else if e.group != nil {
		h.UID, h.ID = e.group.uid, e.group.handle
	}
	if e.Type == cm.User || e.Type == cm.Internal {
		return encode(writtenEvent{eventHeader: h, Arg: e.arg})
	}
	// MPA carries more private data than the length field can count.
	var private privateData
	n := uint8(copy(private[:math.MaxUint8], e.Private))
	options := ece{Vendor: e.Vendor, Options: e.Options}
	if e.id.QPType() == verbs.UD {
		return encode(udEvent{eventHeader: h, ECE: options, Param: udParam{
			QPN: uint32(e.QPN), QKey: uint32(e.QKey), Addr: userAddr(e.Addr), Private: private, PrivateLen: n,
		}})
	}
	return encode(connEvent{eventHeader: h, ECE: options, Param: connParam{
		QPN: uint32(e.QPN), Private: private, PrivateLen: n, SRQ: e.SRQ, FlowControl: e.FlowControl,
		ResponderResources: e.ResponderResources, InitiatorDepth: e.InitiatorDepth,
		RetryCount: e.RetryCount, RNRRetry: e.RNRRetry,
	}})
}
