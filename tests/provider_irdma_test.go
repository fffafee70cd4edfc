package tests

import (
	"fmt"
	"maps"
	"testing"

	"gsiw/tests/internal/harness"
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
		"reuse_after_reset":                      "Linux's driver refuses a QP that has been reset",
		"reset_discards_requests":                "Linux's driver refuses a QP that has been reset",
		"an_unpolled_flush_spares_the_next_life": "Linux's driver refuses a QP that has been reset",
		"zero_based":                             "its bind WQE then has no address",
		"uc":                                     "the card has no UC",
		"srq":                                    "this generation has no SRQs",
		"atomics":                                "this generation has no atomics",
		"odp":                                    "the card has no on-demand paging",
		"sqe":                                    "any error moves a QP to ERR",
		"wr_api":                                 "the provider has no ibv_wr_* interface",
		"rereg":                                  "the provider has no rereg_mr",
		"window_2":                               "the provider has only windows of type 1",
		"reset_check":                            "the provider does not check the state",
		"resize_check":                           "the provider keeps the old buffer, so any size will do",
		"mapped_rings":                           "the provider allocates the rings",
		"max_qp_wr_exactly":                      "the provider sends only the size of its ring",
		"doorbell_command":                       "the doorbell is a store to memory",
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

func TestProviderPolarityRings(t *testing.T) {
	forEachProvider(t, func(t *testing.T, p provider) {
		if p.library != "libirdma" && p.library != "libzrdma" {
			t.Skip("its rings work in another way")
		}
		p.runCases(t, harness.C(t, "verbs", "c/verbs/rig.c", "c/polarity.c", "-lrdmacm", "-libverbs")).Contains("ok sends_lap_a_flush")
	})
}

func TestProviderIrdmaRetries(t *testing.T) {
	t.Parallel()
	for spec, status := range map[string]verbs.Status{"irdma": verbs.RetryExcErr, "irdma,retry_status=fatal_err": verbs.FatalErr} {
		scenario{faults: "drop,op=write,for=1h", script: `
			timeout 10; connect; write 2; event; poll 2; state
			> client event: local work queue catastrophic error
			> client write 1 ` + status.String() + `
			> client write 2 WR_FLUSH_ERR
			> client QP ERR`}.play(t, spec)
	}
}

func TestProviderIrdmaBugs(t *testing.T) {
	t.Parallel()
	program := harness.C(t, "verbs", "c/verbs/rig.c", "c/irdma.c", "-lrdmacm", "-libverbs")
	result := harness.New(t).Run("--device irdma -v", program)
	for name, bug := range map[string]struct {
		fixedIn int
		symptom string
	}{
		"huge_send_queue":              {48, `errno of ibv_create_qp\S* \S* is 0`},
		"receive_without_a_buffer":     {49, `not so: is_zero`},
		"write_with_immediate":         {52, `.*opcode is 128`},
		"cq_attributes_are_left_alone": {52, `attr.cqe is 22`},
	} {
		if rdmaCoreVersion(t) >= bug.fixedIn {
			result.Matches(`^ok ` + name + `$`)
		} else {
			result.Matches(`^FAIL ` + name + ` \S+ ` + bug.symptom)
		}
	}

	result.Matches(`^ok an_sge_of_2_gib$`, `known bug.*cuts the length of an SGE to 31 bits`)
	if named := "known bug, fixed in rdma-core 52: ibv_poll_cq reports a write with immediate"; rdmaCoreVersion(t) < 52 {
		result.Contains(named)
	} else {
		result.Lacks(named)
	}

	// The last row of the provider's table is new.
	status := verbs.FatalErr
	if rdmaCoreVersion(t) >= 64 {
		status = verbs.RNRRetryExcErr
	}
	irdmaProviders[0].ask(t, "send", "vendor=0x1000b").Matches(fmt.Sprintf(`^vendor=0x1000b %d `, status))
}
