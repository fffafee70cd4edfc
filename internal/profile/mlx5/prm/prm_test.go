package prm

import (
	"bytes"
	"testing"

	"gsiw/internal/trace"
)

// shown returns each field of an entry as `gsiwd explain` would.
func shown(e trace.Entry) map[string]string {
	fields := map[string]string{}
	for i, l := range e.Layouts {
		for _, f := range l.Fields {
			fields[l.Name+" "+f.Name], _ = l.Show(f, e.Bytes[e.Parts[i].Offset:])
		}
	}
	return fields
}

func TestAFieldChangesOnlyItsOwnBits(t *testing.T) {
	b := bytes.Repeat([]byte{0xff}, Control.Size)
	ControlQPN.Set(b, 0x7123456)
	ControlSignalled.SetBool(b, false)
	if want := []byte{0x12, 0x34, 0x56, 0xff, 0xff, 0xff, 0xff, 0xf7}; !bytes.Equal(b[4:12], want) || ControlQPN.Get(b) != 0x123456 {
		t.Errorf("got % x, want % x", b[4:12], want)
	}
}

func TestTheTraceShowsWhatTheDeviceReads(t *testing.T) {
	in, out := make([]byte, 272), make([]byte, 16)
	QPLogSQSize.Set(QPPart.In(in), 9)
	QPRecordOffset.Set(QPPart.In(in), 0x1122334455)
	BufferUMEM.Set(QPRingPart.In(in), 7)
	AnswerObject.Set(out, 0x42)
	if in[24+10] != 9<<3 || in[267] != 7 {
		t.Errorf("the fields are at the wrong offsets: % x", in)
	}
	fields := shown(CreateQP.Dump(in, out))
	for name, want := range map[string]string{
		"mlx5 QP context log_sq_size": "9", "mlx5 QP context dbr_addr": "0x1122334455",
		"mlx5 ring buffer umem_id": "7", "mlx5 answer object": "0x42",
	} {
		if fields[name] != want {
			t.Errorf("%s is %q, want %s", name, fields[name], want)
		}
	}
	if e := CreateQP.Dump(in[:100], out); len(e.Parts) != 2 {
		t.Errorf("a short command has the parts %v", e.Parts)
	}
}
