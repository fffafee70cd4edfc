package peers

import (
	"slices"
	"testing"
	"time"

	"gsiw/cq"
	"gsiw/qp"
	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

// The simulation has the faults and the data. These tests follow single packets.

// node is a QP with its Host and its queues. Its requests are empty sends.
type node struct {
	*QP
	sends    []verbs.SendWR
	receives int
	done     []verbs.Status // of sends
	received int
}

func (n *node) Wake()                                      {}
func (n *node) Event(verbs.Event)                          {}
func (n *node) Moved(_, _ verbs.QPState, _ *verbs.Failure) {}
func (n *node) Waiting(string)                             {}
func (n *node) InspectSend(*verbs.SendWR) qp.Verdict       { return qp.Verdict{} }
func (n *node) InspectRecv() qp.Verdict                    { return qp.Verdict{} }
func (n *node) Route(*verbs.AHAttr) (qp.Path, error)       { return qp.Path{MTU: verbs.MTU1024}, nil }
func (n *node) Retire() bool                               { return false }
func (n *node) Reset()                                     {}

func (n *node) Completed(c *verbs.Completion) {
	if c.Recv {
		n.received++
	} else {
		n.done = append(n.done, c.Status)
	}
}

func (n *node) Fetch(wr *verbs.SendWR) (ok bool, _ error) {
	if ok = len(n.sends) > 0; ok {
		*wr, n.sends = n.sends[0], n.sends[1:]
	}
	return ok, nil
}

type receives struct{ *node }

func (r receives) Fetch(*verbs.RecvWR) (ok bool, _ error) {
	if ok = r.receives > 0; ok {
		r.receives--
	}
	return ok, nil
}

type wire struct {
	now   time.Duration
	nodes []*node // by QPN
	drop  func(*rocev2.Packet) bool
	sent  []rocev2.Packet
}

func newWire(nodes int) *wire {
	w, void, batch := &wire{now: 1}, cq.New(cq.Config{Ring: voidRing{}}), qp.NewBatch()
	for i := range nodes {
		n := &node{}
		n.QP = New(qp.Config{
			Num: verbs.QPN(i), Type: verbs.SRD, Opcodes: remoteOps, SendCQ: void, RecvCQ: void, SQ: n, RQ: receives{n},
			Host: n, Batch: batch, Counters: new(qp.Counters),
		}, Options{})
		n.start()
		w.nodes = append(w.nodes, n)
	}
	return w
}

func (n *node) start() {
	n.Modify(&verbs.QPAttr{State: verbs.StateReset}, verbs.AttrState, nil)
	n.Modify(&verbs.QPAttr{State: verbs.StateRTS}, verbs.AttrState, nil)
}

func (w *wire) send(to verbs.QPN) {
	n := w.nodes[0]
	n.sends = append(n.sends, verbs.SendWR{Opcode: verbs.Send, Dest: verbs.Destination{QPN: to}})
	n.Doorbell()
}

func (w *wire) deliver(packets ...rocev2.Packet) {
	for _, p := range packets {
		w.nodes[p.DestQPN].Receive(w.now, []rocev2.Packet{p})
	}
}

// run lets d pass, and then carries packets until there are none.
func (w *wire) run(d time.Duration) {
	w.now += d
	for quiet := 0; quiet < 2; quiet++ {
		for _, n := range w.nodes {
			n.Expire(w.now)
			more := n.Transmit(w.now, 0)
			packets := slices.Clone(n.cfg.Batch.Packets)
			if w.sent = append(w.sent, packets...); more || len(packets) > 0 {
				quiet = 0
			}
			w.deliver(slices.DeleteFunc(packets, func(p rocev2.Packet) bool { return w.drop != nil && w.drop(&p) })...)
		}
	}
}

func (w *wire) contexts() (n int) {
	for _, node := range w.nodes {
		n += len(node.contexts) + len(node.byNumber) + len(node.initiators)
	}
	return n
}

func dropping(op rocev2.Op) func(*rocev2.Packet) bool {
	return func(p *rocev2.Packet) bool { return p.Opcode.Op() == op }
}

func (w *wire) expect(t *testing.T, received int, done ...verbs.Status) {
	t.Helper()
	if a, b := w.nodes[0], w.nodes[1]; b.received != received || !slices.Equal(a.done, done) {
		t.Errorf("%d messages arrived, and the sends ended with %v; want %d and %v", b.received, a.done, received, done)
	}
}

func TestIdleContextsAreReclaimed(t *testing.T) {
	for wait, drop := range map[time.Duration]func(*rocev2.Packet) bool{0: nil, linger: dropping(rocev2.Close)} {
		w := newWire(50)
		for i, n := range w.nodes {
			n.receives = 1
			w.send(verbs.QPN(i))
		}
		w.drop = drop
		if w.run(0); len(w.nodes[0].initiators) != 50 || len(w.nodes[0].done) != 50 {
			t.Fatalf("%d contexts did %d sends", len(w.nodes[0].initiators), len(w.nodes[0].done))
		}
		w.run(idleAfter)
		if w.run(wait); w.contexts() > 0 || w.nodes[1].Deadline() > w.now+linger {
			t.Errorf("%d traces of contexts are left after %v", w.contexts(), w.now)
		}
	}
}

func TestAReplayOfEveryPacketRunsNothing(t *testing.T) {
	w := newWire(2)
	w.nodes[1].receives = 2
	w.send(1)
	w.run(0)
	w.run(idleAfter)
	w.deliver(w.sent...)
	w.run(0)
	if w.expect(t, 1, verbs.Success); w.contexts() > 0 {
		t.Error("the replayed connect has left a context")
	}
}

func TestALateCopyOfAMessageThatFailedCannotArrive(t *testing.T) {
	w := newWire(2)
	w.drop = dropping(rocev2.Close)
	w.send(1)
	w.run(0)
	w.nodes[1].receives = 1
	w.deliver(slices.DeleteFunc(w.sent, func(p rocev2.Packet) bool { return p.Opcode.Op() != rocev2.SendOnly })...)
	w.expect(t, 0, verbs.RNRRetryExcErr)
}

func TestAMessageThatMayHaveRunIsNotSentToTheNextLifeOfAQP(t *testing.T) {
	w := newWire(2)
	w.nodes[1].receives, w.drop = 2, dropping(rocev2.Acknowledge)
	w.send(1)
	w.run(0)
	w.nodes[1].start()
	w.drop = nil
	w.run(time.Second)
	w.expect(t, 1, verbs.RemAbortErr)
}

func TestSRDGivesUpOnASilentPeer(t *testing.T) {
	for _, op := range []rocev2.Op{rocev2.Connect, rocev2.SendOnly} {
		w := newWire(2)
		w.drop = dropping(op)
		for w.send(1); len(w.nodes[0].done) == 0 && w.now < time.Minute; {
			w.run(time.Millisecond)
		}
		if w.expect(t, 0, verbs.RespTimeoutErr); w.now < 2*time.Second || w.now > 3*time.Second {
			t.Errorf("without %v it gave up after %v", op, w.now)
		}
	}
}

// FuzzPackets sends a QP, which has a context in each direction, whatever decodes.
func FuzzPackets(f *testing.F) {
	for _, op := range []rocev2.Op{rocev2.Connect, rocev2.Accept, rocev2.Refuse, rocev2.Close, rocev2.SendFirst, rocev2.Acknowledge} {
		p := rocev2.Packet{Opcode: rocev2.SRD.Opcode(op), Contexts: rocev2.Contexts{Initiator: 1, Target: 2}}
		f.Add(p.Append(nil, 0))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		var p rocev2.Packet
		if p.Decode(b) != nil || p.Opcode.Parts()&(rocev2.HasRETH|rocev2.HasAtomicETH|rocev2.HasIETH) != 0 {
			return // the node has no memory
		}
		w := newWire(1)
		w.nodes[0].opts.Refused, w.nodes[0].receives, w.drop = func(string) {}, 2, dropping(rocev2.SendOnly)
		w.send(0)
		w.run(0)
		p.DestQPN, p.SrcQPN, w.drop = 0, 0, nil
		w.deliver(p)
		for range srdTries + 2 {
			w.run(time.Second)
		}
		if done := w.nodes[0].done; len(done) != 1 || w.contexts() > 0 {
			t.Errorf("the send ended with %v, and %d traces of contexts are left", done, w.contexts())
		}
	})
}
