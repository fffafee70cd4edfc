package sim

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"gsiw/internal/trace"
	"gsiw/verbs"
)

// A trace changes nothing in a run, and its ids hold whatever goes wrong.
func TestTrace(t *testing.T) {
	t.Parallel()
	for seed := *first; seed < *first+*seeds/10; seed++ {
		var file bytes.Buffer
		out := trace.NewWriter(&file)
		traced, plain := newTracedWorld(t, seed, out), newWorld(t, seed)
		chaos(traced)
		chaos(plain)
		if !slices.Equal(traced.log, plain.log) {
			t.Fatalf("seed %d runs differently with a trace", seed)
		}
		ties := ties{wqes: map[trace.ID]*trace.Record{}, finished: map[trace.ID]bool{}}
		for line := range bytes.Lines(file.Bytes()) {
			r := new(trace.Record)
			if err := json.Unmarshal(line, r); err != nil {
				t.Fatal(err)
			}
			if wrong := ties.check(r); wrong != "" {
				t.Fatalf("seed %d: %s: %s", seed, wrong, line)
			}
		}
		if len(ties.finished) != len(ties.wqes) {
			t.Fatalf("seed %d: %d of %d requests finish", seed, len(ties.finished), len(ties.wqes))
		}
	}
}

type ties struct {
	wqes     map[trace.ID]*trace.Record
	finished map[trace.ID]bool
}

// check returns what is wrong with the ids in the next record, if anything.
func (t *ties) check(r *trace.Record) string {
	wqe, cause := t.wqes[r.Request], t.wqes[r.Cause]
	switch r.Kind {
	case trace.KindWQE:
		if t.wqes[r.Request] = r; wqe != nil {
			return "an id is used again"
		}
	case trace.KindCQE, trace.KindDone:
		switch {
		case wqe == nil || t.finished[r.Request] || wqe.WRID != r.WRID || wqe.QPN != r.QPN || wqe.Device != r.Device:
			return "a completion is not that of its WQE"
		case r.Op == trace.OpRecv && r.Status == verbs.Success.String() && (cause == nil || cause.Length != r.Length):
			return "a receive does not name its message"
		}
		t.finished[r.Request] = true
	case trace.KindPacket, trace.KindFPDU:
		return checkTransmission(r, wqe)
	}
	return ""
}

func checkTransmission(r, wqe *trace.Record) string {
	if wqe == nil {
		// These may be the connection manager's, or answer a request that a reset has taken away.
		if r.QPN == verbs.GSIQPN || r.Length == 0 || r.Op == "terminate" || isAnswer(r) {
			return ""
		}
		return "a payload belongs to no request"
	}
	device, qpn := r.Device, r.QPN
	if isAnswer(r) {
		device, qpn = r.PeerDevice, r.PeerQPN
	}
	switch {
	case wqe.Device != device || wqe.QPN != qpn:
		return "it names the request of another QP"
	case r.Length > 0 && r.Op[:4] != wqe.Op[:4]:
		return "it names a request of another kind"
	}
	return ""
}

func isAnswer(r *trace.Record) bool {
	return strings.Contains(r.Op, "response") || strings.Contains(r.Op, "acknowledge")
}
