package explain

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"slices"
	"time"
)

// The readers here stand in for gopacket's, which keep only eight bits of a
// link type and allocate whatever length a damaged file states.

// maxRecord is the longest record that is believed.
const maxRecord = 16 << 20

// frame is one captured packet. Its data is valid until the next is read.
type frame struct {
	time     time.Time
	linkType uint16
	data     []byte
}

// recordReader reads fixed lengths into one buffer.
type recordReader struct {
	r      *bufio.Reader
	order  binary.ByteOrder
	buffer []byte
}

// header returns io.EOF if the file ends just before it.
func (r *recordReader) header(n int) ([]byte, error) {
	r.buffer = slices.Grow(r.buffer[:0], n)[:n]
	_, err := io.ReadFull(r.r, r.buffer)
	return r.buffer, err
}

func (r *recordReader) body(n uint32) ([]byte, error) {
	if n > maxRecord {
		return nil, fmt.Errorf("a record claims to have %d bytes", n)
	}
	b, err := r.header(int(n))
	return b, unexpected(err)
}

func unexpected(err error) error {
	if err == io.EOF {
		return io.ErrUnexpectedEOF
	}
	return err
}

func (r *recordReader) decode(b []byte, header any) (rest []byte, err error) {
	n, err := binary.Decode(b, r.order, header)
	if err != nil {
		return nil, fmt.Errorf("a record of %d bytes is too short for its kind", len(b))
	}
	return b[n:], nil
}

var pcapMagics = []string{"\xa1\xb2\xc3\xd4", "\xd4\xc3\xb2\xa1", "\xa1\xb2\x3c\x4d", "\x4d\x3c\xb2\xa1"}

const (
	pcapNanoMagic = 0xa1b23c4d
	pcapHeaderLen = 24
	pcapRecordLen = 16
)

// pcap reads the classic format.
type pcap struct {
	recordReader
	tick     time.Duration
	linkType uint16
}

func newPcap(r *bufio.Reader) *pcap { return &pcap{recordReader: recordReader{r: r}} }

func (p *pcap) readHeader() error {
	b, err := p.body(pcapHeaderLen)
	if err != nil {
		return err
	}
	if p.order = binary.LittleEndian; b[0] == pcapNanoMagic>>24 {
		p.order = binary.BigEndian
	}
	if p.tick = time.Microsecond; p.order.Uint32(b) == pcapNanoMagic {
		p.tick = time.Nanosecond
	}
	p.linkType = uint16(p.order.Uint32(b[pcapHeaderLen-4:])) // the rest is about the FCS
	return nil
}

func (p *pcap) next() (f frame, err error) {
	if p.order == nil {
		if err := p.readHeader(); err != nil {
			return f, err
		}
	}
	b, err := p.header(pcapRecordLen)
	if err != nil {
		return f, err
	}
	seconds, ticks, length := p.order.Uint32(b), p.order.Uint32(b[4:]), p.order.Uint32(b[8:])
	f = frame{time: time.Unix(int64(seconds), int64(ticks)*int64(p.tick)), linkType: p.linkType}
	f.data, err = p.body(length)
	return f, err
}

const (
	pcapngMagic     = "\x0a\x0d\x0d\x0a" // the type of a section header, in either order
	bigEndianMagic  = "\x1a\x2b\x3c\x4d"
	blockFramingLen = 12 // the type, and the length before and after the body

	interfaceBlock    = 1
	simplePacketBlock = 3
	packetBlock       = 6

	resolutionOption = 9
	offsetOption     = 14

	maxInterfaces = 1 << 16
)

// pcapng reads the block format.
type pcapng struct {
	recordReader
	interfaces []captureInterface
	last       time.Time // for packets that have no time
}

type captureInterface struct {
	linkType       uint16
	ticksPerSecond uint64
	offset         int64 // in seconds
}

func newPcapng(r *bufio.Reader) *pcapng { return &pcapng{recordReader: recordReader{r: r}} }

func (p *pcapng) next() (frame, error) {
	for {
		kind, body, err := p.block()
		switch {
		case err != nil:
		case kind == packetBlock:
			return p.packet(body)
		case kind == simplePacketBlock:
			return p.simplePacket(body)
		case kind == interfaceBlock:
			err = p.addInterface(body)
		}
		if err != nil {
			return frame{}, err
		}
	}
}

