package trace

import (
	"bytes"
	"reflect"
	"strings"
	"testing"
	"time"
)

func TestLayoutIsWrittenOnce(t *testing.T) {
	var f bytes.Buffer
	w := NewWriter(&f)
	w.Start(time.Unix(0, 0))
	var e Entry
	e.AddArray(NewLayout("pair", Field{"b", 8, 8}, Field{"a", 0, 8}), []byte{1, 2, 3, 4, 5}, 2, 9)
	for range 2 {
		w.Write(&Record{Time: 7, Kind: KindWQE, WRID: 1<<64 - 1, Bytes: e.Bytes, Parts: e.Parts}, e.Layouts...)
	}
	want := `{"gsiwd_trace":1,"start":"1970-01-01T00:00:00Z"}
{"t":7,"kind":"layout","layout":{"name":"pair","fields":[{"name":"a","bit":0,"width":8},{"name":"b","bit":8,"width":8}]}}
` + strings.Repeat(`{"t":7,"kind":"wqe","wr_id":"0xffffffffffffffff","bytes":"01020304","parts":[{"layout":"pair","at":0},{"layout":"pair","at":2}]}
`, 2)
	if f.String() != want {
		t.Errorf("got\n%swant\n%s", &f, want)
	}
}

func TestLayoutOf(t *testing.T) {
	type tail struct{ NumSGE, _ uint16 }
	type entry struct {
		RemoteAddr uint64
		Union      [4]byte `trace:"-"`
		tail
		Next tail
	}
	want := []Field{{"remote_addr", 0, 64}, {"num_sge", 96, 16}, {"next.num_sge", 128, 16}}
	if got := LayoutOf[entry]("entry").Fields; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestShow(t *testing.T) {
	b := []byte{0x12, 0x34, 0x56, 0, 0, 0, 0, 0, 0xff}
	for _, c := range []struct {
		bigEndian  bool
		bit, width int
		want       string
	}{
		{false, 4, 12, "0x341"}, {true, 4, 12, "0x234"}, {false, 0, 4, "2"}, {true, 0, 4, "1"},
		{false, 8, 64, "0xff00000000005634"}, {false, 0, 72, "12 34 56 00 00 00 00 00 ff"}, {false, 56, 0, "00 ff"},
		{false, 70, 3, ""}, {false, -1, 3, ""}, {false, 0, -1, ""},
	} {
		l := Layout{BigEndian: c.bigEndian}
		if got, ok := l.Show(Field{Bit: c.bit, Width: c.width}, b); got != c.want || ok != (c.want != "") {
			t.Errorf("%+v: got %q, %v", c, got, ok)
		}
	}
}
