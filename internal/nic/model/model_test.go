package model

import (
	"fmt"
	"testing"

	"gsiw/mr"
	"gsiw/verbs"
)

func TestWithoutTakesWhatDependsOnAFeature(t *testing.T) {
	m := Full(verbs.RoCE).Without(FeatureUD | FeatureSRQ)
	if m.Has(FeatureMulticast) || m.Has(FeatureResizeSRQ) || m.Limits.MaxAH+m.Limits.MaxSRQ != 0 || m.Limits.CheckAttach(0, 0, 0) == nil {
		t.Errorf("%+v", m)
	}
}

func TestALimitCanBeReachedAndNotPassed(t *testing.T) {
	l := Limits{MaxQPWR: 16}
	at, above := l.CheckQP(&verbs.QPCap{MaxRecvWR: 16}), l.CheckQP(&verbs.QPCap{MaxRecvWR: 17})
	if at != nil || fmt.Sprint(above) != "max_recv_wr 17 is above the device's max_qp_wr of 16" {
		t.Errorf("at the limit: %v; above it: %v", at, above)
	}
}

func TestWholePagesAreLocked(t *testing.T) {
	if n := LockedBytes(mr.Layout{Addr: 4095, Length: 2}); n != 8192 {
		t.Errorf("two bytes on two pages lock %d", n)
	}
}
