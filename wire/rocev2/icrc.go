package rocev2

import (
	"encoding/binary"
	"hash/crc32"
	"math/bits"
)

var le = binary.LittleEndian

// PutICRC sets the last four bytes of a UDP payload, which must hold at least
// a BTH before them. IPv6 has no ID, and ignores ipID.
func (r *Route) PutICRC(datagram []byte, ipID uint16) {
	le.PutUint32(datagram[len(datagram)-ICRCLen:], r.icrc(datagram, ipID))
}

// CheckICRC reports whether a UDP payload ends with the right ICRC.
func (r *Route) CheckICRC(datagram []byte, ipID uint16) bool {
	return len(datagram) >= BTHLen+ICRCLen && r.icrcError(datagram, ipID) == 0
}

// SolveICRC is CheckICRC for a receiver that is not shown the IPv4 ID, such as
// a UDP socket. It returns the ID, if there is one, that makes the ICRC right,
// and is quickest when that is the expected one.
//
// Solving uses up 16 of the 32 bits, so one damaged packet in 65536 passes,
// though never one with a single flipped bit.
func (r *Route) SolveICRC(datagram []byte, expected uint16) (ipID uint16, ok bool) {
	if len(datagram) < BTHLen+ICRCLen {
		return 0, false
	}
	diff := r.icrcError(datagram, expected)
	if diff == 0 || !r.isIPv4() {
		return expected, diff == 0
	}
	// A CRC is linear: wound back to the ID, the difference between two CRCs is
	// the difference between the four bytes there. Only the first two may differ.
	diff = rewind(diff, ipv4Len-ipv4IDOffset+udpLen+len(datagram)-ICRCLen)
	return expected ^ bits.ReverseBytes16(uint16(diff)), diff>>16 == 0
}

func (r *Route) icrcError(datagram []byte, ipID uint16) uint32 {
	return r.icrc(datagram, ipID) ^ le.Uint32(datagram[len(datagram)-ICRCLen:])
}

// icrc hashes the packet with ones in each field that the network may change (A17.3.3).
func (r *Route) icrc(datagram []byte, ipID uint16) uint32 {
	masked := *r
	masked.TrafficClass, masked.HopLimit, masked.FlowLabel = 0xff, 0xff, flowLabelMask

	var buf [ipv6Len + udpLen + BTHLen]byte
	b := buf[:0]
	if r.isIPv4() {
		b = masked.appendIPv4(b, len(datagram), ipID)
	} else {
		b = masked.appendIPv6(b, len(datagram))
	}
	b = masked.appendUDP(b, len(datagram), 0xffff)
	b = append(b, datagram[:BTHLen]...)
	b[len(b)-BTHLen+bthCongestionByte] = 0xff

	return crc32.Update(updateWords(maskedLRH, b), crc32.IEEETable, datagram[BTHLen:len(datagram)-ICRCLen])
}

// maskedLRH is the CRC of the ones that stand for InfiniBand's local route header.
var maskedLRH = crc32.ChecksumIEEE([]byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff})

// updateWords is crc32.Update for whole words. It exists because crc32.Update
// would move the masked headers from the stack to the heap.
func updateWords(crc uint32, b []byte) uint32 {
	crc = ^crc
	for ; len(b) >= 4; b = b[4:] {
		crc ^= le.Uint32(b)
		crc = wordTables[3][byte(crc)] ^ wordTables[2][byte(crc>>8)] ^ wordTables[1][byte(crc>>16)] ^ wordTables[0][crc>>24]
	}
	return ^crc
}

// wordTables[n] is the effect on the CRC register of a byte followed by n zeros.
var wordTables = func() (t [4]crc32.Table) {
	t[0] = *crc32.IEEETable
	for n := 1; n < len(t); n++ {
		for i, v := range t[n-1] {
			t[n][i] = t[0][byte(v)] ^ v>>8
		}
	}
	return t
}()

// rewind undoes the effect of n zero bytes on a CRC register.
func rewind(crc uint32, n int) uint32 {
	for _, power := range rewindPowers {
		if n&1 != 0 {
			crc = multiply(crc, power)
		}
		n >>= 1
	}
	return crc
}

// rewindPowers[k] is x^(-8 * 2^k) modulo the CRC polynomial. As in the CRC
// register, the top bit is the coefficient of x^0.
var rewindPowers = func() (powers [17]uint32) {
	power := uint32(crc32.IEEE&^(1<<31))<<1 | 1 // x^-1
	for range 3 {
		power = multiply(power, power)
	}
	for k := range powers {
		powers[k] = power
		power = multiply(power, power)
	}
	return powers
}()

// multiply returns a times b modulo the CRC polynomial.
func multiply(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		product ^= b & -(a >> 31)
		b = b>>1 ^ crc32.IEEE&-(b&1)
	}
	return product
}
