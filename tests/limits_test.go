package tests

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"gsiw/tests/internal/harness"
)

// checkLimits runs c/limits.c on a host's device, one process a case.
func checkLimits(t *testing.T, p provider, h *harness.Host) {
	t.Helper()
	argv := []string{harness.C(t, "verbs", "c/limits.c", "c/verbs/rig.c", "-lrdmacm", "-libverbs")}
	for _, word := range slices.Sorted(maps.Keys(p.omissions(t))) {
		argv = append(argv, "-w", word)
	}
	h.Run(argv...).OK().Contains("ok max_qp\n")
}

func TestProviderLimitsWhenLowered(t *testing.T) {
	forEachProvider(t, func(t *testing.T, p provider) {
		limits := "max_pd=3 max_mr=5 max_mr_size=1M max_cq=4 max_cqe=100 max_qp=6 max_qp_wr=100 max_sge=2 max_qp_rd_atom=2 max_qp_init_rd_atom=3"
		for need, more := range map[string]string{"srq": "max_srq=2 max_srq_wr=100 max_srq_sge=2", "window_1": "max_mw=7", "ud": "max_ah=8"} {
			if p.omissions(t)[need] == "" {
				limits += " " + more
			}
		}
		if p.spec == "rxe" {
			limits += " max_mcast_grp=3 max_mcast_qp_attach=2 max_total_mcast_qp_attach=5"
		}
		checkLimits(t, p, harness.New(t).Host("--device "+p.spec+","+strings.ReplaceAll(limits, " ", ",")))
	})
}
