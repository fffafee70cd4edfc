package iwarp

import (
	"bytes"
	"reflect"
	"testing"
)

func TestFrameLayout(t *testing.T) {
	for _, c := range []struct {
		frame     Frame
		key, rest string
	}{
		{Frame{Revision: 1, Markers: true, CRC: true}, requestKey, "c001 0000"},
		{Frame{Revision: 1, Reply: true, Reject: true, PrivateData: []byte{7}}, replyKey, "2001 0001 07"},
		{Frame{Revision: 2, Enhanced: true, IRD: 1, ORD: 2, PeerToPeer: true, RTR: RTRRead}, requestKey, "1002 0004 8001 4002"},
		{Frame{Revision: 2, Enhanced: true, RTR: RTRSend | RTRWrite, PrivateData: []byte{7}}, requestKey, "1002 0005 4000 8000 07"},
	} {
		want := append([]byte(c.key), unhex(t, c.rest)...)
		if got := c.frame.Append(nil); !bytes.Equal(got, want) {
			t.Errorf("%+v: %x, want %x", c.frame, got, want)
		}
		var f Frame
		for i := range want {
			if n, err := f.Decode(want[:i]); n != 0 || err != nil {
				t.Errorf("%x: %d, %v; want a wait for more", want[:i], n, err)
			}
		}
		if n, err := f.Decode(append(want, "next"...)); n != len(want) || err != nil || !reflect.DeepEqual(f, c.frame) {
			t.Errorf("%x: %d, %v, %+v", want, n, err, f)
		}
	}
}

func TestBadFramesFailAtOnce(t *testing.T) {
	for _, stream := range []string{"G", "MPA ID Rex", requestKey + "\x00\x01\x02\x01", requestKey + "\x10\x02\x00\x03"} {
		if _, err := new(Frame).Decode([]byte(stream)); err == nil {
			t.Errorf("%q is accepted", stream)
		}
	}
}

func FuzzFrame(f *testing.F) {
	f.Add((&Frame{Revision: 2, Enhanced: true, PrivateData: []byte("hello")}).Append(nil))
	f.Fuzz(func(t *testing.T, b []byte) {
		var frame, back Frame
		n, _ := frame.Decode(b)
		if n == 0 {
			return
		}
		if m, err := back.Decode(frame.Append(nil)); m != n || !reflect.DeepEqual(back, frame) {
			t.Errorf("%+v came back as %+v, %v", frame, back, err)
		}
	})
}
