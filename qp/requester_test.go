package qp_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

func TestSequenceNAKGoesBack(t *testing.T) {
	f := ready(t, verbs.RC)
	f.post(1, verbs.Send, 0, 2*mtu+1)
	f.post(2, verbs.WriteImm, 0, 0)
	f.expectSent(out{op: rocev2.SendFirst}, out{op: rocev2.SendMiddle, n: 1}, out{op: rocev2.SendLast, n: 2}, out{op: rocev2.WriteOnlyImm, n: 3})
	f.receive(f.ack(2, rocev2.NAKSequence), f.ack(2, rocev2.NAKSequence))
	f.expectSent(out{op: rocev2.SendLast, n: 2}, out{op: rocev2.WriteOnlyImm, n: 3})
	f.receive(f.ack(4, rocev2.ACK)) // a ghost
	f.expect("")
	f.receive(f.ack(3, rocev2.ACK))
	f.expect("1:SUCCESS 2:SUCCESS")
}

func TestRetriesRunOut(t *testing.T) {
	f := ready(t, verbs.RC)
	f.post(1, verbs.Send, 0, 1)
	for range 3 {
		f.expectSent(out{op: rocev2.SendOnly})
		if wait := f.expire(); wait != 4096*time.Nanosecond<<14 {
			t.Fatalf("waited %v for an ACK", wait)
		}
		f.post(2, verbs.Send, 0, 1)
	}
	f.expectSent()
	f.expect("1:RETRY_EXC_ERR 2:WR_FLUSH_ERR 2:WR_FLUSH_ERR 2:WR_FLUSH_ERR")
}

func TestRNRTimerAndCount(t *testing.T) {
	for code, want := range map[uint8]time.Duration{
		0: 655360 * time.Microsecond, 1: 10 * time.Microsecond, 3: 30 * time.Microsecond,
		12: 640 * time.Microsecond, 13: 960 * time.Microsecond, 31: 491520 * time.Microsecond,
	} {
		f := ready(t, verbs.RC)
		f.post(1, verbs.Send, 0, 1)
		for range 2 {
			f.expectSent(out{op: rocev2.SendOnly})
			f.receive(f.ack(0, rocev2.RNRNAK(code)))
			f.expectSent()
			if wait := f.expire(); wait != want {
				t.Errorf("RNR timer %d waited %v, want %v", code, wait, want)
			}
		}
		f.expectSent(out{op: rocev2.SendOnly})
		f.receive(f.ack(0, rocev2.RNRNAK(code)))
		f.expect("1:RNR_RETRY_EXC_ERR")
	}
}

func TestLongRNRWaitIsExplainedOnce(t *testing.T) {
	for code, want := range map[uint8][]string{
		0:  {"no receive was posted; this RNR timer waits 655 ms"},
		26: {"no receive was posted; this RNR timer of 81.92ms has run again and again for 100 ms"},
		12: nil,
	} {
		f := ready(t, verbs.RC)
		f.post(1, verbs.Send, 0, 1)
		for range 2 {
			f.expectSent(out{op: rocev2.SendOnly})
			f.receive(f.ack(0, rocev2.RNRNAK(code)))
			f.expire()
		}
		if !slices.Equal(f.waits, want) {
			t.Errorf("RNR timer %d: said %q, want %q", code, f.waits, want)
		}
	}
}

func TestNAKFailsTheRequestItNames(t *testing.T) {
	for nak, status := range map[rocev2.Syndrome]string{
		rocev2.NAKInvalidRequest: "REM_INV_REQ_ERR", rocev2.NAKRemoteAccess: "REM_ACCESS_ERR", rocev2.NAKRemoteOperation: "REM_OP_ERR",
	} {
		f := ready(t, verbs.RC)
		for id := range uint64(3) {
			f.post(id, verbs.Write, 0, 1)
		}
		f.expectSent(out{op: rocev2.WriteOnly}, out{op: rocev2.WriteOnly, n: 1}, out{op: rocev2.WriteOnly, n: 2})
		f.receive(f.ack(1, nak))
		f.expectSent()
		f.expect("0:SUCCESS 1:" + status + " 2:WR_FLUSH_ERR")
	}
}

func TestReadDepthAndFence(t *testing.T) {
	f := ready(t, verbs.RC)
	for id := range uint64(3) {
		f.post(id, verbs.Read, 0, 1)
	}
	f.postWR(verbs.SendWR{ID: 3, Opcode: verbs.Send, Flags: verbs.Fence})
	f.expectSent(out{op: rocev2.ReadRequest}, out{op: rocev2.ReadRequest, n: 1})
	f.receive(f.in(rocev2.ReadResponseOnly, 0, 1), f.in(rocev2.ReadResponseOnly, 1, 1))
	f.expectSent(out{op: rocev2.ReadRequest, n: 2})
	f.receive(f.in(rocev2.ReadResponseOnly, 2, 1))
	f.expectSent(out{op: rocev2.SendOnly, n: 3})
	f.expect("0:SUCCESS 1:SUCCESS 2:SUCCESS")
}

