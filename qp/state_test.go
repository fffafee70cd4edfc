package qp_test

import (
	"errors"
	"syscall"
	"testing"

	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

func TestRefusedTransitionsSayWhy(t *testing.T) {
	const (
		toInit = verbs.AttrPort | verbs.AttrPKeyIndex | verbs.AttrAccess
		toRTR  = verbs.AttrAddr | verbs.AttrDestQPN | verbs.AttrRQPSN | verbs.AttrMaxDestRdAtomic | verbs.AttrMinRNRTimer
	)
	for _, c := range []struct {
		kind     verbs.QPType
		from, to verbs.QPState
		mask     verbs.QPAttrMask
		reason   string
	}{
		{verbs.RC, verbs.StateReset, verbs.StateRTS, 0, "a QP cannot move from RESET to RTS"},
		{verbs.RC, verbs.StateReset, verbs.StateErr, 0, "a QP cannot move from RESET to ERR"},
		{verbs.RC, verbs.StateErr, verbs.StateInit, toInit, "a QP cannot move from ERR to INIT"},
		{verbs.RC, verbs.StateRTS, verbs.StateSQE, 0, "a QP cannot move from RTS to SQE"},
		{verbs.RC, verbs.StateInit, verbs.StateRTR, toRTR, "INIT to RTR lacks IBV_QP_PATH_MTU"},
		{verbs.RC, verbs.StateInit, verbs.StateRTR, toRTR | verbs.AttrPathMTU, "path_mtu 0 is not one of IBV_MTU_256 to IBV_MTU_4096"},
		{verbs.UD, verbs.StateReset, verbs.StateInit, toInit, "RESET to INIT lacks IBV_QP_QKEY"},
		{verbs.UC, verbs.StateRTR, verbs.StateRTS, verbs.AttrSQPSN | verbs.AttrTimeout, "RTR to RTS on a UC QP does not take IBV_QP_TIMEOUT"},
		{verbs.RC, verbs.StateRTS, 9, 0, "there is no QP state 9"},
	} {
		f := newFixture(t, verbs.RoCE, c.kind)
		f.Modify(&verbs.QPAttr{State: c.from}, verbs.AttrState, nil)
		err := f.CheckModify(&verbs.QPAttr{State: c.to}, c.mask|verbs.AttrState)
		if !errors.Is(err, syscall.EINVAL) || err.Error() != c.reason {
			t.Errorf("got %v, want EINVAL: %s", err, c.reason)
		}
	}
}

func TestSQDFinishesWhatHasStarted(t *testing.T) {
	f := ready(t, verbs.RC)
	f.post(1, verbs.Send, 0, 1)
	f.expectSent(out{op: rocev2.SendOnly})
	f.move(verbs.QPAttr{State: verbs.StateSQD, NotifyDrained: true}, verbs.AttrNotifyDrained)
	f.post(2, verbs.Send, 0, 1)
	f.expire()
	f.expectSent(out{op: rocev2.SendOnly})
	if !f.Query().Draining {
		t.Fatal("not draining with a request outstanding")
	}
	f.receive(f.ack(0, rocev2.ACK))
	f.expectSent()
	f.expect("1:SUCCESS SQ_DRAINED")
	f.move(verbs.QPAttr{State: verbs.StateRTS}, 0)
	f.expectSent(out{op: rocev2.SendOnly, n: 1})
}

func TestFlushesWaitForRoomInTheCQ(t *testing.T) {
	f := ready(t, verbs.RC)
	for id := range uint64(5) {
		f.post(id, verbs.Send, 0, 1)
		f.postRecv(5+id, 0, 1)
	}
	f.move(verbs.QPAttr{State: verbs.StateErr}, 0)
	for id := range uint64(10) {
		if c, _ := f.ring.Take(); c.ID != id || c.Status != verbs.WRFlushErr {
			t.Fatalf("completion %d is %+v", id, c)
		}
		f.expectSent()
	}
	f.expect("")
}

func TestResetDiscardsWithoutCompleting(t *testing.T) {
	f := ready(t, verbs.RC)
	f.post(1, verbs.Send, 0, 1)
	f.postRecv(2, 0, 1)
	f.expectSent(out{op: rocev2.SendOnly})
	f.move(verbs.QPAttr{State: verbs.StateReset}, 0)
	f.Modify(&verbs.QPAttr{State: verbs.StateErr}, verbs.AttrState, nil)
	f.expect("")
	if f.Deadline() != 0 {
		t.Fatal("the ACK timer still runs")
	}
}
