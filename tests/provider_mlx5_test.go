package tests

import (
	"gsiw/verbs"
)

var mlx5Codes = map[uint32]verbs.Status{
	0x01: verbs.LocLenErr, 0x02: verbs.LocQPOpErr, 0x04: verbs.LocProtErr, 0x05: verbs.WRFlushErr,
	0x06: verbs.MWBindErr, 0x10: verbs.BadRespErr, 0x11: verbs.LocAccessErr, 0x12: verbs.RemInvReqErr,
	0x13: verbs.RemAccessErr, 0x14: verbs.RemOpErr, 0x15: verbs.RetryExcErr, 0x16: verbs.RNRRetryExcErr,
	0x22: verbs.RemAbortErr, 0x800f3: verbs.GeneralErr,
}

var mlx5Providers = []provider{connectX("mlx5"), connectX(infiniBand)}

func connectX(spec string) provider {
	return provider{
		spec: spec, library: "libmlx5", sendCodes: mlx5Codes, recvCodes: mlx5Codes,
		without: map[string]string{
			"odp":                            "the device has no on-demand paging",
			"atomic_write":                   "the provider cannot post it",
			"resize_srq":                     "Linux's driver refuses it",
			"sqd":                            "Linux's driver has no move to the state",
			"mapped_rings":                   "the rings are in private memory",
			"doorbell_command":               "the doorbell is a store",
			"hop_limit_is_the_routes":        "the provider puts the program's own hop limit in each WQE",
			"max_cqe_exactly":                "the provider sends only the size of its ring",
			"max_srq_exactly":                "the provider sends only the size of its ring",
			"overrun_cannot_be_ignored":      "the card can ignore one",
			"an_arm_outlives_an_older_event": "the card ignores an arm that is made before the last event is read",
		},
	}
}
