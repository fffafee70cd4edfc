package fault

import (
	"fmt"
	"math"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

// maxCommand is how much of a program's name Linux keeps.
const maxCommand = 15

// Names is a list of names, joined by "+". The empty list selects everything.
type Names string

// All returns the names.
func (n Names) All() []string {
	return strings.FieldsFunc(string(n), func(r rune) bool { return r == '+' })
}

// Selects reports whether name is in the list.
func (n Names) Selects(name string) bool { return n.selects(name, math.MaxInt) }

// SelectsCommand is Selects for the name of a program, which may have been cut
// short, or have a "+" of its own.
func (n Names) SelectsCommand(name string) bool {
	return n.selects(name, maxCommand) || string(n[:min(len(n), maxCommand)]) == name
}

func (n Names) selects(name string, length int) bool {
	if n == "" {
		return true
	}
	for listed := range strings.SplitSeq(string(n), "+") {
		if listed != "" && listed[:min(len(listed), length)] == name {
			return true
		}
	}
	return false
}

// namesKey makes a key whose value is a list.
func namesKey(name, example string, field func(*Rule) *Names) key {
	return key{
		name: name, example: example,
		parse: func(r *Rule, v string) error {
			names := strings.Split(v, "+")
			for i := range names {
				names[i] = strings.TrimSpace(names[i])
			}
			if *field(r) = Names(strings.Join(names, "+")); len(field(r).All()) == 0 {
				return fmt.Errorf("%q names nothing", v)
			}
			return nil
		},
		format: func(r *Rule) string { return string(*field(r)) },
	}
}

// maxSize is above the size of any message.
const maxSize = 1 << 32

// Sizes is a range of message sizes, with both its ends.
type Sizes struct{ Least, Most uint64 }

func (s Sizes) has(size uint64) bool { return s.Least <= size && size <= s.Most }

func (s Sizes) String() string {
	if s.Least == s.Most {
		return formatSize(s.Least)
	}
	return when(s.Least != 0 || s.Most == maxSize, formatSize(s.Least)) + ".." + when(s.Most != maxSize, formatSize(s.Most))
}

func parseSizes(word string) (s Sizes, err error) {
	least, most, isRange := strings.Cut(word, "..")
	if !isRange {
		most = least
	}
	if least == "" && most == "" {
		return s, fmt.Errorf("%q has neither end; write 4K..1M, 4K.. or ..1M", word)
	}
	if s.Least, err = parseSize(least, 0); err != nil {
		return s, err
	}
	if s.Most, err = parseSize(most, maxSize); err == nil && s.Least > s.Most {
		err = fmt.Errorf("%q ends before it starts", word)
	}
	return s, err
}

const sizeUnits = "KMG"

var sizeWithUnit = regexp.MustCompile(`^(\d+) ?(?:([KMG])(?:I?B|I)?|B)$`)

func parseSize(word string, ifAbsent uint64) (uint64, error) {
	digits, shift := strings.TrimSpace(word), 0
	if digits == "" {
		return ifAbsent, nil
	}
	if m := sizeWithUnit.FindStringSubmatch(strings.ToUpper(digits)); m != nil {
		if digits = m[1]; m[2] != "" {
			shift = 10 * (1 + strings.Index(sizeUnits, m[2]))
		}
	}
	n, err := parseNumber(digits, 0, maxSize>>shift)
	if err != nil {
		return 0, fmt.Errorf("%q is not a size of up to 4G, such as 100, 4K or 1M; a range is 4K..1M", word)
	}
	return n << shift, nil
}

func formatSize(n uint64) string {
	unit := ""
	for _, next := range sizeUnits {
		if n == 0 || n%1024 != 0 {
			break
		}
		n, unit = n/1024, string(next)
	}
	return strconv.FormatUint(n, 10) + unit
}

// parsePeer reads a prefix, or an address as the prefix that holds it alone.
func parsePeer(word string) (netip.Prefix, error) {
	p, err := netip.ParsePrefix(word)
	if a, notAddr := netip.ParseAddr(word); notAddr == nil {
		p, err = a.Prefix(a.BitLen())
	}
	if err != nil {
		return p, fmt.Errorf("%q is not an IP address, or a prefix such as 192.0.2.0/24", word)
	}
	const mappingBits = 128 - 32
	if p.Addr().Is4In6() && p.Bits() >= mappingBits {
		p = netip.PrefixFrom(p.Addr().Unmap(), p.Bits()-mappingBits)
	}
	return p.Masked(), nil
}

func formatPeer(p netip.Prefix) string {
	if p.IsSingleIP() {
		return p.Addr().String()
	}
	return when(p.IsValid(), p)
}
