package tests

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"gsiw/internal/nic/model"
	"gsiw/internal/spec"
	"gsiw/tests/internal/harness"
)

// checkLimits runs c/limits.c on a host's device, one process a case.
func checkLimits(t *testing.T, p provider, h *harness.Host) {
	t.Helper()
	argv := []string{harness.C(t, "verbs", "c/limits.c", "c/verbs/rig.c", "-lrdmacm", "-libverbs")}
	if p.iWARP {
		argv = append(argv, "-c")
	}
	for _, word := range slices.Sorted(maps.Keys(p.omissions(t))) {
		argv = append(argv, "-w", word)
	}
	h.Run(argv...).OK().Contains("ok max_qp\n")
}

func TestProviderLimitsWhenLowered(t *testing.T) {
	forEachProvider(t, func(t *testing.T, p provider) {
		devices, err := spec.ParseAll([]string{p.spec})
		if err != nil {
			t.Fatal(err)
		}
		limits := "max_pd=6 max_mr=5 max_mr_size=1M max_cq=4 max_cqe=100 max_qp=6 max_qp_wr=100 max_sge=2 max_sge_rd=1 " +
			"max_qp_rd_atom=4 max_qp_init_rd_atom=5"
		for feature, more := range map[model.Feature]string{
			model.FeatureSRQ:       "max_srq=2 max_srq_wr=100 max_srq_sge=2",
			model.FeatureWindows:   "max_mw=7",
			model.FeatureUD:        "max_ah=8",
			model.FeatureMulticast: "max_mcast_grp=3 max_mcast_qp_attach=2 max_total_mcast_qp_attach=5",
		} {
			if devices[0].Model.Has(feature) {
				limits += " " + more
			}
		}
		checkLimits(t, p, harness.New(t).Host("--device "+p.spec+","+strings.ReplaceAll(limits, " ", ",")))
	})
}
