package tests

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"gsiw/tests/internal/harness"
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
		spec: spec, library: "libmlx5", xrc: true, sendCodes: mlx5Codes, recvCodes: mlx5Codes,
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
			"xrc_domains_and_their_files":    "the provider crashes when it destroys a QP from ibv_open_qp",
			"an_arm_outlives_an_older_event": "the card ignores an arm that is made before the last event is read",
		},
	}
}

// forEachLink runs a parallel subtest on each link layer.
func forEachLink(t *testing.T, test func(*testing.T, provider)) {
	t.Parallel()
	for _, p := range mlx5Providers {
		t.Run(p.spec, func(t *testing.T) {
			t.Parallel()
			test(t, p)
		})
	}
}

func mlx5Cases(t *testing.T) string {
	t.Helper()
	cases, err := filepath.Glob("c/mlx5/*.c")
	if err != nil {
		t.Fatal(err)
	}
	return harness.C(t, "verbs", append(cases, "c/verbs/rig.c", "-lrdmacm", "-libverbs", "-lmlx5")...)
}

func TestProviderMlx5Cases(t *testing.T) {
	forEachLink(t, func(t *testing.T, p provider) {
		p.without = map[string]string{"no_devx": "it is on by default", "no_dc": "it is on by default"}
		p.runCases(t, mlx5Cases(t)).Contains("ok no_post_or_arm_is_lost_among_1000_qps", "ok devx_events")
	})
}

// Every open asks for DEVX first, and nobody need be told of that refusal.
func TestProviderMlx5WithoutDEVX(t *testing.T) {
	t.Parallel()
	harness.New(t).Run("--device mlx5,without=devx", mlx5Cases(t), "no_devx_is_no_error", "nop_completes_in_order").OK().
		Contains("ok no_devx_is_no_error", "ok nop_completes_in_order").Lacks("gsiwd:")
}

func TestProviderMlx5WithoutDC(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	s.NeedNamespace()
	h := s.Host("--device mlx5,without=dc")
	h.Run(mlx5Cases(t), "no_dc_is_no_error").OK().Contains("ok no_dc_is_no_error")
	h.Run("ucx_info", "-d").OK().Contains("rc_mlx5").Lacks("dc_mlx5")
}

func TestProviderMlx5PerftestOnDC(t *testing.T) {
	forEachLink(t, func(t *testing.T, p provider) {
		perftest(harness.NewPair(t, harness.TwoDevices, p.spec), "ib_send_bw -c DC -s 10000 -n 100")
	})
}

func TestProviderMlx5VendorErr(t *testing.T) {
	t.Parallel()
	mlx5Providers[0].ask(t, "send", "vendor=0x4215", "status=rem_op_err,vendor=0x700", "status=retry_exc_err").
		Matches(`^vendor=0x4215 12 66$`, `^status=rem_op_err,vendor=0x700 11 7$`, `^status=retry_exc_err 12 129$`)
}

func TestProviderMlx5ExplainsFirmwareCommands(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	s.Run("-v --trace t.jsonl --device mlx5", mlx5Cases(t), "devx_queues_carry_messages", "devx_refusals").OK().
		Contains("EREMOTEIO: command 0x930: the firmware has no such command")
	s.Exec("gsiwd", "explain", "t.jsonl", "--fields").OK().
		Contains("firmware command CREATE_QP", "log_sq_size=2", "user_index=0x1234", "firmware command QUERY_HCA_CAP", "log_max_msg=0x1e")
}

// A rule names a verb, and means the firmware command that does the same too.
func TestProviderMlx5FaultsReachDEVX(t *testing.T) {
	t.Parallel()
	harness.New(t).Run("--device mlx5 --fault verb-error,verb=create_srq,errno=ENOMEM", mlx5Cases(t), "devx_events").
		Exits(1).Matches(`^FAIL devx_events .* rmp_object = .*Cannot allocate memory`)
}

// ucpPayload is what c/ucp.c moves.
const ucpPayload = 2197251

func ucp(t *testing.T, spec string, env ...string) (*harness.Pair, harness.Result) {
	t.Helper()
	pair := harness.NewPair(t, harness.OneDevice, spec)
	pair.NeedNamespace()
	pair.Env = append(pair.Env, env...)
	return pair, pair.Server.Run(harness.C(t, "ucp", "-lucp", "-lucs"))
}

// UCX_IB_MLX5_DEVX=y forbids the fallback on verbs.
func TestProviderMlx5UCX(t *testing.T) {
	forEachLink(t, func(t *testing.T, p provider) {
		for _, transports := range []string{"rc_mlx5,ud_mlx5", "ud_mlx5", "dc_mlx5"} {
			t.Run(transports, func(t *testing.T) {
				pair, result := ucp(t, p.spec, "UCX_IB_MLX5_DEVX=y", "UCX_TLS="+transports)
				result.OK().Contains(fmt.Sprintf("checked %d bytes", ucpPayload)).Lacks("UCX  ERROR", "UCX  WARN")
				checkSent(t, pair.Server, ucpPayload)
			})
		}
	})
}

// docs/compatibility.md has the cause.
func TestProviderMlx5BugUCXFlushesWithNoKey(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	s.NeedNamespace()
	result := s.Run("--device mlx5,without=devx", "env", "UCX_IB_INDIRECT_ATOMIC=n", "UCX_TLS=rc_mlx5,ud_mlx5", harness.C(t, "ucp", "-lucp", "-lucs"))
	if strings.Contains(s.Run("", "ucx_info", "-v").OK().Stdout, "1.22.") {
		result.Exits(1).Contains("key 0xff names no region")
	} else {
		result.OK().Contains("checked")
	}
}
