package qp

import (
	"math/bits"
	"strings"
	"syscall"

	"gsiw/verbs"
)

// masks has one set of attributes for each service type.
type masks struct{ rc, uc, ud verbs.QPAttrMask }

func (m masks) of(t verbs.QPType) verbs.QPAttrMask {
	switch t {
	case verbs.UC:
		return m.uc
	case verbs.UD:
		return m.ud
	}
	return m.rc
}

type transition struct{ from, to verbs.QPState }

const (
	portAttrs = verbs.AttrPKeyIndex | verbs.AttrPort
	pathAttrs = verbs.AttrAddr | verbs.AttrPathMTU | verbs.AttrDestQPN | verbs.AttrRQPSN
	sendAttrs = verbs.AttrTimeout | verbs.AttrRetryCount | verbs.AttrRNRRetry | verbs.AttrMaxRdAtomic
	recvAttrs = verbs.AttrMaxDestRdAtomic | verbs.AttrMinRNRTimer
	rtrAttrs  = verbs.AttrAltPath | verbs.AttrAccess | verbs.AttrPKeyIndex
	rtsAttrs  = verbs.AttrCurState | verbs.AttrAltPath | verbs.AttrAccess | verbs.AttrPathMigState
	sqdAttrs  = rtrAttrs | verbs.AttrAddr | verbs.AttrPathMigState
)

var (
	initMasks = masks{portAttrs | verbs.AttrAccess, portAttrs | verbs.AttrAccess, portAttrs | verbs.AttrQKey}
	rtsMasks  = masks{rtsAttrs | verbs.AttrMinRNRTimer, rtsAttrs, verbs.AttrCurState | verbs.AttrQKey}
)

// transitions is the table of IBTA 11.2.5.2, as Linux enforces it. Besides
// these, any state may move to RESET, and any but RESET to ERR.
var transitions = map[transition]struct{ required, optional masks }{
	{verbs.StateReset, verbs.StateInit}: {required: initMasks},
	{verbs.StateInit, verbs.StateInit}:  {optional: initMasks},
	{verbs.StateInit, verbs.StateRTR}: {
		required: masks{rc: pathAttrs | recvAttrs, uc: pathAttrs},
		optional: masks{rtrAttrs, rtrAttrs, verbs.AttrPKeyIndex | verbs.AttrQKey},
	},
	{verbs.StateRTR, verbs.StateRTS}: {
		required: masks{sendAttrs | verbs.AttrSQPSN, verbs.AttrSQPSN, verbs.AttrSQPSN},
		optional: rtsMasks,
	},
	{verbs.StateRTS, verbs.StateRTS}: {optional: rtsMasks},
	{verbs.StateRTS, verbs.StateSQD}: {
		optional: masks{verbs.AttrNotifyDrained, verbs.AttrNotifyDrained, verbs.AttrNotifyDrained},
	},
	{verbs.StateSQD, verbs.StateRTS}: {optional: rtsMasks},
	{verbs.StateSQD, verbs.StateSQD}: {
		optional: masks{sqdAttrs | verbs.AttrPort | sendAttrs | recvAttrs, sqdAttrs, verbs.AttrPKeyIndex | verbs.AttrQKey},
	},
	{verbs.StateSQE, verbs.StateRTS}: {
		optional: masks{uc: verbs.AttrCurState | verbs.AttrAccess, ud: verbs.AttrCurState | verbs.AttrQKey},
	},
}

// attrNames is in the order of the bits of verbs.QPAttrMask.
var attrNames = []string{
	"STATE", "CUR_STATE", "EN_SQD_ASYNC_NOTIFY", "ACCESS_FLAGS", "PKEY_INDEX", "PORT", "QKEY", "AV",
	"PATH_MTU", "TIMEOUT", "RETRY_CNT", "RNR_RETRY", "RQ_PSN", "MAX_QP_RD_ATOMIC", "ALT_PATH",
	"MIN_RNR_TIMER", "SQ_PSN", "MAX_DEST_RD_ATOMIC", "PATH_MIG_STATE", "CAP", "DEST_QPN",
}

