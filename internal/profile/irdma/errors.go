package irdma

import (
	"gsiw/internal/profile/polarity"
	"gsiw/verbs"
)

// The card writes no error CQE of its own accord. It stops the QP and raises a
// hardware event. The driver turns that into a flush code and an asynchronous
// event, and has the queue flushed with the code, from which the provider makes
// the status of the oldest outstanding request.

// hardwareEvent is an IRDMA_AE_* code of the Linux driver.
type hardwareEvent uint16

const (
	aeInvalidSTag       hardwareEvent = 0x103
	aeBadPD             hardwareEvent = 0x105
	aeBoundsViolation   hardwareEvent = 0x108
	aeRightsViolation   hardwareEvent = 0x109
	aeBindRights        hardwareEvent = 0x118
	aeDatagramTooLong   hardwareEvent = 0x132
	aeInvalidRequest    hardwareEvent = 0x208
	aeUnexpectedOpcode  hardwareEvent = 0x20a
	aeRemoteAccessError hardwareEvent = 0x20d
	aeRemoteOpError     hardwareEvent = 0x20e
	aeMessageTooLong    hardwareEvent = 0x303
	aeResponseLength    hardwareEvent = 0x316
	aeTooManyRetries    hardwareEvent = 0x50a
	aeTooManyRNRs       hardwareEvent = 0x50f
	aeCatastrophic      hardwareEvent = 0x700
)

// flushCode is enum irdma_flush_opcode: the minor code of a flush CQE.
type flushCode uint16

const (
	flushGeneral flushCode = iota + 1
	flushProt
	flushRemAccess
	flushLocQPOp
	flushRemOp
	flushLocLen
	flushFatal
	flushRetryExc
	flushMWBind
	flushRemInvReq
	flushRNRRetryExc
)

// The major codes. Any but the first two is GENERAL_ERR to the provider.
const (
	majorFlush      = 1
	majorFlushEvent = 0xfffe // newer providers take the minor for a hardware event
	majorUnknown    = 2
)

// driver is the kernel's part in reporting an error.
type driver struct {
	iWARP           bool
	retriesAreFatal bool
	knowsRNR        bool // the provider has a status for flushRNRRetryExc
}

// statuses lists those that every version of the provider can report.
func (d driver) statuses() []verbs.Status {
	s := []verbs.Status{
		verbs.LocLenErr, verbs.LocQPOpErr, verbs.LocProtErr, verbs.WRFlushErr, verbs.MWBindErr,
		verbs.RemInvReqErr, verbs.RemAccessErr, verbs.RemOpErr, verbs.FatalErr, verbs.GeneralErr,
	}
	if !d.retriesAreFatal {
		s = append(s, verbs.RetryExcErr)
	}
	return s
}

var (
	eventsByStatus = map[verbs.Status]hardwareEvent{
		verbs.LocLenErr: aeMessageTooLong, verbs.LocQPOpErr: aeUnexpectedOpcode, verbs.MWBindErr: aeBindRights,
		verbs.LocProtErr: aeInvalidSTag, verbs.LocAccessErr: aeRightsViolation, verbs.BadRespErr: aeResponseLength,
		verbs.RemInvReqErr: aeInvalidRequest, verbs.RemAccessErr: aeRemoteAccessError, verbs.RemOpErr: aeRemoteOpError,
		verbs.RetryExcErr: aeTooManyRetries, verbs.RNRRetryExcErr: aeTooManyRNRs,
	}
	keyEvents = map[verbs.Cause]hardwareEvent{
		verbs.CausePD: aeBadPD, verbs.CauseBounds: aeBoundsViolation, verbs.CauseRights: aeRightsViolation,
	}
)

// hardwareEventOf returns what the card raises when a request fails.
func hardwareEventOf(c *verbs.Completion) hardwareEvent {
	if e, ok := keyEvents[c.Failure.Cause]; ok && c.Status == verbs.LocProtErr {
		return e
	}
	if c.Status == verbs.LocLenErr && !c.Recv {
		return aeDatagramTooLong
	}
	if e, ok := eventsByStatus[c.Status]; ok {
		return e
	}
	return aeCatastrophic
}

// react is the driver's table (irdma_set_flush_fields).
func (d driver) react(e hardwareEvent) (flushCode, verbs.Event) {
	switch e {
	case aeInvalidSTag, aeBadPD, aeBoundsViolation, aeRightsViolation:
		return flushProt, verbs.EventQPAccessErr
	case aeRemoteAccessError:
		return flushRemAccess, verbs.EventQPAccessErr
	case aeBindRights:
		return flushMWBind, verbs.EventQPAccessErr
	case aeInvalidRequest:
		return flushRemInvReq, verbs.EventQPReqErr
	case aeUnexpectedOpcode:
		return flushLocQPOp, verbs.EventQPFatal
	case aeRemoteOpError, aeResponseLength:
		return flushRemOp, verbs.EventQPFatal
	case aeDatagramTooLong, aeMessageTooLong:
		return flushLocLen, verbs.EventQPFatal
	case aeTooManyRetries:
		if !d.retriesAreFatal {
			return flushRetryExc, verbs.EventQPFatal
		}
	case aeTooManyRNRs:
		if d.knowsRNR {
			return flushRNRRetryExc, verbs.EventQPFatal
		}
		return flushGeneral, verbs.EventQPFatal
	}
	return flushFatal, verbs.EventQPFatal
}

// terminate is react on iWARP, where the driver picks the code along with the
// Terminate message (irdma_bld_terminate_hdr), and calls a bad local key remote.
func (d driver) terminate(e hardwareEvent) (flushCode, verbs.Event) {
	switch e {
	case aeInvalidSTag, aeBoundsViolation, aeRightsViolation:
		return flushRemAccess, verbs.EventQPAccessErr
	case aeBadPD:
		return flushRemAccess, verbs.EventQPFatal
	case aeMessageTooLong:
		return flushLocLen, verbs.EventQPAccessErr
	}
	return d.react(e)
}

// Diagnose implements polarity.Codec.
func (d driver) Diagnose(c *verbs.Completion) polarity.Fault {
	code, event := flushGeneral, verbs.EventQPFatal
	switch {
	case c.Failure != nil && c.Failure.Vendor != 0:
		major := c.Failure.Vendor >> 16
		return polarity.Fault{Code: c.Failure.Vendor, Flush: major == majorFlush || major == majorFlushEvent, Event: event}
	case c.Status == verbs.GeneralErr:
		return polarity.Fault{Code: majorUnknown << 16, Event: event}
	case c.Status == verbs.WRFlushErr:
	case d.iWARP && c.Failure.Cause != verbs.CauseInjected:
		code, event = d.terminate(hardwareEventOf(c))
	default:
		code, event = d.react(hardwareEventOf(c))
	}
	return polarity.Fault{Code: majorFlush<<16 | uint32(code), Flush: true, Event: event}
}
