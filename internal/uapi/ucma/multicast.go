package ucma

import (
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"

	"gsiw/internal/cm"
	"gsiw/verbs"
)

// maxMemberships bounds the joins of all programs together.
const maxMemberships = 1 << 16

// membership is one id's join of one group. It only tells the program where
// to send: librdmacm attaches the queue pair through uverbs.
type membership struct {
	id       *userID
	handle   handle
	uid      uint64
	reported uint32
}

func (c *call) joinIP(cmd joinIPCmd) error {
	return c.joinGroup(cmd.ID, cmd.Addr[:], cmd.UID, cmd.Response)
}

func (c *call) join(cmd joinCmd) error {
	if err := checkSize(cmd.Addr[:], cmd.Size); err != nil {
		return err
	}
	if cmd.Flags > joinSendOnly {
		return verbs.Errorf(unix.EINVAL, "multicast join flag %d is unknown", cmd.Flags)
	}
	return c.joinGroup(cmd.ID, cmd.Addr[:], cmd.UID, cmd.Response)
}

func (c *call) joinGroup(h handle, sockaddr []byte, uid, response uint64) error {
	addr, err := parseAddr(sockaddr)
	join := func(u *userID) (cm.Event, error) { return u.Join(addr.Addr()) }
	if family(sockaddr) == unix.AF_IB && len(sockaddr) >= binary.Size(nativeIB{}) {
		join = func(u *userID) (cm.Event, error) { return u.JoinGID(decode[nativeIB](sockaddr).GID) }
	} else if err != nil {
		return err
	}
	if c.groups.len() >= maxMemberships {
		return verbs.Errorf(unix.ENOMEM, "there are already %d multicast joins", maxMemberships)
	}
	return c.on(h, func(u *userID) error {
		joined, err := join(u)
		if err != nil {
			return err
		}
		g := &membership{id: u, uid: uid}
		g.handle = c.groups.add(g)
		if u.groups == nil {
			u.groups = map[*membership]bool{}
		}
		u.groups[g] = true
		u.enqueue(&event{Event: joined, group: g})
		if err := c.answer(response, encode(g.handle)); err != nil {
			g.leave()
			return err
		}
		return nil
	})
}

func (c *call) leave(cmd handleCmd) error {
	g := c.groups.get(cmd.ID)
	if g == nil {
		return verbs.Errorf(unix.ENOENT, "there is no multicast join %d", cmd.ID)
	}
	return c.on(g.id.handle, func(*userID) error {
		g.leave()
		return c.answer(cmd.Response, encode(g.reported))
	})
}

func (g *membership) leave() {
	u := g.id
	if i := slices.IndexFunc(u.unread, func(e *event) bool { return e.group == g }); i >= 0 {
		u.unread[i].dequeue()
	}
	delete(u.groups, g)
	u.channel.groups.remove(g.handle)
}
