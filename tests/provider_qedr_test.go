package tests

import (
	"maps"
	"slices"
	"testing"

	"gsiw/control"
	"gsiw/tests/internal/harness"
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

func TestProviderQedrCases(t *testing.T) {
	t.Parallel()
	program := harness.C(t, "verbs", "c/verbs/rig.c", "c/qedr.c", "-lrdmacm", "-libverbs")
	harness.New(t).Run("--device qedr", program).OK().Contains("ok too_many_sges").Lacks("FAIL")
}

// The table holds what the provider stored: its queue's number, then its count.
func TestProviderQedrRecoveryTable(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	s.Run("--device qedr,addr=127.0.0.2 --device qedr,addr=127.0.0.3",
		probe(t, "connect; gsiwd inject doorbell-overflow,for=1h; write 3; recv 2; quiet; gsiwd status --json >status.json")...).OK()
	device := readReport(t, s, "status.json").Devices[0]
	qpn := device.QPs[0].QPN
	for _, want := range []control.Doorbell{
		{Kind: "sq", Queue: qpn, Value: 3<<16 | uint64(qpn)},
		{Kind: "rq", Queue: qpn, Value: 2<<16 | uint64(qpn)},
	} {
		if !slices.Contains(device.Doorbells.Table, want) {
			t.Errorf("the table is %+v, without %+v", device.Doorbells.Table, want)
		}
	}
	if device.Work.Sends != 0 {
		t.Errorf("the device took %d requests whose doorbells were dropped", device.Work.Sends)
	}
}
