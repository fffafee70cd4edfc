package mad

// cursor walks the fields of a MAD in order, most significant bit first. It
// either fills them from buf or stores them there, so that each message
// states its layout once for both directions.
type cursor struct {
	buf    []byte
	bit    int
	encode bool
}

// field is the next width bits.
func field[T ~uint8 | ~uint16 | ~uint32 | ~uint64](c *cursor, v *T, width int) {
	var got uint64
	for width > 0 {
		n := min(width, 8-c.bit%8)
		shift, mask := 8-c.bit%8-n, byte(1<<n-1)
		width -= n
		if c.encode {
			c.buf[c.bit/8] |= byte(uint64(*v)>>width) & mask << shift
		}
		got = got<<n | uint64(c.buf[c.bit/8]>>shift&mask)
		c.bit += n
	}
	if !c.encode {
		*v = T(got)
	}
}

// part is the next width bits, which hold those of v from bit number low up.
func (c *cursor) part(v *uint32, low, width int) {
	bits := *v >> low
	field(c, &bits, width)
	if !c.encode {
		*v |= bits << low
	}
}

func (c *cursor) flag(v *bool) {
	var bit uint8
	if *v {
		bit = 1
	}
	field(c, &bit, 1)
	*v = bit == 1
}

func (c *cursor) bytes(v []byte) {
	if c.encode {
		copy(c.buf[c.bit/8:], v)
	} else {
		copy(v, c.buf[c.bit/8:])
	}
	c.bit += 8 * len(v)
}

// skip passes bits that are reserved, or that have no meaning on RoCE.
func (c *cursor) skip(width int) { c.bit += width }
