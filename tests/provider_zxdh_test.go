package tests

import "gsiw/verbs"

var zxdhProviders = []provider{{
	spec: "zxdh", library: "libzrdma", unpackaged: true,
	without: map[string]string{
		"a QP that failed in a flap stays failed": "the failure raises an event too",
		"send_imm":                       "the provider reports it as a write with immediate",
		"gather_and_scatter":             "the provider refuses an empty SGE",
		"unmapped_source":                "that is a bus error, which the provider calls FATAL_ERR",
		"uc":                             "the card has no UC",
		"atomics":                        "the provider cannot post them",
		"odp":                            "the card has no on-demand paging",
		"sqe":                            "any error moves a QP to ERR",
		"wr_api":                         "the provider never sets wr_start",
		"resize_srq":                     "the provider keeps its buffer",
		"resize_check":                   "the provider keeps the old buffer, so any size will do",
		"mapped_rings":                   "the provider allocates the rings",
		"max_cqe_exactly":                "the provider sends only the size of its ring",
		"max_qp_wr_exactly":              "the provider sends only the size of its ring",
		"doorbell_command":               "the doorbell is a store to memory",
		"an_arm_outlives_an_older_event": "the provider drops an arm while an event is unread",
	},
	// The provider's table lacks the codes of the stage that parses send WQEs.
	standIns: map[verbs.Status]verbs.Status{
		verbs.LocProtErr: verbs.GeneralErr, verbs.LocLenErr: verbs.GeneralErr, verbs.MWBindErr: verbs.GeneralErr,
	},
	sendCodes: zxdhCodes, recvCodes: zxdhCodes, vendorErr: true,
}}

// zxdhCodes is the provider's whole table, and some of the codes that it lacks.
var zxdhCodes = func() map[uint32]verbs.Status {
	all := map[uint32]verbs.Status{}
	for status, codes := range map[verbs.Status][]uint32{
		verbs.WRFlushErr: {0x10001},
		verbs.LocLenErr:  {0x55},
		verbs.LocProtErr: {
			0x50094, 0x50096, 0x50097,
			0x90, 0x91, 0x93, 0x94, 0x95, 0x96, 0x97, 0x98, 0x99, 0x9a, 0x9d, 0x9e, 0xa0, 0xa4,
		},
		verbs.RemInvReqErr:   {0x700d0},
		verbs.RemAccessErr:   {0x700d1, 0x9b, 0xa1},
		verbs.RemOpErr:       {0x700d2},
		verbs.RetryExcErr:    {0x800f1, 0x800f2, 0x800f3},
		verbs.RNRRetryExcErr: {0x800f4},
		verbs.FatalErr:       {0x1, 0xb0},
		verbs.GeneralErr:     {0x12, 0x10005, 0x50093, 0x600c0, 0x800f5, 0x90094},
	} {
		for _, code := range codes {
			all[code] = status
		}
	}
	return all
}()
