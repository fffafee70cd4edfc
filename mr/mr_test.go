package mr

import (
	"errors"
	"reflect"
	"syscall"
	"testing"

	"gsiw/verbs"
)

// recorder is a Memory that notes each call, and fails at the address bad.
type recorder struct {
	calls [][]verbs.Segment
	bad   uint64
}

func (m *recorder) Read(segs []verbs.Segment) (int, error) { return m.Write(segs) }

func (m *recorder) Write(segs []verbs.Segment) (int, error) {
	m.calls = append(m.calls, append([]verbs.Segment{}, segs...))
	for i, s := range segs {
		if s.Addr == m.bad {
			return i, syscall.EFAULT
		}
	}
	return len(segs), nil
}

func register(t *testing.T, pd *PD, access verbs.Access) *Region {
	t.Helper()
	r, err := pd.Register(Layout{Addr: 0x7000, IOVA: 0x1000, Length: 4096, Access: access})
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func expect(t *testing.T, f *verbs.Failure, cause verbs.Cause) {
	t.Helper()
	if f == nil && cause != verbs.CauseNone || f != nil && f.Cause != cause {
		t.Fatalf("got %+v, want cause %d", f, cause)
	}
}

func TestRemoteChecks(t *testing.T) {
	var table Table
	pd := table.NewPD()
	key, foreign := register(t, pd, verbs.LocalWrite|verbs.RemoteWrite).Key(), register(t, table.NewPD(), 0).Key()
	for _, c := range []struct {
		key    verbs.Key
		addr   uint64
		need   verbs.Access
		reason string
	}{
		{key + 1, 0x1000, verbs.RemoteWrite, "key 0x201 names no region or window"},
		{0, 0x1000, verbs.RemoteWrite, "key 0x0 names no region or window"},
		{foreign, 0x1000, verbs.RemoteWrite, "region 0x300 belongs to another protection domain than the queue"},
		{key, 0x1000, verbs.RemoteRead, "region 0x200 lacks IBV_ACCESS_REMOTE_READ"},
		{key, 0xfff, verbs.RemoteWrite, "write of 4096 bytes starts 1 bytes before region 0x200"},
		{key, 0x1008, verbs.RemoteWrite, "write of 4096 bytes ends 8 bytes past region 0x200"},
		{key, 1<<64 - 1, verbs.RemoteWrite, "write of 4096 bytes ends 18446744073709547519 bytes past region 0x200"},
	} {
		if _, f := pd.Remote(17, c.key, c.addr, 4096, c.need); f == nil || f.Reason != c.reason {
			t.Errorf("got %+v, want %q", f, c.reason)
		}
	}
	if s, f := pd.Remote(17, key, 0x1ff8, 8, verbs.RemoteWrite); f != nil || s.addr != 0x7ff8 {
		t.Errorf("the last word is at %#x: %+v", s.addr, f)
	}
}

func TestStaleKeyDoesNotNameTheNextRegion(t *testing.T) {
	pd := new(Table).NewPD()
	old := register(t, pd, 0)
	if err := old.Deregister(); err != nil {
		t.Fatal(err)
	}
	register(t, pd, 0)
	_, f := pd.Local(verbs.SGE{Addr: 0x1000, Length: 1, LKey: old.Key()}, 0, 0)
	expect(t, f, verbs.CauseKey)
}

func TestWindows(t *testing.T) {
	for _, kind := range []WindowType{Type1, Type2} {
		pd := new(Table).NewPD()
		region, unbindable := register(t, pd, verbs.WindowBind), register(t, pd, 0)
		w, err := pd.NewWindow(kind)
		if err != nil {
			t.Fatal(err)
		}
		bind := func(r *Region, length uint64, access verbs.Access) *verbs.Failure {
			return pd.Bind(17, &verbs.Binding{Window: w.Key(), NewKey: w.Key() + 1, Region: r.Key(), Addr: 0x1100, Length: length, Access: access})
		}
		read := func(qp verbs.QPN, length int) *verbs.Failure {
			_, f := pd.Remote(qp, w.Key(), 0x1100, length, verbs.RemoteRead)
			return f
		}
		expect(t, read(17, 1), verbs.CauseKey)
		expect(t, bind(unbindable, 8, verbs.RemoteRead), verbs.CauseRights)
		expect(t, bind(region, 8, verbs.RemoteWrite), verbs.CauseRights)
		expect(t, bind(region, 4096, verbs.RemoteRead), verbs.CauseBounds)
		expect(t, bind(region, 8, verbs.RemoteRead), verbs.CauseNone)
		expect(t, read(17, 8), verbs.CauseNone)
		expect(t, read(17, 9), verbs.CauseBounds)
		if err := region.Deregister(); !errors.Is(err, syscall.EBUSY) {
			t.Fatalf("deregistering under a window gave %v", err)
		}
		if kind == Type1 {
			expect(t, read(18, 8), verbs.CauseNone)
			expect(t, pd.Invalidate(17, w.Key(), false), verbs.CauseRights)
			expect(t, bind(region, 0, 0), verbs.CauseNone)
		} else {
			expect(t, read(18, 8), verbs.CausePD)
			expect(t, bind(region, 8, verbs.RemoteRead), verbs.CauseKey)
			expect(t, pd.Invalidate(18, w.Key(), true), verbs.CausePD)
			expect(t, pd.Invalidate(17, w.Key(), true), verbs.CauseNone)
		}
		expect(t, read(17, 8), verbs.CauseKey)
		if err := region.Deregister(); err != nil {
			t.Fatal(err)
		}
	}
}

func TestDMAMakesOneCallForEachProgramAndOrdersTails(t *testing.T) {
	a, b, data := &recorder{}, &recorder{bad: 300}, make([]byte, 20)
	var d DMA
	d.Add(Span{a, 100}, data)
	d.EndMessage()
	d.Add(Span{a, 120}, data)
	d.Add(Span{b, 200}, data)
	d.Add(Span{b, 300}, data)
	n, f := d.Write()
	expect(t, f, verbs.CauseUnmapped)
	want := [][]verbs.Segment{{{Addr: 100, Data: data[:12]}, {Addr: 112, Data: data[12:], Ordered: true}, {Addr: 120, Data: data, Ordered: true}}}
	if n != 4 || !reflect.DeepEqual(a.calls, want) || len(b.calls) != 1 || d.Len() != 0 {
		t.Fatalf("stopped at segment %d after %v and %v", n, a.calls, b.calls)
	}
}

func TestTwoKeysAreNotTakenForEachOther(t *testing.T) {
	var table Table
	pd := table.NewPD()
	lkey := register(t, pd, verbs.RemoteRead|verbs.WindowBind|verbs.TwoKeys).Key()
	w, _ := pd.NewWindow(Type1)
	for key, causes := range map[verbs.Key][2]verbs.Cause{lkey: {verbs.CauseNone, verbs.CauseKey}, lkey.Twin(): {verbs.CauseKey, verbs.CauseNone}} {
		_, f := pd.Local(verbs.SGE{Addr: 0x1000, Length: 8, LKey: key}, 0, 0)
		expect(t, f, causes[0])
		_, f = pd.Remote(1, key, 0x1000, 8, verbs.RemoteRead)
		expect(t, f, causes[1])
		expect(t, pd.Bind(1, &verbs.Binding{Window: w.Key(), Region: key, Addr: 0x1000, Length: 8}), verbs.CauseNone)
	}
}
