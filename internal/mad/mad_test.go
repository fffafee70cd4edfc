package mad

import (
	"bytes"
	"errors"
	"io"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"gsiw/verbs"
)

// linuxMADs returns the MADs that two Linux machines exchanged for rping.
func linuxMADs(t testing.TB) [][]byte {
	t.Helper()
	const bthDETH, icrc, udSendOnly = 20, 4, 0x64
	file, err := os.ReadFile("testdata/rxe-rping.pcap")
	if err != nil {
		t.Fatal(err)
	}
	r, err := pcapgo.NewReader(bytes.NewReader(file))
	if err != nil {
		t.Fatal(err)
	}
	var mads [][]byte
	for {
		frame, _, err := r.ReadPacketData()
		if errors.Is(err, io.EOF) {
			return mads
		} else if err != nil {
			t.Fatal(err)
		}
		udp, ok := gopacket.NewPacket(frame, r.LinkType(), gopacket.Default).TransportLayer().(*layers.UDP)
		if ok && udp.Payload[0] == udSendOnly {
			mads = append(mads, udp.Payload[bthDETH:len(udp.Payload)-icrc])
		}
	}
}

func TestLinuxMADsEncodeBack(t *testing.T) {
	var seen []Attr
	for _, b := range linuxMADs(t) {
		m, err := Parse(b)
		if err != nil {
			t.Fatal(err)
		}
		if got := m.Bytes(); !bytes.Equal(got, b) {
			t.Errorf("%v:\n got %x\nwant %x", m, got, b)
		}
		seen = append(seen, m.Message.Attr())
	}
	if want := []Attr{AttrREQ, AttrREP, AttrRTU, AttrDREQ, AttrDREP}; !slices.Equal(seen, want) {
		t.Errorf("found %v, want %v", seen, want)
	}
}

func TestLinuxREQ(t *testing.T) {
	b := linuxMADs(t)[0]
	m, err := Parse(b)
	if err != nil {
		t.Fatal(err)
	}
	req := m.Message.(*REQ)
	client, server := netip.MustParseAddr("192.0.2.2"), netip.MustParseAddr("192.0.2.3")
	if req.Primary.LocalGID.Addr() != client || req.Primary.RemoteGID.Addr() != server || req.MTU != verbs.MTU1024 ||
		req.PKey != 0xffff || req.MaxRetries != 15 || req.RemoteTimeout != 20 || req.RetryCount != 7 {
		t.Errorf("decoded %+v", req)
	}
	h, _, err := ParseIPHeader(req.Private[:])
	if err != nil || h.Src.Addr() != client || h.Dst != server || !bytes.Equal(h.Bytes(), req.Private[:IPHeaderSize]) {
		t.Errorf("IP header %+v, %v", h, err)
	}
	if got := Describe(b); !strings.HasPrefix(got, "CM REQ") || !strings.Contains(got, "TCP port 7174") {
		t.Errorf("described as %q", got)
	}
}

func TestEachLayoutFillsAMAD(t *testing.T) {
	for _, a := range attrs {
		c := &cursor{buf: make([]byte, Size)}
		new(header).layout(c)
		a.empty().layout(c)
		if c.bit != 8*Size {
			t.Errorf("%s has %d bits", a.name, c.bit)
		}
	}
}

func TestSplitVendorID(t *testing.T) {
	for _, m := range []Message{&REP{Endpoint: Endpoint{Vendor: 0x123456}}, &SIDRRep{Vendor: 0x123456}} {
		if got, err := Parse(MAD{Message: m}.Bytes()); err != nil || !reflect.DeepEqual(got.Message, m) {
			t.Errorf("%+v came back as %+v, %v", m, got.Message, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, a := range attrs {
		f.Add(MAD{Message: a.empty()}.Bytes())
	}
	for _, b := range linuxMADs(f) {
		f.Add(b)
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		if h, _, err := ParseIPHeader(b); err == nil {
			if again, _, err := ParseIPHeader(h.Bytes()); err != nil || again != h {
				t.Errorf("%+v came back as %+v, %v", h, again, err)
			}
		}
		m, err := Parse(b)
		if err != nil {
			return
		}
		if again, err := Parse(m.Bytes()); err != nil || !reflect.DeepEqual(again, m) {
			t.Errorf("%s came back as %v, %v", Describe(b), again, err)
		}
	})
}