func maskNames(m verbs.QPAttrMask) string {
	var names []string
	for ; m != 0; m &= m - 1 {
		names = append(names, "IBV_QP_"+attrNames[bits.TrailingZeros32(uint32(m))])
	}
	return strings.Join(names, " and ")
}

func invalid(format string, args ...any) error {
	return verbs.Errorf(syscall.EINVAL, format, args...)
}

// CheckModify refuses a change that the state machine does not allow.
func (q *QP) CheckModify(a *verbs.QPAttr, mask verbs.QPAttrMask) error {
	if unknown := mask >> len(attrNames); unknown != 0 {
		return verbs.Errorf(syscall.EOPNOTSUPP, "QP attributes %#x are not supported", unknown<<len(attrNames))
	}
	from, to := q.attr.State, q.target(a, mask)
	if to > verbs.StateErr {
		return invalid("there is no QP state %d", to)
	}
	if q.cfg.Transport == verbs.IWARP {
		return checkStreamMove(from, to)
	}
	if mask&verbs.AttrCurState != 0 && a.CurState != from {
		return invalid("the QP is in %v, not in %v as IBV_QP_CUR_STATE says", from, a.CurState)
	}
	rule, ok := transitions[transition{from, to}]
	if !ok && to != verbs.StateReset && (to != verbs.StateErr || from == verbs.StateReset) {
		return invalid("a QP cannot move from %v to %v", from, to)
	}
	required := rule.required.of(q.cfg.Type)
	if missing := required &^ mask; missing != 0 {
		return invalid("%v to %v lacks %s", from, to, maskNames(missing))
	}
	if extra := mask &^ (required | rule.optional.of(q.cfg.Type) | verbs.AttrState); extra != 0 {
		return invalid("%v to %v on a %v QP does not take %s", from, to, q.cfg.Type, maskNames(extra))
	}
	// An InfiniBand port has a longer table, which its device checks.
	if mask&verbs.AttrPKeyIndex != 0 && a.PKeyIndex != 0 && q.cfg.Transport != verbs.InfiniBand {
		return invalid("P_Key index %d is outside the table, which has one entry", a.PKeyIndex)
	}
	return checkValues(a, mask)
}

// checkStreamMove is the state machine of iWARP, whose attributes come from the
// connection manager and are otherwise ignored, as in Linux.
func checkStreamMove(from, to verbs.QPState) error {
	switch {
	case from == to:
	case to == verbs.StateRTS:
		return invalid("an iWARP QP reaches RTS only by connecting through rdma_cm")
	case from >= verbs.StateRTS && (to == verbs.StateInit || to == verbs.StateRTR):
		return invalid("a QP cannot move from %v to %v", from, to)
	}
	return nil
}

func checkValues(a *verbs.QPAttr, mask verbs.QPAttrMask) error {
	const maxTimer = 31
	switch {
	case mask&verbs.AttrAltPath != 0:
		return invalid("the device has no automatic path migration, so it takes no IBV_QP_ALT_PATH")
	case mask&verbs.AttrPathMTU != 0 && (a.PathMTU < verbs.MTU256 || a.PathMTU > verbs.MTU4096):
		return invalid("path_mtu %d is not one of IBV_MTU_256 to IBV_MTU_4096", a.PathMTU)
	case mask&verbs.AttrTimeout != 0 && a.Timeout > maxTimer:
		return invalid("timeout %d is above %d", a.Timeout, maxTimer)
	case mask&verbs.AttrMinRNRTimer != 0 && a.MinRNRTimer > maxTimer:
		return invalid("min_rnr_timer %d is above %d", a.MinRNRTimer, maxTimer)
	case mask&verbs.AttrDestQPN != 0 && a.DestQPN > verbs.MulticastQPN:
		return invalid("dest_qp_num %#x does not fit in 24 bits", a.DestQPN)
	}
	return nil
}

func (q *QP) target(a *verbs.QPAttr, mask verbs.QPAttrMask) verbs.QPState {
	if mask&verbs.AttrState != 0 {
		return a.State
	}
	return q.attr.State
}
