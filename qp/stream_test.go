package qp_test

import (
	"bytes"
	"slices"
	"testing"

	"gsiw/internal/local"
	"gsiw/mr"
	"gsiw/qp"
	"gsiw/verbs"
	"gsiw/wire/iwarp"
)

func connected(t testing.TB, p qp.StreamParams) *fixture {
	f := newFixture(t, verbs.IWARP, verbs.RC)
	p.CRC, p.IRD, p.ORD = true, 1, 1
	f.check(f.Connect(p))
	return f
}

// expectFrames runs the QP until it rests, and returns the last segment.
func (f *fixture) expectFrames(want ...iwarp.Opcode) (last iwarp.Segment) {
	f.t.Helper()
	var got []iwarp.Opcode
	for more := true; more; {
		more = f.Transmit(f.now, 1)
		var d iwarp.Deframer
		d.Feed(slices.Clone(f.batch.Stream()))
		for _, frame := range f.batch.Frames {
			_, err := d.Next(&last)
			f.check(err)
			if got = append(got, last.Opcode); frame.Ends {
				f.Sent(1)
			}
		}
	}
	if !slices.Equal(got, want) {
		f.t.Fatalf("sent %v, want %v", got, want)
	}
	return last
}

func TestOnlyAnEmptyWriteIsRepeatedAsRTR(t *testing.T) {
	f := connected(t, qp.StreamParams{Initiator: true, RTR: iwarp.RTRWrite})
	f.expectFrames(iwarp.Write)
	f.RepeatRTR()
	if seg := f.expectFrames(iwarp.Write); len(seg.Payload) > 0 || !seg.Last {
		t.Errorf("repeated as %+v", seg)
	}
	f.expect("")

	f = connected(t, qp.StreamParams{Initiator: true, RTR: iwarp.RTRSend})
	f.expectFrames(iwarp.Send)
	f.RepeatRTR()
	f.expectFrames() // another send would take a receive
}

func TestStreamCutAnywhere(t *testing.T) {
	stream := (&iwarp.Segment{Opcode: iwarp.Send, MSN: 1, Payload: []byte("hel")}).Append(nil, true)
	stream = (&iwarp.Segment{Opcode: iwarp.Send, MSN: 1, MO: 3, Last: true, Payload: []byte("lo")}).Append(stream, true)
	for size := 1; size <= len(stream); size++ {
		f := connected(t, qp.StreamParams{})
		f.postRecv(1, 0, 5)
		for chunk := range slices.Chunk(stream, size) {
			f.ReceiveStream(chunk, true)
		}
		f.expect("1:SUCCESS")
		if !bytes.HasPrefix(f.memory, []byte("hello")) {
			t.Fatalf("chunks of %d left %q", size, f.memory[:5])
		}
	}
}

func TestStreamErrorsTerminate(t *testing.T) {
	const key = 0x200 // the fixture's
	data := []byte{1, 2}
	for _, c := range []struct {
		seg   iwarp.Segment
		recv  int
		cause iwarp.Cause
		sees  string
	}{
		{iwarp.Segment{Opcode: iwarp.Send, MSN: 1}, 0, iwarp.DDPNoBuffer, "QP_FATAL"},
		{iwarp.Segment{Opcode: iwarp.Send, MSN: 1, Payload: data}, 1, iwarp.DDPTooLong, "1:LOC_LEN_ERR"},
		{iwarp.Segment{Opcode: iwarp.Send, MSN: 2}, 1, iwarp.DDPInvalidMSN, "1:WR_FLUSH_ERR QP_FATAL"},
		{iwarp.Segment{Opcode: iwarp.Send, MSN: 1, MO: 1}, 1, iwarp.DDPInvalidMO, "1:WR_FLUSH_ERR QP_FATAL"},
		{iwarp.Segment{Opcode: iwarp.Write, STag: key + 1, Payload: data}, 0, iwarp.DDPInvalidSTag, "QP_ACCESS_ERR"},
		{iwarp.Segment{Opcode: iwarp.Write, STag: key, TO: 2*mapped - 1, Payload: data}, 0, iwarp.DDPBounds, "QP_ACCESS_ERR"},
		{iwarp.Segment{Opcode: iwarp.ReadRequest, MSN: 1, STag: key + 1, ReadSize: 1}, 0, iwarp.RDMAPInvalidSTag, "QP_ACCESS_ERR"},
		{iwarp.Segment{Opcode: iwarp.ReadRequest, MSN: 1, STag: key, TO: mapped, ReadSize: 1}, 0, iwarp.RDMAPProtectionUnknown, "QP_ACCESS_ERR"},
		{iwarp.Segment{Opcode: iwarp.ReadResponse}, 0, iwarp.RDMAPBadOpcode, "QP_FATAL"},
	} {
		t.Run(c.cause.Error(), func(t *testing.T) {
			f := connected(t, qp.StreamParams{})
			if c.recv > 0 {
				f.postRecv(1, 0, c.recv)
			}
			c.seg.Last = true
			f.ReceiveStream(c.seg.Append(nil, true), true)
			if got := f.expectFrames(iwarp.Terminate).Cause; got != c.cause {
				t.Errorf("terminated for %v", got)
			}
			f.expect(c.sees)
		})
	}
}

