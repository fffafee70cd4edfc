package ucma

import (
	"container/list"
	"math"
	"slices"

	"gsiw/internal/cm"
	"gsiw/internal/uapi"
	"gsiw/verbs"
)

// maxUnread bounds the events of an id that keeps failing to resolve an
// address. Its backlog bounds a listener's, and other ids have only a few.
const maxUnread = 64

// event waits in the queue of its id's channel.
type event struct {
	cm.Event
	id      *userID
	request *userID     // the new id of a connect request
	group   *membership // of a multicast event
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
	if len(u.unread) >= u.backlog {
		return false
	}
	u.enqueue(&event{Event: e, request: u.channel.newID(id)})
	return true
}

func (u *userID) enqueue(e *event) {
	if f := u.channel.fabric; f.Tracing() {
		var failure error
		if e.Reason != "" {
			failure = e.Err()
		}
		f.CMEvent(u.Call(0), e.Type.String(), failure)
	}
	e.id, e.link = u, u.channel.events.PushBack(e)
	u.unread = append(u.unread, e)
	u.channel.signal()
}

func (e *event) dequeue() {
	u := e.id
	i := slices.Index(u.unread, e)
	u.unread = slices.Delete(u.unread, i, i+1)
	u.channel.events.Remove(e.link)
	u.channel.signal()
}

func (ch *channel) signal() { ch.pipe.SetReady(ch.events.Len() > 0) }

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
	u.channel.signal()
}

func (e *event) bytes() []byte {
	h := eventHeader{UID: e.id.uid, ID: e.id.handle, Event: uint32(e.Type), Status: e.Status}
	if e.request != nil {
		h.ID = e.request.handle
	} else if e.group != nil {
		h.UID, h.ID = e.group.uid, e.group.handle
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
