package tests

import (
	"maps"

	"gsiw/verbs"
)

var irdmaProviders = []provider{
	irdmaProvider("irdma", false, map[string]string{
		"write_imm":                               "the provider reports it as a plain receive",
		"rnr_without_retries":                     "the provider has no status for too many RNRs",
		"RNR without retries":                     "the provider has no status for too many RNRs",
		"a QP that failed in a flap stays failed": "the failure raises an event too, which TestProviderIrdmaRetries covers",
		"rnr_timer_code_0":                        "the provider has no status for too many RNRs",
	}),
	irdmaProvider("irdma,transport=iwarp", true, map[string]string{
		"send_imm": "iWARP has none",
	}),
}

func irdmaProvider(spec string, iWARP bool, without map[string]string) provider {
	codes := map[uint32]verbs.Status{
		0x10001: verbs.WRFlushErr, 0x10002: verbs.LocProtErr, 0x10003: verbs.RemAccessErr, 0x10004: verbs.LocQPOpErr,
		0x10005: verbs.RemOpErr, 0x10006: verbs.LocLenErr, 0x10007: verbs.FatalErr, 0x10008: verbs.RetryExcErr,
		0x10009: verbs.MWBindErr, 0x1000a: verbs.RemInvReqErr, 0x10063: verbs.FatalErr, 0x800f3: verbs.GeneralErr,
	}
	maps.Copy(without, map[string]string{
		"uc":               "the card has no UC",
		"srq":              "this generation has no SRQs",
		"atomics":          "this generation has no atomics",
		"odp":              "the card has no on-demand paging",
		"sqe":              "any error moves a QP to ERR",
		"wr_api":           "the provider has no ibv_wr_* interface",
		"rereg":            "the provider has no rereg_mr",
		"window_2":         "the provider has only windows of type 1",
		"reset_check":      "the provider does not check the state",
		"resize_check":     "the provider keeps the old buffer, so any size will do",
		"mapped_rings":     "the provider allocates the rings",
		"doorbell_command": "the doorbell is a store to memory",
	})
	p := provider{
		spec: spec, library: "libirdma", iWARP: iWARP, without: without,
		fixedIn: map[string]int{
			"write_imm": 52, "rereg": 65, "window_2": 65,
			"rnr_without_retries": 64, "rnr_timer_code_0": 64, "RNR without retries": 64,
		},
		sendCodes: codes, recvCodes: codes, vendorErr: true,
	}
	if iWARP {
		p.standIns = map[verbs.Status]verbs.Status{verbs.LocProtErr: verbs.RemAccessErr}
	}
	return p
}
