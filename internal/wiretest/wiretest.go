// Package wiretest gives tests two independent opinions on the wire formats:
// captures of Linux's rxe and siw, and tshark.
package wiretest

import (
	"bytes"
	"embed"
	"io/fs"
	"os/exec"
	"path"
	"strings"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"
)

//go:embed testdata/*.pcap
var captures embed.FS

// Names returns the captures that match a pattern, such as "rxe-*".
func Names(t testing.TB, pattern string) []string {
	t.Helper()
	names, err := fs.Glob(captures, "testdata/"+pattern+".pcap")
	if err != nil || len(names) == 0 {
		t.Fatalf("no capture matches %q: %v", pattern, err)
	}
	for i, name := range names {
		names[i] = strings.TrimSuffix(path.Base(name), ".pcap")
	}
	return names
}

// File returns the bytes of a capture.
func File(t testing.TB, name string) []byte {
	t.Helper()
	b, err := captures.ReadFile("testdata/" + name + ".pcap")
	if err != nil {
		t.Fatal(err)
	}
	return b
}

// Packets returns the Ethernet frames of a capture.
func Packets(t testing.TB, name string) (packets []gopacket.Packet) {
	t.Helper()
	r, err := pcapgo.NewReader(bytes.NewReader(File(t, name)))
	if err != nil {
		t.Fatal(err)
	}
	for p := range gopacket.NewPacketSource(r, r.LinkType()).Packets() {
		packets = append(packets, p)
	}
	return packets
}

// Streams returns what each side sent on the one TCP connection of a capture.
func Streams(t testing.TB, name string) (client, server []byte) {
	t.Helper()
	packets := Packets(t, name)
	fromClient := packets[0].TransportLayer().TransportFlow()
	for _, p := range packets {
		if tcp := p.TransportLayer().(*layers.TCP); tcp.TransportFlow() == fromClient {
			client = append(client, tcp.Payload...)
		} else {
			server = append(server, tcp.Payload...)
		}
	}
	return client, server
}

// Tshark returns what tshark prints about a file. It checks IP, UDP and TCP
// checksums, and does not guess at protocols above RDMA.
func Tshark(t testing.TB, file string, args ...string) string {
	t.Helper()
	cmd := exec.Command("tshark", "-n", "-r", file, "-o", "ip.check_checksum:TRUE", "-o", "tcp.check_checksum:TRUE",
		"-o", "udp.check_checksum:TRUE", "--disable-protocol", "rpcordma", "--disable-protocol", "smb_direct")
	cmd.Args = append(cmd.Args, args...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("tshark: %v\n%s", err, &stderr)
	}
	return string(out)
}
