package irdma

import (
	"encoding/binary"
	"slices"
	"testing"
	"time"

	"gsiw/internal/profile/polarity/polaritytest"
	"gsiw/internal/trace"
	"gsiw/verbs"
)

// The tests spell out offsets and values, so as not to trust the fields of abi.go.
const (
	valid     = 1 << 63
	signalled = 1 << 62
	fromSQ    = 1 << 62
	failed    = 1 << 55
	handle    = polaritytest.Handle
	rqOffset  = 512 * 32
)

var rings = verbs.QPCap{MaxSendWR: 256, MaxRecvWR: 8, MaxSendSGE: 1, MaxRecvSGE: 1}

type rig struct{ *polaritytest.Rig }

func newRig(t testing.TB, slots uint32, options map[string]string) (rig, *polaritytest.QP) {
	r := rig{polaritytest.New(t, newCard(verbs.RoCE, options), polaritytest.Words(5<<32), slots)}
	return r, r.NewQP(rings)
}

// write puts an RDMA write of 8 bytes in a quantum of the first lap.
func (r rig) write(q *polaritytest.QP, quantum, flags uint64) {
	r.Store(q.Addr+32*quantum, r.Data, valid|8<<32|r.Key, r.Data+64, valid|flags|r.Key)
}

func (r rig) receive(q *polaritytest.QP, slot uint64) {
	r.Store(q.Addr+rqOffset+32*slot, r.Data, valid|100<<32|r.Key, 0, valid)
}

func (r rig) expectCQE(slot uint64, q *polaritytest.QP, length, last uint64) {
	r.T.Helper()
	r.Expect(r.CQAddr+32*slot, length, handle, uint64(q.Num())<<32, last)
}

func (r rig) expectNoCQE(slot uint64) {
	r.T.Helper()
	r.Expect(r.CQAddr+32*slot, 0, 0, 0, 0)
}

func TestAnImmediateStraddlesTheWrap(t *testing.T) {
	r, q := newRig(t, 6, nil)
	for i := range uint64(5) {
		r.write(q, i, signalled)
	}
	r.Ring(0, uint32(q.Num()))
	r.expectCQE(4, q, 0, valid|fromSQ|4<<32)
	r.Store(r.Shadow, 5)

	r.receive(q, 0)
	r.Store(q.Addr+32*5, 0xcafe, 0x636261, 0, valid|1<<57|3<<48|1<<47|3<<32) // an inline send
	r.Ring(0, uint32(q.Num()))
	r.expectCQE(5, q, 3, valid|0x3e<<56|1<<50)
	r.Expect(r.CQAddr, 0xcafe, 0, 0, 1<<62)
	r.Expect(r.Data, 0x636261)
}

func TestAListCostsFewCalls(t *testing.T) {
	r, q := newRig(t, 128, nil)
	for i := range uint64(32) {
		r.write(q, i, signalled)
	}
	r.Mem.Reads, r.Mem.Writes = 0, 0
	r.Ring(0, uint32(q.Num()))
	r.expectCQE(31, q, 0, valid|fromSQ|31<<32)
	// The WQEs and the payloads are read; the payloads and the CQEs are written.
	if r.Mem.Reads != 2 || r.Mem.Writes != 2 {
		t.Errorf("32 writes took %d reads and %d writes, want 2 and 2", r.Mem.Reads, r.Mem.Writes)
	}
}

func TestIdleQPsAreSweptAtABoundedRate(t *testing.T) {
	const idle, doorbells = 1200, 600
	r, busy := newRig(t, 16, nil)
	var hidden *polaritytest.QP
	for range idle {
		hidden = r.NewQP(rings)
	}
	r.write(hidden, 0, signalled) // its doorbell is overwritten
	r.Mem.Reads = 0
	for range doorbells {
		binary.LittleEndian.PutUint32(r.Doorbells, uint32(busy.Num()))
		r.Fabric.Advance(40 * time.Microsecond)
	}
	r.expectCQE(0, hidden, 0, valid|fromSQ)
	if extra := r.Mem.Reads - doorbells; extra > doorbells/20 {
		t.Errorf("the idle QPs cost %d reads in %d doorbells", extra, doorbells)
	}

	for range 3 { // to finish the sweep
		r.Run()
	}
	r.Mem.Reads = 0
	if r.Run(); r.Mem.Reads > 0 {
		t.Errorf("an idle context cost %d reads", r.Mem.Reads)
	}
}

