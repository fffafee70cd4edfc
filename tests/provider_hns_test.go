package tests

import (
	"maps"
	"runtime"
	"testing"

	"gsiw/tests/internal/harness"
	"gsiw/verbs"
)

var hnsProviders = []provider{
	hnsRow("hns", map[string]string{}),
	hnsRow("hns,chip=hip08", map[string]string{"ud": "the provider has no UD on hip08"}),
}

var hnsCodes = map[uint32]verbs.Status{
	0x01: verbs.LocLenErr, 0x02: verbs.LocQPOpErr, 0x04: verbs.LocProtErr, 0x05: verbs.WRFlushErr,
	0x06: verbs.MWBindErr, 0x10: verbs.BadRespErr, 0x11: verbs.LocAccessErr, 0x12: verbs.RemInvReqErr,
	0x13: verbs.RemAccessErr, 0x14: verbs.RemOpErr, 0x15: verbs.RetryExcErr, 0x16: verbs.RNRRetryExcErr,
	0x22: verbs.RemAbortErr, 0x23: verbs.GeneralErr, 0x24: verbs.RemInvRDReqErr, 0x800f3: verbs.GeneralErr,
}

func hnsRow(spec string, without map[string]string) provider {
	maps.Copy(without, map[string]string{
		"uc":                      "the provider has no UC",
		"empty_sq":                "the provider refuses a QP with no send queue",
		"odp":                     "the card has no on-demand paging",
		"xrc_by_cm":               "rdma_xclient sends inline without asking for room, which the provider refuses",
		"atomic_write":            "the provider cannot post it",
		"resize_cq":               "the provider has no resize_cq",
		"resize_srq":              "the provider cannot replace its ring",
		"sqd":                     "Linux's driver refuses the state",
		"sqe":                     "the provider moves a QP to ERR when it polls an error",
		"mapped_rings":            "the rings are in private memory",
		"doorbell_command":        "the doorbell is a store",
		"exact_arming":            "one register takes every doorbell, so any of them may have hidden an arm",
		"max_mw":                  "Linux's driver has windows, and reports a max_mw of 0",
		"hop_limit_is_the_routes": "the provider puts the program's own hop limit in each WQE",
		"local_inv":               "rdma-core 46 took it from the provider",
		"window_1":                "rdma-core 59 took windows from the provider",
		"window_2":                "rdma-core 59 took windows from the provider",
	})
	return provider{
		spec: spec, library: "libhns", xrc: true, without: without,
		lostIn:    map[string]int{"local_inv": 46, "window_1": 59, "window_2": 59},
		sendCodes: hnsCodes, recvCodes: hnsCodes,
	}
}

func hnsCase(t *testing.T, spec, name string) harness.Result {
	t.Helper()
	return harness.New(t).Run("--device "+spec, harness.C(t, "verbs", "c/verbs/rig.c", "c/hns.c", "-lrdmacm", "-libverbs"), name)
}

func TestProviderHnsCases(t *testing.T) {
	t.Parallel()
	for _, spec := range []string{"hns,cqe_size=32", "hns,chip=hip08,cqe_size=64", "hns,direct_wqe=on"} {
		for _, name := range []string{"long_lists_wrap", "compaction_frees_room", "wide_atomic"} {
			t.Run(spec+"/"+name, func(t *testing.T) { hnsCase(t, spec, name).OK().Contains("ok " + name) })
		}
	}
}

func TestProviderHnsVendorErr(t *testing.T) {
	t.Parallel()
	hnsProviders[0].ask(t, "send", "vendor=0x4215", "status=rem_op_err,vendor=0x700").
		Matches(`^vendor=0x4215 12 66$`, `^status=rem_op_err,vendor=0x700 11 7$`)
}

func TestProviderHnsBugInlineDataDoesNotWrap(t *testing.T) {
	t.Parallel()
	result := hnsCase(t, "hns", "inline_data_wraps")
	if rdmaCoreVersion(t) < 46 {
		result.Exits(1).Contains("message 86 arrived damaged", "known bug, fixed in rdma-core 46")
	} else {
		result.OK().Contains("ok inline_data_wraps")
	}
}

// This is why direct_wqe=auto depends on the architecture.
func TestProviderHnsBugDirectWQECrashes(t *testing.T) {
	t.Parallel()
	result := hnsCase(t, "hns,direct_wqe=on", "single_request")
	if runtime.GOARCH == "arm64" {
		result.OK().Contains("ok single_request")
	} else {
		result.Exits(1).Matches(`^FAIL single_request (Segmentation fault|Bus error)$`)
	}
}

// No release has the reset-state page, but one's own build may.
func TestProviderHnsReset(t *testing.T) {
	t.Parallel()
	result := hnsCase(t, "hns", "reset").OK().Contains("ok reset")
	if t.Log(result.Stdout); harness.RDMACore() == "" {
		result.Contains("later posts are flushed")
	}
}
