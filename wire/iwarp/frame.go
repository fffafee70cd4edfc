package iwarp

import (
	"errors"
	"fmt"
)

// Frame is the MPA request or reply that starts each direction of a stream
// (RFC 5044, 7.1.1).
type Frame struct {
	Reply    bool
	Revision uint8
	Markers  bool // the sender wants to receive markers
	CRC      bool // the sender wants CRCs; they are used if either side does
	Reject   bool

	// Enhanced, in revision 2, says that the next fields are present (RFC 6581, 6 and 9).
	Enhanced   bool
	IRD, ORD   uint16
	PeerToPeer bool
	RTR        RTR

	PrivateData []byte // after the enhanced fields
}

// RTR is a set of zero-length messages with which an initiator can tell its
// peer that it is ready to receive.
type RTR uint8

// The ready-to-receive messages.
const (
	RTRSend RTR = 1 << iota
	RTRWrite
	RTRRead
)

const (
	// MaxPrivateData is the most private data in a frame, including the four
	// bytes that the enhanced fields take.
	MaxPrivateData = 512
	// MaxReadDepth is the largest IRD or ORD. It also means "not negotiated".
	MaxReadDepth = 0x3fff

	requestKey = "MPA ID Req Frame"
	replyKey   = "MPA ID Rep Frame"

	keyLen         = len(requestKey)
	frameHeaderLen = keyLen + 4
	enhancedLen    = 4

	flagMarkers  = 0x80
	flagCRC      = 0x40
	flagReject   = 0x20
	flagEnhanced = 0x10

	irdPeerToPeer = 0x8000
	irdRTRSend    = 0x4000
	ordRTRWrite   = 0x8000
	ordRTRRead    = 0x4000
)

var (
	errKey      = errors.New("the stream does not start with an MPA request or reply")
	errEnhanced = errors.New("the enhanced MPA frame has no room for IRD and ORD")
)

// Decode sets f from the start of a stream, to which f.PrivateData then
// refers, and returns the frame's length. It returns 0 and no error while b
// holds only the beginning of a frame, and an error as soon as it cannot.
//
// The caller checks Reply and Revision.
func (f *Frame) Decode(b []byte) (n int, err error) {
	key := b[:min(len(b), keyLen)]
	if string(key) != requestKey[:len(key)] && string(key) != replyKey[:len(key)] {
		return 0, errKey
	}
	if len(b) < frameHeaderLen {
		return 0, nil
	}
	flags, revision, dataLen := b[keyLen], b[keyLen+1], int(be.Uint16(b[keyLen+2:]))
	enhanced := revision >= 2 && flags&flagEnhanced != 0 // the bit is reserved in revision 1
	n = frameHeaderLen + dataLen
	switch {
	case dataLen > MaxPrivateData:
		return 0, fmt.Errorf("the MPA frame has %d bytes of private data, and the most is %d", dataLen, MaxPrivateData)
	case enhanced && dataLen < enhancedLen:
		return 0, errEnhanced
	case len(b) < n:
		return 0, nil
	}
	*f = Frame{
		Reply: string(key) == replyKey, Revision: revision, Enhanced: enhanced,
		Markers: flags&flagMarkers != 0, CRC: flags&flagCRC != 0, Reject: flags&flagReject != 0,
	}
	data := b[frameHeaderLen:n:n]
	if enhanced {
		f.decodeEnhanced(be.Uint16(data), be.Uint16(data[2:]))
		data = data[enhancedLen:]
	}
	if len(data) > 0 {
		f.PrivateData = data
	}
	return n, nil
}

func (f *Frame) decodeEnhanced(ird, ord uint16) {
	f.IRD, f.ORD, f.PeerToPeer = ird&MaxReadDepth, ord&MaxReadDepth, ird&irdPeerToPeer != 0
	f.RTR = flag(ird&irdRTRSend != 0, RTRSend) | flag(ord&ordRTRWrite != 0, RTRWrite) | flag(ord&ordRTRRead != 0, RTRRead)
}

// Append appends the frame to dst.
func (f *Frame) Append(dst []byte) []byte {
	key := requestKey
	if f.Reply {
		key = replyKey
	}
	flags := flag[byte](f.Markers, flagMarkers) | flag[byte](f.CRC, flagCRC) |
		flag[byte](f.Reject, flagReject) | flag[byte](f.Enhanced, flagEnhanced)
	dst = append(append(dst, key...), flags, f.Revision)
	dst = be.AppendUint16(dst, uint16(len(f.PrivateData))+flag[uint16](f.Enhanced, enhancedLen))
	if f.Enhanced {
		dst = be.AppendUint16(dst, min(f.IRD, MaxReadDepth)|
			flag[uint16](f.PeerToPeer, irdPeerToPeer)|flag[uint16](f.RTR&RTRSend != 0, irdRTRSend))
		dst = be.AppendUint16(dst, min(f.ORD, MaxReadDepth)|
			flag[uint16](f.RTR&RTRWrite != 0, ordRTRWrite)|flag[uint16](f.RTR&RTRRead != 0, ordRTRRead))
	}
	return append(dst, f.PrivateData...)
}
