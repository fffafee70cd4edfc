package model

import (
	"cmp"
	"syscall"

	"gsiw/mr"
	"gsiw/verbs"
)

// Within refuses a size that is above its limit.
func Within(what string, value uint32, limitName string, limit uint32) error {
	if value > limit {
		return verbs.Errorf(syscall.EINVAL, "%s %d is above the device's %s of %d", what, value, limitName, limit)
	}
	return nil
}

// CheckQP refuses queues that are too large.
func (l *Limits) CheckQP(c *verbs.QPCap) error {
	return cmp.Or(
		Within("max_send_wr", c.MaxSendWR, "max_qp_wr", l.MaxQPWR),
		Within("max_recv_wr", c.MaxRecvWR, "max_qp_wr", l.MaxQPWR),
		Within("max_send_sge", c.MaxSendSGE, "max_sge", l.MaxSGE),
		Within("max_recv_sge", c.MaxRecvSGE, "max_sge", l.MaxSGE),
		Within("max_inline_data", c.MaxInline, "limit", l.MaxInline))
}

// CheckDepths refuses a change that allows too many reads and atomics at once.
func (l *Limits) CheckDepths(a *verbs.QPAttr, mask verbs.QPAttrMask) (err error) {
	if mask&verbs.AttrMaxRdAtomic != 0 {
		err = Within("max_rd_atomic", uint32(a.MaxRdAtomic), "max_qp_init_rd_atom", l.MaxQPInitRdAtom)
	}
	if mask&verbs.AttrMaxDestRdAtomic != 0 {
		err = cmp.Or(err, Within("max_dest_rd_atomic", uint32(a.MaxDestRdAtomic), "max_qp_rd_atom", l.MaxQPRdAtom))
	}
	return err
}

// CheckAttach refuses one more member of a multicast group, given how many groups
// there are, how many members it has, and how many they all have.
func (l *Limits) CheckAttach(groups, members, attached int) error {
	switch {
	case members == 0 && groups >= int(l.MaxMcastGrp):
		return verbs.Errorf(syscall.ENOMEM, "the device is at its max_mcast_grp of %d", l.MaxMcastGrp)
	case members >= int(l.MaxMcastQPAttach):
		return verbs.Errorf(syscall.ENOMEM, "the group is at the device's max_mcast_qp_attach of %d", l.MaxMcastQPAttach)
	case attached >= int(l.MaxTotalMcastQPAttach):
		return verbs.Errorf(syscall.ENOMEM, "the device is at its max_total_mcast_qp_attach of %d", l.MaxTotalMcastQPAttach)
	}
	return nil
}

// LockedBytes is what Linux would pin for a region, and count against its limit: whole pages.
func LockedBytes(l mr.Layout) uint64 {
	const page = 4096
	if l.Access&verbs.OnDemand != 0 {
		return 0
	}
	return (l.Addr%page + l.Length + page - 1) / page * page
}
