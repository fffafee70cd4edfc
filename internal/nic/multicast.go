package nic

import (
	"slices"

	"gsiw/internal/nic/model"
	"gsiw/verbs"
)

// AttachMulticast has a UD QP receive what is sent to a group.
func (q *QP) AttachMulticast(group verbs.GID) error {
	if err := q.ctx.allow(model.FeatureMulticast, "multicast"); err != nil {
		return err
	}
	r := q.ctx.registry
	members := r.groups[group]
	switch {
	case q.cfg.Type != verbs.UD:
		return invalid("only a UD QP can join a multicast group, and QP %d is %v", q.num, q.cfg.Type)
	case !group.Addr().IsMulticast():
		return invalid("%v is not a multicast address", group)
	case slices.Contains(members, q):
		return nil
	}
	if err := q.ctx.limits().CheckAttach(len(r.groups), len(members), r.attached); err != nil {
		return err
	}
	if len(members) == 0 {
		if err := q.ctx.dev.joinNetwork(group); err != nil {
			return err
		}
	}
	r.groups[group] = append(members, q)
	r.attached++
	q.groups = append(q.groups, group)
	return nil
}

// DetachMulticast undoes AttachMulticast.
func (q *QP) DetachMulticast(group verbs.GID) error {
	i := slices.Index(q.groups, group)
	if i < 0 {
		if q.ctx.dead {
			return nil // the reset detached it
		}
		return invalid("QP %d is not attached to group %v", q.num, group)
	}
	r := q.ctx.registry
	q.groups = slices.Delete(q.groups, i, i+1)
	r.attached--
	r.groups[group] = slices.DeleteFunc(r.groups[group], func(member *QP) bool { return member == q })
	if len(r.groups[group]) == 0 {
		delete(r.groups, group)
		q.ctx.dev.leaveNetwork(group)
	}
	return nil
}

func (q *QP) leaveGroups() {
	for len(q.groups) > 0 {
		_ = q.DetachMulticast(q.groups[0])
	}
}

func (d *Device) joinNetwork(group verbs.GID) error {
	for _, p := range d.ports {
		if err := p.net.Join(group); err != nil {
			d.leaveNetwork(group)
			return err
		}
	}
	return nil
}

func (d *Device) leaveNetwork(group verbs.GID) {
	for _, p := range d.ports {
		p.net.Leave(group)
	}
}
