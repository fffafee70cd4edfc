package zxdh

import (
	"bytes"
	"reflect"
	"slices"
	"testing"

	"gsiw/internal/nic"
	"gsiw/internal/profile"
	"gsiw/internal/profile/polarity/polaritytest"
	"gsiw/internal/trace"
	"gsiw/verbs"
)

// No distribution has the provider, so these tests stand in for it. They spell out
// offsets and values, so as not to trust the fields of abi.go.
const (
	valid     = 1 << 63
	signalled = 1 << 56
	send      = 1 << 57
	write     = 4 << 57
	read      = 6 << 57

	firstLap = 1 << 5
	fromSQ   = 1 << 4
	failed   = 1 << 39
	flushed  = failed | 0x10001<<7

	sendDoorbell = 0x404
	rqOffset     = 128 * 32
)

var words = polaritytest.Words

type rig struct {
	*polaritytest.Rig
	qp *polaritytest.QP
}

func newRig(t testing.TB, slots uint32) rig {
	r := polaritytest.New(t, newCard(verbs.RoCE, nil), words(5<<32), slots)
	return rig{r, r.NewQP(verbs.QPCap{MaxSendWR: 64, MaxRecvWR: 64, MaxSendSGE: 1, MaxRecvSGE: 1})}
}

// post writes a request for 8 bytes, and rings.
func (r rig) post(quantum, header uint64) {
	r.Store(r.qp.Addr+32*quantum, header, r.Data, r.Key<<32|8<<1, r.Data+64)
	r.ring()
}

func (r rig) ring() { r.Ring(sendDoorbell, uint32(r.qp.Num())) }

func (r rig) receive(slot, key, length uint64) {
	r.Store(r.qp.Addr+rqOffset+32*slot, 1<<32, valid, r.Data+128, length<<32|key)
}

func (r rig) expectCQE(slot, first uint64) {
	r.T.Helper()
	r.Expect(r.CQAddr+64*slot, first, polaritytest.Handle, uint64(r.qp.Num())<<44)
}

func (r rig) expectNoCQE(slot uint64) {
	r.T.Helper()
	r.Expect(r.CQAddr+64*slot, 0, 0)
}

func TestResponses(t *testing.T) {
	r := newRig(t, 4)
	if want := words(64<<32|uint64(r.qp.Num()), 64, 3<<32); !bytes.HasPrefix(r.Response, want) {
		t.Errorf("create_qp answered %x, want %x", r.Response[:24], want)
	}
	var context contextResp
	b := profile.Bytes(&context)
	context.DoorbellType, context.ArmPageOffset, context.MaxFragments, context.MaxCQSize, context.ChipRevision = 1, 2, 3, 4, 5
	if got := []byte{b[13], b[32], b[56], b[88], b[95]}; len(b) != 96 || !bytes.Equal(got, []byte{1, 2, 3, 4, 5}) {
		t.Errorf("get_context is answered with %x", b)
	}
}

