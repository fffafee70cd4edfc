package explain

import (
	"errors"
	"io"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"
)

var pcapMagics = []string{"\xa1\xb2\xc3\xd4", "\xd4\xc3\xb2\xa1", "\xa1\xb2\x3c\x4d", "\x4d\x3c\xb2\xa1"}

const (
	pcapngMagic = "\x0a\x0d\x0d\x0a"

	// maxRecord is the longest record that is believed. gopacket would hold 4 GiB of one.
	maxRecord = 16 << 20
)

// frame is one captured packet. Its data is valid until the next is read.
type frame struct {
	time     time.Time
	linkType uint16
	data     []byte
}

// A packetReader returns the next packet of a capture, and its link type.
type packetReader func() ([]byte, gopacket.CaptureInfo, layers.LinkType, error)

func openPcap(file io.Reader) (packetReader, error) {
	r, err := pcapgo.NewReader(file)
	return func() ([]byte, gopacket.CaptureInfo, layers.LinkType, error) {
		data, info, err := r.ZeroCopyReadPacketData()
		if err == io.EOF && info.CaptureLength > 0 {
			err = io.ErrUnexpectedEOF
		}
		return data, info, r.LinkType(), err
	}, err
}

func openPcapng(file io.Reader) (packetReader, error) {
	r, err := pcapgo.NewNgReader(file, pcapgo.NgReaderOptions{WantMixedLinkType: true, SkipUnknownVersion: true})
	return func() (data []byte, info gopacket.CaptureInfo, link layers.LinkType, err error) {
		if data, info, err = r.ZeroCopyReadPacketData(); err == nil {
			link = info.AncillaryData[0].(layers.LinkType)
		}
		return data, info, link, err
	}, err
}

// tellCapture returns the story of a capture, which open reads.
func tellCapture(file io.Reader, open func(io.Reader) (packetReader, error)) Story {
	limited := &io.LimitedReader{R: file, N: maxRecord}
	read, failure := open(limited)
	var f frame
	return tellFrames(func() (frame, error) {
		if failure != nil {
			return f, failure
		}
		limited.N = maxRecord
		data, info, link, err := read()
		if err != nil && limited.N == 0 {
			err = errors.New("a record is longer than 16 MiB")
		}
		if f.data, f.linkType = data, uint16(link); err == nil && !info.Timestamp.IsZero() {
			f.time = info.Timestamp.Local() // a simple packet block has none, and keeps the last
		}
		return f, err
	})
}
