package capture

import (
	"time"

	"gsiw/internal/network"
)

// link records what is on the wire.
type link struct {
	*Writer
	next    network.Link
	now     func() time.Time
	streams map[*network.Stream]*Stream
}

// Wrap returns a link that records each burst at the time that now gives, and passes it to next.
func (w *Writer) Wrap(next network.Link, now func() time.Time) network.Link {
	return &link{Writer: w, next: next, now: now, streams: map[*network.Stream]*Stream{}}
}

func (l *link) Carry(b *network.Burst) {
	l.node = b.Port.Node
	switch {
	case !b.Leaves():
	case b.Stream != nil:
		l.recordStream(b)
	case b.Port.LID != 0:
		for i := range b.Packets {
			l.InfiniBand(l.now(), &b.Packets[i], b.Corrupt)
		}
	case b.Corrupt:
		l.RawRoCE(l.now(), b.Packets[0].Route, b.Wire())
	default:
		for i := range b.Packets {
			l.RoCE(l.now(), &b.Packets[i])
		}
	}
	l.next.Carry(b)
}

func (l *link) recordStream(b *network.Burst) {
	s := b.Stream
	switch tap, fromClient := l.streams[s], s.Client() != b.Inbound; {
	case b.Signal == network.Open:
		client, server := s.Local(), s.Remote()
		if !s.Client() {
			client, server = server, client
		}
		if l.streams[s] = l.Stream(l.now(), client, server); s.Peer() != nil {
			l.streams[s.Peer()] = l.streams[s]
		}
	case tap == nil: // it never connected
	case b.Signal == network.Ended:
		delete(l.streams, s)
	case b.Signal == network.RST:
		tap.RST(l.now(), fromClient)
	case b.Signal == network.FIN:
		if tap.FIN(l.now(), fromClient); s.Peer() != nil { // which closes at once too
			tap.FIN(l.now(), !fromClient)
		}
	default:
		tap.Data(l.now(), fromClient, b.Wire())
	}
}