func TestTheChainFromEventToFlushCode(t *testing.T) {
	for name, c := range map[string]struct {
		fault, retryStatus string
		header             uint64
		minor              uint64
		event              verbs.Event
	}{
		"too many retries":   {fault: "drop,for=1h", minor: 8, event: verbs.EventQPFatal},
		"before the fix":     {fault: "drop,for=1h", retryStatus: "fatal_err", minor: 7, event: verbs.EventQPFatal},
		"too many RNRs":      {header: 3 << 32, minor: 1, event: verbs.EventQPFatal},
		"an unknown opcode":  {header: 0x3f << 32, minor: 4, event: verbs.EventQPFatal},
		"too much inline":    {header: 1<<57 | 102<<48, minor: 4, event: verbs.EventQPFatal},
		"a refused key":      {fault: "wc-error,status=rem_access_err", minor: 3, event: verbs.EventQPAccessErr},
		"an invalid request": {fault: "wc-error,status=rem_inv_req_err", minor: 10, event: verbs.EventQPReqErr},
	} {
		t.Run(name, func(t *testing.T) {
			r, q := newRig(t, 8, map[string]string{"retry_status": c.retryStatus})
			if c.fault != "" {
				r.Inject(c.fault)
			}
			r.write(q, 0, c.header)
			r.Ring(0, uint32(q.Num()))
			var opcode uint64
			if c.header == 3<<32 {
				opcode = 3 << 56
			}
			r.expectCQE(0, q, 0, valid|fromSQ|opcode|failed|1<<16|c.minor)
			if !slices.Equal(r.Events, []verbs.Event{c.event}) || q.State() != verbs.StateErr {
				t.Errorf("the QP is in %v after the events %v, want ERR and %v", q.State(), r.Events, c.event)
			}
		})
	}
}

func TestARequestTooLateForAFlushGetsAnother(t *testing.T) {
	const flushed = valid | 0x3e<<56 | failed | 0x10001
	r, q := newRig(t, 8, nil)
	r.receive(q, 0)
	r.receive(q, 1)
	r.Move(q, verbs.StateErr)
	r.receive(q, 2)
	r.Run()
	r.expectCQE(0, q, 0, flushed)
	r.expectNoCQE(1)

	r.Store(r.CQAddr+24, flushed|1<<32) // the provider got as far as slot 1
	r.Store(r.Shadow, 1)
	r.Run()
	r.expectCQE(1, q, 0, flushed|2<<32)
	r.Store(r.Shadow, 2)
	r.Run()
	r.expectNoCQE(2)
}

func TestFourArmsAreNotInvisible(t *testing.T) {
	r, q := newRig(t, 16, nil)
	for i, armed := range []bool{true, false, true} {
		if armed { // with the same sequence number each time
			r.Store(r.Shadow+32, 1<<16|3<<14)
			r.Ring(0x40, 1)
		}
		before := r.Notified
		r.write(q, uint64(i), signalled)
		if r.Ring(0, uint32(q.Num())); r.Notified > before != armed {
			t.Errorf("completion %d raised %d events", i, r.Notified-before)
		}
	}
}

func TestAnyDepthThatFitsARingIsGranted(t *testing.T) {
	r, _ := newRig(t, 8, nil)
	deep := verbs.QPCap{MaxSendWR: 16384, MaxRecvWR: 8192, MaxSendSGE: 1, MaxRecvSGE: 1}
	limit := &r.Device.Model().Limits.MaxQPWR
	if asked := r.Driver.AskedCap(deep); max(asked.MaxSendWR, asked.MaxRecvWR) > *limit {
		t.Errorf("%+v is above the limit of %d", asked, *limit)
	}
	*limit = 100
	if asked := r.Driver.AskedCap(deep); asked.MaxSendWR != 8063 || asked.MaxRecvWR != 4096 {
		t.Errorf("under a lowered limit the rings count as %+v", asked)
	}
}

func FuzzWQEs(f *testing.F) {
	f.Add(polaritytest.Words(0, 0, 0, valid|3<<32|15<<38), polaritytest.Words(0, 0, 0, valid|15<<38))
	f.Add(polaritytest.Words(1, 2, 3, valid|1<<57|40<<48|1<<47|3<<32), polaritytest.Words(0, 0, 0, valid))
	f.Add(polaritytest.Words(0, 0, 0, valid|0x0c<<32, 0, 0, 0, valid|8<<32), []byte{})
	f.Fuzz(func(t *testing.T, sq, rq []byte) {
		r, q := newRig(t, 8, nil)
		r.Fuzz(q, 0, rqOffset, sq, rq)

		c, wqe := &codec{}, append(slices.Clone(sq), make([]byte, 9*32)...)
		quanta, _ := c.Measure(wqe)
		c.DumpSend(wqe[:32*quanta], &trace.Entry{})
		c.DumpRecv(wqe[:32], &trace.Entry{})
	})
}