func TestDecodeSend(t *testing.T) {
	sges := []verbs.SGE{{Addr: 0xa0, Length: 1, LKey: 7}, {Addr: 0xb0, Length: 2, LKey: 8}, {Addr: 0xc0, Length: 3, LKey: 9}}
	const first, second, third = 7<<32 | 1<<1, valid | 2<<32 | 8, valid | 3<<32 | 9
	for name, c := range map[string]struct {
		wqe  []byte
		want *verbs.SendWR // nil for an error
	}{
		"an immediate before the later fragments": {
			words(2<<57|1<<53|1<<52|2<<32, 0xa0, first, 0, valid|0xcafe, 0, second, 0xb0, third, 0xc0, valid, 0),
			&verbs.SendWR{Opcode: verbs.SendImm, Flags: verbs.Solicited, Imm: 0xcafe, SGEs: sges},
		},
		"a fenced read of 2 GiB": {
			words(read|signalled|1<<54|0x55, 0xa0, 7<<32|1, 0x1000),
			&verbs.SendWR{
				Opcode: verbs.Read, Flags: verbs.Signaled | verbs.Fence, RKey: 0x55, RemoteAddr: 0x1000,
				SGEs: []verbs.SGE{{Addr: 0xa0, Length: 1 << 31, LKey: 7}},
			},
		},
		"inline data around the valid bit": {
			append(words(3<<57|1<<32|0x66, 0, 0, 1<<63|9<<55), "abcdefg\x80hi......................"...),
			&verbs.SendWR{Opcode: verbs.SendInv, Flags: verbs.Inline, Invalidate: 0x66, Data: []byte("abcdefghi")},
		},
		"inline data after an immediate": {
			words(5<<57|1<<52|1<<48|2<<40|1<<32|0x55, 0, 0, 0x1000, valid|0xcafe, 'h'|'i'<<8, 0, 0),
			&verbs.SendWR{Opcode: verbs.WriteImm, Flags: verbs.Inline, Imm: 0xcafe, RKey: 0x55, RemoteAddr: 0x1000, Data: []byte("hi")},
		},
		"a bind": {
			words(7<<57|1<<52|1<<51|1<<49|0x301, 0x1000, 0x200, 64),
			&verbs.SendWR{Opcode: verbs.BindWindow, Bind: verbs.Binding{
				Window: 0x301, NewKey: 0x301, Region: 0x200, Addr: 0x1000, Length: 64, Access: verbs.RemoteWrite,
			}},
		},
		"an invalidation":             {words(9<<57|0x301, 0, 0, 0), &verbs.SendWR{Opcode: verbs.LocalInv, Invalidate: 0x301}},
		"an unknown opcode":           {wqe: words(8<<57, 0, 0, 0)},
		"inline data with no quantum": {wqe: words(send, 0, 0, 1<<63|1<<55)},
		"an immediate without a flag": {wqe: words(2<<57, 0, 0, 0)},
	} {
		var wr verbs.SendWR
		quanta, _ := (&codec{}).Measure(c.wqe)
		err := (&codec{}).DecodeSend(c.wqe, &wr)
		if 32*quanta != len(c.wqe) || c.want == nil != (err != nil) || err == nil && !reflect.DeepEqual(&wr, c.want) {
			t.Errorf("%s: %d quanta, %+v, %v; want %+v", name, quanta, wr, err, c.want)
		}
	}
}

func TestCompletionsFillTheRingAndWrap(t *testing.T) {
	r := newRig(t, 4)
	r.receive(0, r.Key, 100)
	r.Store(r.qp.Addr+32, valid|0xcafe)
	r.post(0, valid|2<<57|signalled|1<<53|1<<52)
	r.Expect(r.CQAddr, firstLap|1<<6, polaritytest.Handle, uint64(r.qp.Num())<<44|1, 8<<32|0xcafe)
	r.expectCQE(1, 2<<58|firstLap|fromSQ)

	r.post(2, valid) // padding
	r.post(3, valid|write|signalled|r.Key)
	r.post(4, valid|read|signalled|r.Key)
	r.expectCQE(3, 6<<58|4<<40|firstLap|fromSQ)

	r.Store(r.Shadow, 1)
	r.post(5, valid|write|signalled|r.Key)
	r.expectCQE(0, 4<<58|5<<40|fromSQ)
	r.post(6, valid|write|signalled|r.Key)
	if !slices.Contains(r.Events, verbs.EventCQErr) {
		t.Errorf("a fifth entry in four slots raised %v", r.Events)
	}
}

func TestEachErrorHasItsCode(t *testing.T) {
	request := func(op, key, length uint64) func(rig) {
		return func(r rig) {
			r.Store(r.qp.Addr, valid|op|r.Key, r.Data, (r.Key+key)<<32|length<<1, r.Data)
			r.ring()
		}
	}
	// The responder sees a read first, so only its own buffer may be wrong.
	readBeforeRegion := func(r rig) {
		r.Store(r.qp.Addr, valid|read|r.Key, r.Data-1, r.Key<<32|8<<1, r.Data)
		r.ring()
	}
	receiving := func(key, length uint64) func(rig) {
		return func(r rig) {
			r.receive(0, r.Key+key, length)
			r.post(0, valid|send)
		}
	}
	const tooLong = 1 << 17
	for name, c := range map[string]struct {
		faults []string
		do     func(rig)
		codes  []uint64 // of the CQEs, in any order
	}{
		"a time-out":          {[]string{"drop,for=1h"}, request(write, 0, 8), []uint64{0x800f3}},
		"RNR":                 {nil, request(send, 0, 8), []uint64{0x800f4}},
		"a write's key":       {nil, request(write, 1, 8), []uint64{0x90094}},
		"a write's bounds":    {nil, request(write, 0, tooLong), []uint64{0x90096}},
		"a read's key":        {nil, request(read, 1, 8), []uint64{0x50094}},
		"a read's bounds":     {nil, readBeforeRegion, []uint64{0x50096}},
		"an unknown opcode":   {nil, request(0x3f<<57, 0, 8), []uint64{0x20021}},
		"a receive too short": {nil, receiving(0, 7), []uint64{0x55, 0x10001}},
		"a receive's key":     {nil, receiving(1, 8), []uint64{0x94, 0x10001}},
		"a receive's bounds":  {nil, receiving(0, tooLong), []uint64{0x96, 0x10001}},
		"a raw code":          {[]string{"wc-error,vendor=0x800f5"}, request(write, 0, 8), []uint64{0x800f5}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 4)
			for _, rule := range c.faults {
				r.Inject(rule)
			}
			c.do(r)
			var codes []uint64
			for slot := r.CQAddr; r.Mem.At(slot, 1)[0] != 0; slot += 64 {
				codes = append(codes, profile.Load[uint64](r.Mem.At(slot, 8))>>7&(1<<33-1)^1<<32)
			}
			if slices.Sort(codes); !slices.Equal(codes, c.codes) || len(r.Events) != 1 {
				t.Errorf("got the codes %#x and the events %v, want %#x and one event", codes, r.Events, c.codes)
			}
		})
	}
}