func TestLostReadResponseIsAskedForAgain(t *testing.T) {
	f := ready(t, verbs.RC)
	f.post(1, verbs.Read, 0, 2*mtu+5)
	f.expectSent(out{op: rocev2.ReadRequest})
	f.receive(f.in(rocev2.ReadResponseFirst, 0, mtu), f.in(rocev2.ReadResponseLast, 2, 5))
	if p := f.expectSent(out{op: rocev2.ReadRequest, n: 1})[0]; p.VA != mtu || p.DMALen != mtu+5 {
		t.Fatalf("asked for %d bytes at %d", p.DMALen, p.VA)
	}
	f.receive(f.in(rocev2.ReadResponseFirst, 1, mtu), f.in(rocev2.ReadResponseLast, 2, 6))
	f.expect("1:BAD_RESP_ERR")
}

func TestLocalErrorWaitsForEarlierRequests(t *testing.T) {
	for name, addr := range map[string]int{"out of bounds": 2 * mapped, "unmapped": mapped} {
		t.Run(name, func(t *testing.T) {
			f := ready(t, verbs.RC)
			f.post(1, verbs.Send, 0, 1)
			f.post(2, verbs.Send, addr, 1)
			f.post(3, verbs.Send, 0, 1)
			f.expectSent(out{op: rocev2.SendOnly})
			f.expect("")
			f.receive(f.ack(0, rocev2.ACK))
			f.expectSent()
			f.expect("1:SUCCESS 2:LOC_PROT_ERR 3:WR_FLUSH_ERR")
		})
	}
}

func TestCreditPacesTheRequester(t *testing.T) {
	f := ready(t, verbs.RC)
	f.post(1, verbs.Write, 0, 5*mtu)
	f.Transmit(f.now, 2)
	if p := f.batch.Packets; len(p) != 2 || !p[1].AckReq || !f.Starved() || f.InFlight() != 2 {
		t.Fatalf("two credits sent %+v", p)
	}
}

func TestDatagramErrorStopsOnlyTheSendQueue(t *testing.T) {
	f := ready(t, verbs.UD)
	f.post(1, verbs.Send, 0, mtu)
	f.post(2, verbs.Send, 0, mtu+1)
	f.post(3, verbs.Send, 0, 1)
	f.postRecv(4, 0, 41)
	f.expectSent(out{op: rocev2.SendOnly})
	f.expectState(verbs.StateSQE)
	f.receive(f.in(rocev2.SendOnly, 0, 1))
	f.expect("1:SUCCESS 2:LOC_LEN_ERR 3:WR_FLUSH_ERR 4:SUCCESS")
	f.move(verbs.QPAttr{State: verbs.StateRTS}, 0)
	f.post(5, verbs.Send, 0, 1)
	f.expectSent(out{op: rocev2.SendOnly, n: 1})
	f.expect("5:SUCCESS")
}

func TestNopCompletesInItsTurn(t *testing.T) {
	f := ready(t, verbs.RC)
	f.post(1, verbs.Send, 0, 1)
	f.postWR(verbs.SendWR{ID: 2, Opcode: verbs.Nop})
	f.expectSent(out{op: rocev2.SendOnly})
	f.expect("")
	f.receive(f.ack(0, rocev2.ACK))
	f.expectSent()
	f.expect("1:SUCCESS 2:SUCCESS")
}

func TestPrefixGoesBeforeTheSGEs(t *testing.T) {
	f := ready(t, verbs.RC)
	prefix := slices.Repeat([]byte{0xee}, mtu+3)
	f.postWR(verbs.SendWR{Opcode: verbs.Send, Flags: verbs.Prefixed, Data: prefix, SGEs: f.sges(0, mtu)})
	f.Transmit(f.now, 1000)
	var got []byte
	for _, p := range f.batch.Packets {
		got = append(got, p.Payload...)
	}
	if want := append(prefix, make([]byte, mtu)...); !slices.Equal(got, want) {
		t.Errorf("sent % x, want % x", got, want)
	}
}

func TestPSNMismatchIsNamed(t *testing.T) {
	for want, answer := range map[string]struct {
		n        int
		syndrome rocev2.Syndrome
	}{
		"sq_psn is ahead of its rq_psn": {-100, rocev2.NAKSequence},
		"sq_psn is behind its rq_psn":   {99, rocev2.ACK},
		"did not answer":                {-1, rocev2.ACK}, // a late duplicate
	} {
		f := ready(t, verbs.RC)
		f.post(1, verbs.Send, 0, 1)
		for range 3 {
			f.expectSent(out{op: rocev2.SendOnly})
			f.receive(f.ack(answer.n, answer.syndrome))
			f.expire()
		}
		if c, _ := f.ring.Take(); c.Status != verbs.RetryExcErr || !strings.Contains(c.Failure.Reason, want) {
			t.Errorf("got %v for %+v, want a reason with %q", c.Status, c.Failure, want)
		}
	}
}

func TestFlushIsAnsweredLikeAnEmptyRead(t *testing.T) {
	f := ready(t, verbs.RC)
	f.postWR(verbs.SendWR{ID: 1, Opcode: verbs.Flush, RKey: 9, Flush: verbs.FlushRange{Length: 5000, Type: verbs.GloballyVisible}})
	p := f.expectSent(out{op: rocev2.Flush})[0]
	if p.RKey != 9 || p.DMALen != 5000 || p.Placement != verbs.GloballyVisible || p.WholeRegion {
		t.Errorf("sent %+v", p)
	}
	f.receive(f.in(rocev2.ReadResponseOnly, 0, 0))
	f.expect("1:SUCCESS")
}
