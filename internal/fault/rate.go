package fault

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

const (
	ratePrefixes     = "kmgt"
	minRate, maxRate = 1e3, 1e13
)

// The unit is spelt out, because tc and network cards disagree on what "Gbps" means.
var rateWithUnit = regexp.MustCompile(`^([0-9.]+) ?([kmgt]?)bits?(?:/s)?$`)

// parseRate returns bits a second.
func parseRate(word string) (uint64, error) {
	if m := rateWithUnit.FindStringSubmatch(strings.ToLower(word)); m != nil {
		n, _ := strconv.ParseFloat(m[1], 64) // 0 if it is no number
		if m[2] != "" {
			n *= math.Pow10(3 + 3*strings.Index(ratePrefixes, m[2]))
		}
		if n >= minRate && n <= maxRate {
			return uint64(math.Round(n)), nil
		}
	}
	return 0, fmt.Errorf("%q is not a rate from 1Kbit to 10Tbit, such as 100Mbit or 2.5Gbit", word)
}

func formatRate(bits uint64) string {
	if bits == 0 {
		return ""
	}
	prefix := ""
	for _, next := range strings.ToUpper(ratePrefixes) {
		if bits%1000 == 0 {
			bits, prefix = bits/1000, string(next)
		}
	}
	return fmt.Sprint(bits, prefix, "bit")
}
