package tests

import "gsiw/verbs"

var softwareProviders = []provider{
	{
		spec: "rxe", library: "librxe",
		without: map[string]string{
			"rereg": "the provider has no rereg_mr",
		},
		// The provider has no table: it copies the device's ibv_wc.
		sendCodes: map[uint32]verbs.Status{0x800f3: verbs.GeneralErr},
		recvCodes: map[uint32]verbs.Status{0x800f3: verbs.GeneralErr},
		vendorErr: true, statuses: everyStatus(),
	},
	{
		spec: "siw", library: "libsiw", iWARP: true,
		without: map[string]string{
			"send_imm":     "the provider cannot post it",
			"write_imm":    "the provider cannot post it",
			"atomics":      "the provider cannot post them",
			"window_1":     "the provider has no windows",
			"window_2":     "the provider has no windows",
			"rereg":        "the provider has no rereg_mr",
			"wr_api":       "the provider has no ibv_wr_* interface",
			"extended_cq":  "the provider has no extended CQs",
			"resize_cq":    "the provider has no resize_cq",
			"resize_srq":   "the provider cannot map a new ring",
			"reset_check":  "the provider does not check the state",
			"empty_rq":     "the provider cannot map a receive queue of no entries, on Linux too",
			"empty_sq":     "Linux's siw refuses a QP with no send queue",
			"odp":          "Linux's siw has no on-demand paging",
			"rings_always": "the provider rings only if the send queue seems idle",
			"arms_add_up":  "an arm is a word that the provider overwrites, on Linux too",
			"vendor_codes": "its CQE holds a status, and nothing else",
		},
		statuses: []verbs.Status{
			verbs.LocLenErr, verbs.LocProtErr, verbs.LocQPOpErr, verbs.WRFlushErr, verbs.BadRespErr,
			verbs.LocAccessErr, verbs.RemAccessErr, verbs.RemInvReqErr, verbs.GeneralErr,
		},
	},
}

func everyStatus() (all []verbs.Status) {
	for s := verbs.LocLenErr; s <= verbs.GeneralErr; s++ {
		all = append(all, s)
	}
	return all
}
