package zxdh

import (
	"cmp"
	"maps"
	"slices"

	"gsiw/internal/profile/polarity"
	"gsiw/verbs"
)

// code is major << 16 | minor, which the provider passes on as vendor_err. The
// major says which stage of the card failed, and is 0 for the responder.
type code uint32

const (
	// The stage that parses send WQEs.
	codeSendBus        code = 0x00001
	codeFlush          code = 0x10001
	codeOpcode         code = 0x20021
	codeDataLength     code = 0x20024
	codeDatagramLength code = 0x20029

	// The stage that takes acknowledgements and read responses.
	codeResponseLength code = 0x600c0
	codeNAKInvalid     code = 0x700d0
	codeNAKAccess      code = 0x700d1
	codeNAKOperation   code = 0x700d2
	codeNAKRetries     code = 0x800f1
	codeReadRetries    code = 0x800f2
	codeTimeoutRetries code = 0x800f3
	codeRNRRetries     code = 0x800f4

	// The responder.
	codeRecvWQE    code = 0x00054
	codeRecvLength code = 0x00055
	codeRecvBus    code = 0x000b0

	// All three check keys, and give the same minors.
	stageParse    code = 0x90000
	stageResponse code = 0x50000
	checkPD       code = 0x93
	checkKey      code = 0x94
	checkBounds   code = 0x96
	checkRights   code = 0x97
)

// byStatus has a code that the provider turns into each status that it knows.
var byStatus = map[verbs.Status]code{
	verbs.LocLenErr: codeRecvLength, verbs.LocProtErr: stageResponse | checkKey, verbs.WRFlushErr: codeFlush,
	verbs.RemInvReqErr: codeNAKInvalid, verbs.RemAccessErr: codeNAKAccess, verbs.RemOpErr: codeNAKOperation,
	verbs.RetryExcErr: codeTimeoutRetries, verbs.RNRRetryExcErr: codeRNRRetries,
	verbs.FatalErr: codeSendBus, verbs.GeneralErr: codeOpcode,
}

var statuses = slices.Sorted(maps.Keys(byStatus))

var (
	checks  = map[verbs.Cause]code{verbs.CausePD: checkPD, verbs.CauseBounds: checkBounds, verbs.CauseRights: checkRights}
	retries = map[verbs.Cause]code{verbs.CauseSequence: codeNAKRetries, verbs.CauseReadGap: codeReadRetries}
)

// Diagnose implements polarity.Codec. The events are those of the vendor's driver.
func (c *codec) Diagnose(wc *verbs.Completion) polarity.Fault {
	n, event := c.codeOf(wc), verbs.EventQPFatal
	switch wc.Status {
	case verbs.LocProtErr, verbs.LocAccessErr, verbs.MWBindErr:
		event = verbs.EventQPAccessErr
	}
	return polarity.Fault{Code: uint32(n), Flush: n>>16 == codeFlush>>16, Event: event}
}

func (c *codec) codeOf(wc *verbs.Completion) code {
	f := wc.Failure
	switch {
	case f == nil, wc.Status == verbs.WRFlushErr && f.Vendor == 0:
		return codeFlush
	case f.Vendor != 0:
		return code(f.Vendor)
	case f.Cause == verbs.CauseInjected:
		return byStatus[wc.Status]
	}
	switch wc.Status {
	case verbs.LocProtErr, verbs.LocAccessErr, verbs.MWBindErr:
		return keyCode(wc)
	case verbs.RetryExcErr:
		return cmp.Or(retries[f.Cause], codeTimeoutRetries)
	case verbs.BadRespErr:
		return codeResponseLength
	case verbs.LocQPOpErr:
		if wc.Recv {
			return codeRecvWQE
		}
	case verbs.LocLenErr:
		if !wc.Recv && c.datagrams {
			return codeDatagramLength
		} else if !wc.Recv {
			return codeDataLength
		}
	}
	return cmp.Or(byStatus[wc.Status], codeOpcode)
}

// keyCode names the check that failed, and the stage that made it. The buffer of
// a read is not looked at until its response comes.
func keyCode(wc *verbs.Completion) code {
	check := cmp.Or(checks[wc.Failure.Cause], checkKey)
	switch unmapped := wc.Failure.Cause == verbs.CauseUnmapped; {
	case unmapped && wc.Recv:
		return codeRecvBus
	case unmapped:
		return codeSendBus
	case wc.Recv:
		return check
	case wc.Opcode == verbs.Read:
		return stageResponse | check
	}
	return stageParse | check
}