func TestTerminateFailsTheRead(t *testing.T) {
	f := connected(t, qp.StreamParams{})
	f.post(1, verbs.Read, 0, 1)
	f.post(2, verbs.Read, 0, 1)
	request := f.expectFrames(iwarp.ReadRequest)
	terminate := iwarp.NewTerminate(iwarp.RDMAPInvalidSTag, &request)
	terminate.MSN = 1
	f.ReceiveStream(terminate.Append(nil, true), true)
	f.expectFrames()
	f.expect("1:REM_ACCESS_ERR 2:WR_FLUSH_ERR")
}

func TestPeersOwnFaultBlamesNoRead(t *testing.T) {
	const anyCode = 0x5a
	f := connected(t, qp.StreamParams{})
	f.post(1, verbs.Read, 0, 1)
	f.expectFrames(iwarp.ReadRequest)
	terminate := iwarp.NewTerminate(iwarp.RDMAPCatastrophic|anyCode, nil)
	f.ReceiveStream(terminate.Append(nil, true), true)
	f.expectFrames()
	f.expect("1:WR_FLUSH_ERR QP_FATAL")
}

// readable registers length bytes for remote reads alone, and maps the first of them.
func (f *fixture) readable(length, mapped int) verbs.Key {
	memory := &local.Memory{Bytes: make([]byte, mapped)}
	region, err := f.pd.Register(mr.Layout{Memory: memory, Length: uint64(length), Access: verbs.RemoteRead})
	f.check(err)
	return region.Key()
}

func TestWriteWithoutRightsIsAnErrorOfDDP(t *testing.T) {
	f := connected(t, qp.StreamParams{})
	write := iwarp.Segment{Opcode: iwarp.Write, Last: true, STag: f.readable(1, 1), Payload: []byte{1}}
	f.ReceiveStream(write.Append(nil, true), true)
	if got := f.expectFrames(iwarp.Terminate).Cause; got != iwarp.DDPInvalidSTag {
		t.Errorf("terminated for %v", got)
	}
	f.expect("QP_ACCESS_ERR")
}

func TestTerminateQuotesWhatIsLeftOfARead(t *testing.T) {
	const segment, from, sink = 32 << 10, 8, 0x1000
	f := connected(t, qp.StreamParams{})
	read := iwarp.Segment{
		Opcode: iwarp.ReadRequest, Last: true, MSN: 1,
		STag: f.readable(4*segment, segment+100), TO: from, SinkTO: sink, ReadSize: 3 * segment,
	}
	f.ReceiveStream(read.Append(nil, true), true)
	got := f.expectFrames(iwarp.ReadResponse, iwarp.Terminate)
	read.TO, read.SinkTO, read.ReadSize = from+segment, sink+segment, 2*segment
	if want := iwarp.NewTerminate(got.Cause, &read); !bytes.Equal(got.Payload, want.Payload) {
		t.Errorf("quoted %x, want %x", got.Payload, want.Payload)
	}
}

func TestReadyToReceiveIsOfTheAgreedKind(t *testing.T) {
	for rtr, op := range map[iwarp.RTR]iwarp.Opcode{iwarp.RTRSend: iwarp.Send, iwarp.RTRWrite: iwarp.Write, iwarp.RTRRead: iwarp.ReadRequest} {
		seg := connected(t, qp.StreamParams{RTR: rtr, Initiator: true}).expectFrames(op)
		responder := connected(t, qp.StreamParams{RTR: rtr})
		responder.post(1, verbs.WriteImm, 0, 1)
		responder.expectFrames()
		responder.ReceiveStream(seg.Append(nil, true), true)
		want := []iwarp.Opcode{iwarp.ReadResponse, iwarp.Write, iwarp.Immediate}
		if rtr != iwarp.RTRRead {
			want = want[1:]
		}
		responder.expectFrames(want...)
		responder.expect("1:SUCCESS")
	}
}

// No stream may crash a QP, or complete a request twice.
func FuzzStream(fuzz *testing.F) {
	for op := iwarp.Write; op <= iwarp.AtomicResponse; op++ {
		seg := iwarp.Segment{Opcode: op, Last: true, MSN: 1, STag: 0x200, ReadSize: 9}
		if op.Tagged() || op == iwarp.Send {
			seg.Payload = make([]byte, 8)
		}
		fuzz.Add(seg.Append(nil, false), uint8(op))
	}
	fuzz.Fuzz(func(t *testing.T, stream []byte, cut uint8) {
		f := connected(t, qp.StreamParams{})
		for id, op := range []verbs.Opcode{verbs.Send, verbs.Read, verbs.FetchAdd, verbs.Write} {
			f.post(uint64(id), op, 0, 8)
			f.postRecv(uint64(4+id), mapped/2*id, 16)
		}
		for chunk := range slices.Chunk(stream, 1+int(cut)) {
			f.Transmit(f.now, 1)
			f.ReceiveStream(chunk, false)
		}
		f.expectEachCompletesOnce()
	})
}
