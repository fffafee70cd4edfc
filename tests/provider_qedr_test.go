package tests

import (
	"maps"

	"gsiw/verbs"
)

var qedrProviders = []provider{
	qedrRow("qedr", false, map[string]string{
		"direct_reset": "the provider reaches RESET only from ERR",
	}),
	qedrRow("qedr,transport=iwarp", true, map[string]string{
		"send_imm":    "the card has none over iWARP",
		"write_imm":   "the card has none over iWARP",
		"atomics":     "the card has none over iWARP",
		"reset_check": "over iWARP the provider keeps no state",
	}),
}

func qedrRow(spec string, iWARP bool, without map[string]string) provider {
	maps.Copy(without, map[string]string{
		"uc":               "the provider has no UC",
		"ud":               "the provider has no UD",
		"window_1":         "the provider has no windows",
		"window_2":         "the provider has no windows",
		"rereg":            "the provider has no rereg_mr",
		"odp":              "the card has no on-demand paging",
		"wr_api":           "the provider has no ibv_wr_* interface",
		"extended_cq":      "the provider has no extended CQs",
		"resize_cq":        "the provider has no resize_cq",
		"resize_srq":       "the provider cannot replace its ring",
		"mapped_rings":     "the rings are in private memory",
		"doorbell_command": "the doorbell is a store",

		"no_event_unless_armed": "until an event is read, the provider arms again with each poll",
	})
	return provider{
		spec: spec, library: "libqedr", iWARP: iWARP, without: without,
		sendCodes: map[uint32]verbs.Status{
			1: verbs.BadRespErr, 2: verbs.LocLenErr, 3: verbs.LocQPOpErr, 4: verbs.LocProtErr, 5: verbs.MWBindErr,
			6: verbs.RemInvReqErr, 7: verbs.RemAccessErr, 8: verbs.RemOpErr, 9: verbs.RNRRetryExcErr,
			10: verbs.RetryExcErr, 11: verbs.WRFlushErr, 12: verbs.GeneralErr, 0x800f3: verbs.GeneralErr,
		},
		recvCodes: map[uint32]verbs.Status{
			1: verbs.LocAccessErr, 2: verbs.LocLenErr, 3: verbs.LocQPOpErr, 4: verbs.LocProtErr, 5: verbs.MWBindErr,
			6: verbs.RemInvRDReqErr, 7: verbs.WRFlushErr,
			8: verbs.Success, // a bug of the provider, in 65 too
		},
	}
}