// These need a peer, or memory that goes away.
func TestCodesOfOtherErrors(t *testing.T) {
	for want, wc := range map[uint32]verbs.Completion{
		0x800f1: {Status: verbs.RetryExcErr, Failure: &verbs.Failure{Cause: verbs.CauseSequence}},
		0x800f2: {Status: verbs.RetryExcErr, Failure: &verbs.Failure{Cause: verbs.CauseReadGap}},
		0x700d0: {Status: verbs.RemInvReqErr, Failure: &verbs.Failure{}},
		0x700d1: {Status: verbs.RemAccessErr, Failure: &verbs.Failure{}},
		0x700d2: {Status: verbs.RemOpErr, Failure: &verbs.Failure{}},
		0x600c0: {Status: verbs.BadRespErr, Failure: &verbs.Failure{Cause: verbs.CauseMalformed}},
		0x90093: {Status: verbs.LocProtErr, Failure: &verbs.Failure{Cause: verbs.CausePD}},
		0x90097: {Status: verbs.MWBindErr, Failure: &verbs.Failure{Cause: verbs.CauseRights}},
		0x50097: {Status: verbs.LocProtErr, Failure: &verbs.Failure{Cause: verbs.CauseRights}, Opcode: verbs.Read},
		0x1:     {Status: verbs.LocProtErr, Failure: &verbs.Failure{Cause: verbs.CauseUnmapped}},
		0xb0:    {Status: verbs.LocProtErr, Failure: &verbs.Failure{Cause: verbs.CauseUnmapped}, Recv: true},
	} {
		if got := (&codec{}).Diagnose(&wc).Code; got != want {
			t.Errorf("%v with cause %d has the code %#x, want %#x", wc.Status, wc.Failure.Cause, got, want)
		}
	}
}

func TestTheSendQueueRewindsAfterEachFlush(t *testing.T) {
	r := newRig(t, 8)
	r.Move(r.qp, verbs.StateErr)
	r.post(0, valid|write)
	r.post(1, valid|write)
	r.expectCQE(0, 4<<58|flushed|firstLap|fromSQ)
	r.Store(r.CQAddr, 4<<58|1<<40|flushed|firstLap|fromSQ)
	for i, polarity := range []uint64{0, valid, 0} {
		slot := uint64(i + 1)
		r.Store(r.Shadow, slot)
		r.Run()
		r.expectNoCQE(slot)
		r.post(0, polarity|read)
		r.expectCQE(slot, 6<<58|flushed|firstLap|fromSQ)
	}
}

func TestResetWipesOldRequests(t *testing.T) {
	r := newRig(t, 8)
	r.post(0, valid|write|r.Key)
	r.post(1, valid|write|signalled|r.Key)
	r.Move(r.qp, verbs.StateReset)
	r.Connect(r.qp)
	r.post(0, valid|read|signalled|r.Key)
	r.expectCQE(1, 6<<58|firstLap|fromSQ)
	r.expectNoCQE(2)
}

func TestArming(t *testing.T) {
	r := newRig(t, 8)
	for i, step := range []struct {
		shadow uint64
		read   bool // the program has read the events so far
		events int
	}{
		{shadow: 0},
		{shadow: 1<<31 | 1<<29}, // solicited only
		{shadow: 2 << 29, events: 1},
		{shadow: 3 << 29, events: 1},
		{shadow: 3 << 29, read: true, events: 2},
		{shadow: 3 << 29, read: true, events: 2},
		{shadow: 0, events: 3},
	} {
		if step.read {
			r.Unread = 0
		}
		r.Store(r.Shadow, step.shadow)
		r.Ring(0x588, 1<<10)
		if r.post(uint64(i), valid|write|signalled|r.Key); r.Notified != step.events {
			t.Errorf("after step %d there have been %d events, want %d", i, r.Notified, step.events)
		}
	}
}

