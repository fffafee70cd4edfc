package qp_test

import (
	"bytes"
	"testing"

	"gsiw/qp"
	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

func at(addr uint64) func(*rocev2.Packet) { return func(p *rocev2.Packet) { p.VA = addr } }

func long(n uint32) func(*rocev2.Packet) { return func(p *rocev2.Packet) { p.DMALen = n } }

func TestACKsCoalesceAndAGapIsNAKedOnce(t *testing.T) {
	f := ready(t, verbs.RC)
	f.receive(f.in(rocev2.WriteOnly, 0, 1), f.in(rocev2.WriteOnly, 1, 1), f.in(rocev2.WriteOnly, 2, 1))
	f.expectSent(acked(2, rocev2.ACK))
	f.receive(f.in(rocev2.WriteOnly, 4, 1))
	f.expectSent(acked(3, rocev2.NAKSequence))
	f.receive(f.in(rocev2.WriteOnly, 5, 1))
	f.expectSent()
	f.memory[0] = 0
	f.receive(f.in(rocev2.WriteOnly, 1, 1))
	f.expectSent(acked(2, rocev2.ACK))
	if f.memory[0] != 0 {
		t.Fatal("a duplicate write was carried out")
	}
}

func TestDuplicateAtomicIsNotAppliedAgain(t *testing.T) {
	f := ready(t, verbs.RC)
	add := f.in(rocev2.FetchAdd, 0, 0, func(p *rocev2.Packet) { p.SwapAdd = 5 })
	for range 2 {
		f.receive(add)
		if p := f.expectSent(out{op: rocev2.AtomicAcknowledge})[0]; p.Original != 0 || f.memory[0] != 5 {
			t.Fatalf("returned %d, and left %d", p.Original, f.memory[0])
		}
	}
}

func TestResponderErrors(t *testing.T) {
	for name, c := range map[string]struct {
		recv    [2]int // address and length
		packets func(f *fixture) []rocev2.Packet
		nak     rocev2.Syndrome
		sees    string
	}{
		"short receive":         {[2]int{0, 1}, one(rocev2.SendOnly, 2), rocev2.NAKInvalidRequest, "1:LOC_LEN_ERR"},
		"receive out of region": {[2]int{2 * mapped, 1}, one(rocev2.SendOnly, 1), rocev2.NAKRemoteOperation, "1:LOC_PROT_ERR"},
		"receive unmapped":      {[2]int{mapped, 1}, one(rocev2.SendOnly, 1), rocev2.NAKRemoteOperation, "1:LOC_PROT_ERR"},
		"no first packet":       {[2]int{0, mtu}, one(rocev2.SendLast, 1), rocev2.NAKInvalidRequest, "1:WR_FLUSH_ERR QP_REQ_ERR"},
		"short first packet":    {[2]int{0, mtu}, one(rocev2.SendFirst, 4), rocev2.NAKInvalidRequest, "1:WR_FLUSH_ERR QP_REQ_ERR"},
		"write of wrong length": {[2]int{}, one(rocev2.WriteOnly, 4, long(3)), rocev2.NAKInvalidRequest, "1:WR_FLUSH_ERR QP_REQ_ERR"},
		"write out of bounds":   {[2]int{}, one(rocev2.WriteFirst, mtu, long(3*mapped)), rocev2.NAKRemoteAccess, "1:WR_FLUSH_ERR QP_ACCESS_ERR"},
		"write unmapped":        {[2]int{}, one(rocev2.WriteOnly, 4, at(mapped)), rocev2.NAKRemoteAccess, "1:WR_FLUSH_ERR QP_ACCESS_ERR"},
		"immediate unmapped":    {[2]int{}, one(rocev2.WriteOnlyImm, 4, at(mapped)), rocev2.NAKRemoteAccess, "1:LOC_ACCESS_ERR"},
		"read unmapped":         {[2]int{}, one(rocev2.ReadRequest, 0, at(mapped), long(4)), rocev2.NAKRemoteAccess, "1:WR_FLUSH_ERR QP_ACCESS_ERR"},
		"misaligned atomic":     {[2]int{}, one(rocev2.FetchAdd, 0, at(4)), rocev2.NAKInvalidRequest, "1:WR_FLUSH_ERR QP_REQ_ERR"},
		"invalidate a region":   {[2]int{}, one(rocev2.SendOnlyInv, 0), rocev2.NAKRemoteAccess, "1:LOC_ACCESS_ERR"},
	} {
		t.Run(name, func(t *testing.T) {
			f := ready(t, verbs.RC)
			f.postRecv(1, c.recv[0], c.recv[1])
			f.receive(c.packets(f)...)
			f.expectSent(acked(0, c.nak))
			f.expect(c.sees)
			f.expectState(verbs.StateErr)
		})
	}
}

func one(op rocev2.Op, size int, edit ...func(*rocev2.Packet)) func(*fixture) []rocev2.Packet {
	return func(f *fixture) []rocev2.Packet { return []rocev2.Packet{f.in(op, 0, size, edit...)} }
}

func TestUnmappedReceiveInTheMiddleOfABatch(t *testing.T) {
	f := ready(t, verbs.RC)
	for id, addr := range []int{0, mapped, 0} {
		f.postRecv(uint64(id), addr, 1)
	}
	f.receive(f.in(rocev2.SendOnly, 0, 1), f.in(rocev2.SendOnly, 1, 1), f.in(rocev2.SendOnly, 2, 1))
	f.expectSent(acked(1, rocev2.NAKRemoteOperation))
	f.expect("0:SUCCESS 1:LOC_PROT_ERR 2:WR_FLUSH_ERR")
}

func TestTooManyReadsAreRefusedAfterThoseAllowed(t *testing.T) {
	f := ready(t, verbs.RC)
	f.receive(f.in(rocev2.ReadRequest, 0, 0), f.in(rocev2.ReadRequest, 1, 0), f.in(rocev2.ReadRequest, 2, 0))
	f.expectSent(out{op: rocev2.ReadResponseOnly}, out{op: rocev2.ReadResponseOnly, n: 1}, acked(2, rocev2.NAKInvalidRequest))
}

func TestStrangersAreIgnored(t *testing.T) {
	f := ready(t, verbs.RC)
	f.receive(f.in(rocev2.WriteOnly, 0, 1, func(p *rocev2.Packet) { p.Route.Src = ours }),
		f.in(rocev2.WriteOnly, 0, 1, func(p *rocev2.Packet) { p.Opcode = rocev2.UC.Opcode(rocev2.WriteOnly) }))
	f.expectSent()
}

func TestUCDropsAMessageWithAGap(t *testing.T) {
	f := ready(t, verbs.UC)
	f.postRecv(1, 0, 3*mtu)
	f.receive(f.in(rocev2.SendFirst, 0, mtu), f.in(rocev2.SendLast, 2, 1))
	f.expect("")
	f.receive(f.in(rocev2.SendOnly, 7, 3))
	if c, _ := f.ring.Take(); c.ID != 1 || c.Status != verbs.Success || c.Length != 3 {
		t.Fatalf("the next message gave %+v", c)
	}
	f.expectSent()
}

func TestDatagramNeedsTheQKeyAndRoomForItsHeader(t *testing.T) {
	f := ready(t, verbs.UD)
	f.postRecv(1, 0, 41)
	f.postRecv(2, 0, 42)
	f.receive(f.in(rocev2.SendOnly, 0, 2, func(p *rocev2.Packet) { p.QKey++ }), f.in(rocev2.SendOnly, 0, 2), f.in(rocev2.SendOnly, 0, 2))
	f.expect("1:LOC_LEN_ERR 2:SUCCESS")
	if want := []byte{127, 0, 0, 3, 127, 0, 0, 2, 1, 1}; !bytes.Equal(f.memory[32:42], want) {
		t.Fatalf("the buffer ends with %v, want %v", f.memory[32:42], want)
	}
}

func withSRQ(f *fixture, cfg *qp.Config) {
	cfg.SRQ = qp.NewSRQ(&f.rq, f.pd, func() { f.Event(verbs.EventSRQLimitReached) })
	cfg.SRQ.SetLimit(3)
}

func TestSRQOutlivesItsQPButNotItsDevice(t *testing.T) {
	f := ready(t, verbs.RC, withSRQ)
	for id := range uint64(4) {
		f.postRecv(id, 0, 2*mtu)
	}
	f.receive(f.in(rocev2.SendOnly, 0, 1))
	f.expect("0:SUCCESS")
	f.receive(f.in(rocev2.SendFirst, 1, mtu))
	f.move(verbs.QPAttr{State: verbs.StateErr}, 0)
	f.expect("1:WR_FLUSH_ERR SRQ_LIMIT_REACHED QP_LAST_WQE_REACHED")
	f.Halt()
	f.expectSent()
	f.expect("")
	f.Flush()
	f.expectSent()
	f.expect("2:WR_FLUSH_ERR 3:WR_FLUSH_ERR")
}

// No run of packets may crash a QP, or complete a request twice.
func FuzzPackets(fuzz *testing.F) {
	fuzz.Add([]byte{0, byte(rocev2.ReadResponseFirst), 0, 1, 0, byte(rocev2.SendFirst), 0, 1, 0, byte(rocev2.Acknowledge), 3, 0, 0x60})
	fuzz.Add([]byte{1, byte(rocev2.WriteFirst), 0, 1, 200, byte(rocev2.WriteLastImm), 1, 2, 0})
	fuzz.Add([]byte{2, byte(rocev2.SendOnlyImm), 0, 2, 0})
	fuzz.Fuzz(func(t *testing.T, script []byte) {
		if len(script) == 0 {
			return
		}
		f := ready(t, verbs.RC+verbs.QPType(script[0]%3))
		for id, op := range []verbs.Opcode{verbs.Read, verbs.Send, verbs.FetchAdd, verbs.Write} {
			f.post(uint64(id), op, 0, 2*mtu)
			f.postRecv(uint64(4+id), mapped/2*id, 3*mtu)
		}
		var batch []rocev2.Packet
		for s := script[1:]; len(s) >= 4; s = s[4:] {
			p := f.in(rocev2.Op(s[0]%32), int(s[1]%16)-2, []int{0, mtu, 8, mtu + 4}[s[2]%4], at(uint64(s[3])*32), long(uint32(s[2])*8))
			if p.Syndrome = rocev2.Syndrome(s[3]); p.Decode(p.Append(nil, 0)) == nil {
				batch = append(batch, p)
			}
			if s[1] < 128 {
				f.Transmit(f.now, 3)
				f.receive(batch...)
				batch = nil
			}
		}
		f.expectEachCompletesOnce()
	})
}

// expectEachCompletesOnce drains a QP that was given eight requests.
func (f *fixture) expectEachCompletesOnce() {
	requests := 8
	f.move(verbs.QPAttr{State: verbs.StateErr}, 0)
	seen := map[uint64]bool{}
	for c, ok := f.ring.Take(); ok; c, ok = f.ring.Take() {
		seen[c.ID] = true
		requests--
	}
	if requests != 0 || len(seen) != 8 {
		f.t.Fatalf("requests %v completed, with %d completions missing", seen, requests)
	}
}
