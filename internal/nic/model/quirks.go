package model

import (
	"gsiw/verbs"
)

// Quirks are where a driver answers otherwise than the specification or other cards do.
type Quirks struct {
	// Shuffles has SRD start its requests in a random order.
	Shuffles bool
	// MaxDatagram is the longest send of UD or SRD, on a card whose MTU is above any that RoCE has.
	MaxDatagram int
	// RefusedAccess are the flags that neither a region nor a QP can have.
	RefusedAccess verbs.Access
	// DropsLongDatagrams is as in transport.Options.
	DropsLongDatagrams bool
	// ArmsNewSRQ makes the srq_limit of ibv_create_srq count, which others ignore.
	ArmsNewSRQ bool
	// EchoesSizes answers the creation of a QP or SRQ with the sizes that were
	// asked for, although the queues may be larger.
	EchoesSizes bool
	// BoundRegionIsInvalid answers EINVAL, not EBUSY, for deregistering a region that has windows.
	BoundRegionIsInvalid bool
	// WindowsHoldQP refuses to destroy a QP on which a window of type 2 is bound.
	WindowsHoldQP bool
	// FlushesOnDestroy completes what a QP still holds when it is destroyed.
	FlushesOnDestroy bool
	// QueriedAccess, if not 0, is what a query gives as any QP's access flags.
	QueriedAccess verbs.Access
}
