package qp

import (
	"gsiw/mr"
	"gsiw/verbs"
	"gsiw/wire/iwarp"
	"gsiw/wire/rocev2"
)

const (
	// batchBytes bounds one turn of a QP. It fits a core's cache between the
	// copy in and the copy out, and keeps other QPs from waiting long.
	batchBytes   = 256 << 10
	batchPackets = 256
	grhSize      = 40
)

// Batch is the working space that the QPs under one lock share. After
// Transmit it holds what is to be sent, until the next Transmit.
type Batch struct {
	Packets []rocev2.Packet // RoCE
	Frames  []Frame         // iWARP

	arena []byte // payloads, or FPDUs end to end
	dma   mr.DMA

	pieces     []piece
	deliveries []delivery
	grhs       [][grhSize]byte
	operand    [8]byte
	completion verbs.Completion // so that none escapes to the heap
}

// Frame is one FPDU in a Batch. Its CRC is left for iwarp.Seal.
type Frame struct {
	Data    []byte
	Opcode  iwarp.Opcode
	Request verbs.Opcode // unless it is a response or a Terminate
	Tag     Tag          // of that request
	Ends    bool         // a request that Sent is to complete
}

// NewBatch returns an empty batch.
func NewBatch() *Batch {
	return &Batch{arena: make([]byte, 0, batchBytes), grhs: make([][grhSize]byte, 0, batchPackets)}
}

// piece is the part of one request or response that went into the batch. If its
// payload turns out to be unreadable, the batch is cut back to its start.
type piece struct {
	index   int // in its queue
	seq     seq // of its first packet
	packet  int // index of its first packet or frame
	segment int // index of its first DMA segment
}

// Size returns how many bytes the batch holds.
func (b *Batch) Size() int { return len(b.arena) }

func (b *Batch) reset() {
	b.Packets, b.Frames, b.arena = b.Packets[:0], b.Frames[:0], b.arena[:0]
}

// room returns how many more packets of mtu bytes fit.
func (b *Batch) room(mtu int) int {
	return min(batchPackets-len(b.Packets), (batchBytes-len(b.arena))/mtu)
}

func (b *Batch) alloc(n int) []byte {
	start := len(b.arena)
	b.arena = b.arena[:start+n]
	return b.arena[start:]
}

func (b *Batch) mark(index int, first seq) {
	b.pieces = append(b.pieces, piece{index, first, len(b.Packets) + len(b.Frames), b.dma.Len()})
}

// gather reads the payloads of the pieces marked since the last call. On a
// failure it removes the piece at fault, which it returns, and all later ones.
func (b *Batch) gather() (piece, *verbs.Failure) {
	pieces := b.pieces
	b.pieces = b.pieces[:0]
	bad, f := b.dma.Read()
	if f == nil {
		return piece{}, nil
	}
	i := len(pieces) - 1
	for pieces[i].segment > bad {
		i--
	}
	p := pieces[i]
	b.Packets, b.Frames = b.Packets[:min(p.packet, len(b.Packets))], b.Frames[:min(p.packet, len(b.Frames))]
	return p, f
}

// Stream returns the frames as one run of bytes.
func (b *Batch) Stream() []byte {
	n := 0
	for i := range b.Frames {
		n += len(b.Frames[i].Data)
	}
	return b.arena[:n]
}

// frameRoom reports whether any one FPDU fits, and a Terminate after it.
func (b *Batch) frameRoom() bool {
	const headers = 512
	return len(b.Frames) < batchPackets && len(b.arena)+maxSegment+headers <= batchBytes
}

// frame adds an FPDU, and returns it with the hole for its n bytes of payload.
func (b *Batch) frame(seg *iwarp.Segment, n int) (f *Frame, hole []byte) {
	start := len(b.arena)
	b.arena, hole = seg.Reserve(b.arena, n)
	b.Frames = append(b.Frames, Frame{Data: b.arena[start:], Opcode: seg.Opcode})
	return &b.Frames[len(b.Frames)-1], hole
}

// cutFrames keeps only the first n frames.
func (b *Batch) cutFrames(n int) {
	b.Frames = b.Frames[:n]
	b.arena = b.Stream()
}

// addSGEs queues a copy between data and a buffer, from offset in the buffer.
func (b *Batch) addSGEs(pd *mr.PD, sges []verbs.SGE, offset int, data []byte, need verbs.Access) *verbs.Failure {
	for _, sge := range sges {
		if len(data) == 0 {
			break
		}
		if offset >= int(sge.Length) {
			offset -= int(sge.Length)
			continue
		}
		span, f := pd.Local(sge, offset, need)
		if f != nil {
			return f
		}
		n := min(len(data), int(sge.Length)-offset)
		b.dma.Add(span, data[:n])
		data, offset = data[n:], 0
	}
	return nil
}

func totalLength(sges []verbs.SGE) int {
	n := 0
	for _, sge := range sges {
		n += int(sge.Length)
	}
	return n
}