func TestResizeFollowsTheCount(t *testing.T) {
	r := newRig(t, 4)
	free, err := r.Driver.ClaimMR(r.Call(words(2)), r.CQAddr, 4096)
	r.Must(err)
	quantum := uint64(0)
	complete := func(n int) {
		for range n {
			r.post(quantum, valid|write|signalled|r.Key)
			quantum++
		}
	}
	complete(3)
	r.Store(r.Shadow, 1)
	r.CQAddr = r.Mem.Alloc(4096)
	_, err = r.CQ.(profile.Resizer).Resize(r.Call(words(r.CQAddr)), 4)
	r.Must(err)
	complete(4)
	r.Store(r.Shadow, 1+2) // it drains the old buffer, and takes two from the new
	free()
	r.Store(r.Shadow, 1<<23|1) // and then a third
	complete(3)
	r.expectCQE(2, 4<<58|9<<40|fromSQ)
	if len(r.Events) > 0 {
		t.Fatalf("a full CQ raised %v", r.Events)
	}
	if complete(1); !slices.Contains(r.Events, verbs.EventCQErr) {
		t.Errorf("an overrun raised %v", r.Events)
	}
}

func newSRQ(r rig) (s profile.SRQ, slots, list, record uint64) {
	slots, list, record = r.Mem.Alloc(4096), r.Mem.Alloc(4096), r.Mem.Alloc(8)
	spec := &profile.SRQSpec{SRQ: &nic.SRQ{}, SRQAttr: nic.SRQAttr{MaxWR: 64, MaxSGE: 1}}
	s, err := r.Driver.CreateSRQ(r.Call(words(slots, 0, list, record)), spec)
	r.Must(err)
	return s, slots, list, record
}

func TestSRQTakesSlotsInTheOrderOfItsList(t *testing.T) {
	r := newRig(t, 4)
	s, slots, list, record := newSRQ(r)
	for n := range uint64(200) {
		slot := n * 37 % 64
		r.Store(slots+32*slot, 1<<32, 0, 0xa0, (n+1)<<32|7)
		copy(r.Mem.At(list+2*(n%64), 2), words(slot))
		r.Store(record, (n+1)%64|^((n+1)/64)&1<<15)
		var wr verbs.RecvWR
		posted := s.Len()
		ok, err := s.Fetch(&wr)
		want := verbs.RecvWR{ID: slot, SGEs: []verbs.SGE{{Addr: 0xa0, Length: uint32(n + 1), LKey: 7}}}
		if posted != 1 || !ok || err != nil || !reflect.DeepEqual(wr, want) {
			t.Fatalf("receive %d of %d posted is %+v, %v, %v; want %+v", n, posted, wr, ok, err, want)
		}
	}
}

func FuzzWQEs(f *testing.F) {
	f.Add(words(valid|send|255<<32, 0, 0, 0), words(255<<32, valid))
	f.Add(words(valid|2<<57|1<<52|1<<32, 0, 0, 1<<63|20<<55), words(1<<32, valid, 1, 2))
	f.Add(words(valid, 0, 0, 0, valid|7<<57, 0, 0, 0), []byte{})
	f.Fuzz(func(t *testing.T, sq, rq []byte) {
		r := newRig(t, 8)
		r.Fuzz(r.qp, sendDoorbell, rqOffset, sq, rq)

		c, wqe := &codec{datagrams: len(rq)%2 == 1}, append(slices.Clone(sq), make([]byte, 256*32)...)
		quanta, _ := c.Measure(wqe)
		c.DumpSend(wqe[:32*quanta], &trace.Entry{})
	})
}

func FuzzSRQ(f *testing.F) {
	f.Add(words(1<<32, 0, 1, 2), []byte{0, 0, 64, 0}, uint64(0x8002))
	f.Fuzz(func(t *testing.T, wqes, numbers []byte, word uint64) {
		r := newRig(t, 4)
		s, slots, list, record := newSRQ(r)
		copy(r.Mem.At(slots, 4096), wqes)
		copy(r.Mem.At(list, 4096), numbers)
		r.Store(record, word)
		for n := 0; ; n++ {
			var wr verbs.RecvWR
			if ok, _ := s.Fetch(&wr); !ok {
				return
			}
			if n >= 64 || wr.ID >= 64 || len(wr.SGEs) > 1 {
				t.Fatalf("receive %d is %+v", n, wr)
			}
		}
	})
}