func (p *pcapng) block() (kind uint32, body []byte, err error) {
	b, err := p.header(8)
	if err != nil {
		return 0, nil, err
	}
	if string(b[:4]) == pcapngMagic {
		magic, err := p.r.Peek(len(bigEndianMagic))
		if err != nil {
			return 0, nil, unexpected(err)
		}
		if p.order, p.interfaces = binary.LittleEndian, nil; string(magic) == bigEndianMagic {
			p.order = binary.BigEndian
		}
	}
	kind, length := p.order.Uint32(b), p.order.Uint32(b[4:])
	if length < blockFramingLen || length%4 != 0 {
		return 0, nil, fmt.Errorf("a block claims to have %d bytes", length)
	}
	if b, err = p.body(length - uint32(len(b))); err != nil {
		return 0, nil, err
	}
	body = b[:len(b)-4]
	if again := p.order.Uint32(b[len(body):]); again != length {
		return 0, nil, fmt.Errorf("a block starts with length %d and ends with length %d", length, again)
	}
	return kind, body, nil
}

func (p *pcapng) addInterface(body []byte) error {
	var h struct {
		LinkType, _ uint16
		SnapLen     uint32
	}
	options, err := p.decode(body, &h)
	if err != nil {
		return err
	}
	ifc := captureInterface{linkType: h.LinkType, ticksPerSecond: 1e6}
	for len(options) >= 4 {
		code, n := p.order.Uint16(options), int(p.order.Uint16(options[2:]))
		value := options[4:min(4+n, len(options))]
		options = options[min(4+(n+3)&^3, len(options)):]
		switch {
		case code == resolutionOption && len(value) == 1:
			ifc.ticksPerSecond = ticksPerSecond(value[0])
		case code == offsetOption && len(value) == 8:
			ifc.offset = int64(p.order.Uint64(value))
		}
	}
	switch {
	case ifc.ticksPerSecond == 0:
		return fmt.Errorf("interface %d has an impossible time resolution", len(p.interfaces))
	case len(p.interfaces) == maxInterfaces:
		return fmt.Errorf("a section has more than %d interfaces", maxInterfaces)
	}
	p.interfaces = append(p.interfaces, ifc)
	return nil
}

// ticksPerSecond decodes if_tsresol, a power of ten or two. It returns 0 if that is too large.
func ticksPerSecond(resolution byte) uint64 {
	if resolution&0x80 != 0 {
		return 1 << (resolution & 0x7f)
	}
	ticks := uint64(1)
	for range resolution {
		var overflow uint64
		if overflow, ticks = bits.Mul64(ticks, 10); overflow != 0 {
			return 0
		}
	}
	return ticks
}

func (p *pcapng) packet(body []byte) (frame, error) {
	var h struct{ Interface, TimeHigh, TimeLow, Captured, Original uint32 }
	data, err := p.decode(body, &h)
	switch {
	case err != nil:
		return frame{}, err
	case int(h.Interface) >= len(p.interfaces):
		return frame{}, fmt.Errorf("a packet is from interface %d, which is not described", h.Interface)
	case int(h.Captured) > len(data):
		return frame{}, fmt.Errorf("a packet of %d bytes does not fit its block", h.Captured)
	}
	ifc, ticks := p.interfaces[h.Interface], uint64(h.TimeHigh)<<32|uint64(h.TimeLow)
	high, low := bits.Mul64(ticks%ifc.ticksPerSecond, uint64(time.Second))
	nanoseconds, _ := bits.Div64(high, low, ifc.ticksPerSecond)
	p.last = time.Unix(ifc.offset+int64(ticks/ifc.ticksPerSecond), int64(nanoseconds))
	return frame{p.last, ifc.linkType, data[:h.Captured]}, nil
}

func (p *pcapng) simplePacket(body []byte) (frame, error) {
	var length uint32
	data, err := p.decode(body, &length)
	switch {
	case err != nil:
		return frame{}, err
	case len(p.interfaces) == 0:
		return frame{}, errors.New("a packet comes before any interface is described")
	}
	return frame{p.last, p.interfaces[0].linkType, data[:min(int(length), len(data))]}, nil
}
