package iwarp

import (
	"encoding/binary"
	"hash/crc32"
	"slices"
)

// An FPDU is a length, a ULPDU of that length, a pad to a multiple of four
// bytes, and a CRC (RFC 5044, 4.1).
const (
	lengthLen = 2
	crcLen    = 4

	// MaxPayload is the most payload to send in a segment of either kind. It
	// keeps the ULPDU within the 64768 bytes of RFC 5044, 3.
	MaxPayload = 64768 - UntaggedLen
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func fpduLen(ulpduLen int) int { return (lengthLen+ulpduLen+3)&^3 + crcLen }

// FPDULen returns the length of the FPDU that b starts with, or 0 if b is too
// short to tell.
func FPDULen(b []byte) int {
	if len(b) < lengthLen {
		return 0
	}
	return fpduLen(int(be.Uint16(b)))
}

// Reserve appends an FPDU with the headers of s and a hole for n bytes of
// payload, in place of s.Payload. The caller fills the hole, then calls Seal.
// Holes stay valid as long as dst has the capacity for what is appended.
func (s *Segment) Reserve(dst []byte, n int) (extended, hole []byte) {
	total := s.Opcode.FPDULen(n)
	end := len(dst) + total
	dst = slices.Grow(dst, total)
	dst = s.appendHeaders(be.AppendUint16(dst, uint16(s.Opcode.HeaderLen()+n)))
	start := len(dst)
	dst = dst[:end]
	clear(dst[start+n:])
	return dst, dst[start : start+n : start+n]
}

// Seal finishes a run of whole FPDUs that Reserve made. On a stream that does
// not use CRCs the field stays zero.
func Seal(fpdus []byte, crc bool) {
	for crc && len(fpdus) > 0 {
		n := FPDULen(fpdus)
		binary.LittleEndian.PutUint32(fpdus[n-crcLen:], crc32.Checksum(fpdus[:n-crcLen], castagnoli))
		fpdus = fpdus[n:]
	}
}

// Append appends s to dst as a finished FPDU.
func (s *Segment) Append(dst []byte, crc bool) []byte {
	extended, hole := s.Reserve(dst, len(s.Payload))
	copy(hole, s.Payload)
	Seal(extended[len(dst):], crc)
	return extended
}

func goodCRC(fpdu []byte) bool {
	end := len(fpdu) - crcLen
	return crc32.Checksum(fpdu[:end], castagnoli) == binary.LittleEndian.Uint32(fpdu[end:])
}

func ulpduOf(fpdu []byte) []byte { return fpdu[lengthLen:][:be.Uint16(fpdu)] }

// Deframer finds the segments in a TCP stream, after its Frame. It copies only
// the FPDUs that are split between chunks. The zero value is ready for use.
type Deframer struct {
	CRC bool // whether the stream's CRCs are in use

	chunk   []byte // what Next has not yet looked at
	partial []byte // the start of a split FPDU
	spare   []byte // the last split FPDU, to which a Segment may still refer
}

// Feed gives d the next chunk of the stream, once Next has used up the last
// one. The payloads of all the segments that it completes stay valid until the
// next Feed, if the chunk does.
func (d *Deframer) Feed(chunk []byte) { d.chunk = chunk }

// Next decodes the next segment into s, or returns false if that needs another
// chunk. An error is a Cause, and uses up the FPDU that has it.
func (d *Deframer) Next(s *Segment) (bool, error) {
	fpdu := d.nextFPDU()
	if fpdu == nil {
		return false, nil
	}
	if d.CRC && !goodCRC(fpdu) {
		return false, MPABadCRC
	}
	err := s.Decode(ulpduOf(fpdu))
	return err == nil, err
}

// Partial reports whether the stream so far ends in the middle of an FPDU.
func (d *Deframer) Partial() bool { return len(d.partial) > 0 }

func (d *Deframer) nextFPDU() (fpdu []byte) {
	if n := FPDULen(d.chunk); !d.Partial() && n > 0 && n <= len(d.chunk) {
		fpdu, d.chunk = d.chunk[:n], d.chunk[n:]
		return fpdu
	}
	if !d.gather(lengthLen) || !d.gather(FPDULen(d.partial)) {
		d.chunk = nil
		return nil
	}
	fpdu = d.partial
	d.partial, d.spare = d.spare[:0], fpdu
	return fpdu
}

// gather moves bytes from the chunk until partial has n, and reports whether it has.
func (d *Deframer) gather(n int) bool {
	take := min(max(n-len(d.partial), 0), len(d.chunk))
	d.partial, d.chunk = append(d.partial, d.chunk[:take]...), d.chunk[take:]
	return len(d.partial) >= n
}
