package spec

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"gsiw/internal/infiniband"
	"gsiw/internal/netdev"
	"gsiw/internal/nic/model"
	"gsiw/verbs"
)

func unknown(what, word string, choices []string) error {
	return fmt.Errorf("unknown %s %q; choose from %s", what, word, strings.Join(choices, ", "))
}

// fold makes the spellings of a word alike: Max-QP is max_qp.
func fold(word string) string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimSpace(word)), "-", "_")
}

// A name is a file in sysfs, and must fit IBV_SYSFS_NAME_MAX.
const maxName = 63

var validName = regexp.MustCompile(`^\w[\w.-]*$`)

func parseName(text string) (string, error) {
	if len(text) > maxName || !validName.MatchString(text) {
		return "", errors.New("a name has up to 63 letters, digits, dots, hyphens and underscores, and starts with neither a dot nor a hyphen")
	}
	return text, nil
}

func parseMTU(text string) (verbs.MTU, error) {
	var choices []string
	for mtu := verbs.MTU256; mtu <= verbs.MTU4096; mtu++ {
		if choices = append(choices, strconv.Itoa(mtu.Bytes())); slices.Contains(choices, text) {
			return mtu, nil
		}
	}
	return 0, unknown("path MTU", text, choices)
}

// parseVersions reports whether a list of RoCE versions has v1 as well as v2.
func parseVersions(text string) (v1 bool, err error) {
	switch strings.ReplaceAll(fold(text), " ", "") {
	case "v1+v2", "v2+v1":
		return true, nil
	case "v2":
		return false, nil
	}
	return false, unknown("set of RoCE versions", text, []string{"v2", "v1+v2"})
}

// parsePKeys reads the entries of a P_Key table that follow the default one.
func parsePKeys(text string) (keys []infiniband.PKey, err error) {
	for word := range strings.SplitSeq(text, "+") {
		n, err := parseNumber(fold(word), 1, math.MaxUint16)
		switch key := infiniband.PKey(n); {
		case err != nil || !key.Valid() || !strings.HasPrefix(fold(word), "0x"): // 8001 is not meant as a decimal
			return nil, fmt.Errorf("%q is not a P_Key: 0x8001 to 0xffff for a full member, or 0x0001 to 0x7fff for a limited one", word)
		case key != infiniband.DefaultPKey && !slices.Contains(keys, key):
			keys = append(keys, key)
		}
	}
	if len(keys) >= infiniband.PKeyTableLen {
		return nil, fmt.Errorf("the table has room for %d besides 0xffff", infiniband.PKeyTableLen-1)
	}
	return keys, nil
}

func parseAddr(text string) (netip.Addr, error) {
	addr, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(text, "["), "]"))
	if err != nil {
		return addr, errors.New("that is not an IP address, such as 127.0.0.2 or fd00::2, with no port or prefix length")
	}
	addr = addr.Unmap().WithZone("")
	if addr.IsUnspecified() || addr.IsMulticast() || addr == netip.AddrFrom4([4]byte{255, 255, 255, 255}) {
		return addr, errors.New("a device needs one address of its own, not a wildcard or a group")
	}
	return addr, nil
}

// parseListen reads an address, or the name of an interface, which stands for its first.
func parseListen(text string) (netip.Addr, error) {
	if text == "" || strings.ContainsAny(text, ":/[") || strings.Trim(text, "0123456789.") == "" {
		return parseAddr(text)
	}
	host, err := netdev.Read()
	if err != nil {
		return netip.Addr{}, err
	}
	named, exists := host.Named(text)
	if !exists {
		return netip.Addr{}, fmt.Errorf("that is not an IP address, nor an interface; choose from %s", strings.Join(host.Names(), ", "))
	}
	if addr, ok := named.IPv4(); ok {
		return addr, nil
	}
	for _, p := range named.Addrs {
		if !p.Addr().IsLinkLocalUnicast() {
			return p.Addr(), nil
		}
	}
	return netip.Addr{}, errors.New("that interface has no address")
}

var quantity = regexp.MustCompile(`^(\d+) ?(?:([kmgt])(?:i?b|i)?|b)?$`)

// parseNumber reads a count or a size: 4096, 0x1000, 4k or 4KiB. Every unit is a power of 1024.
func parseNumber(text string, least, most uint64) (n uint64, err error) {
	text = strings.ToLower(text)
	shift := 0
	if hex, ok := strings.CutPrefix(text, "0x"); ok {
		n, err = strconv.ParseUint(hex, 16, 64)
	} else if m := quantity.FindStringSubmatch(text); m != nil {
		n, err = strconv.ParseUint(m[1], 10, 64)
		if m[2] != "" {
			shift = 10 * (1 + strings.Index("kmgt", m[2]))
		}
	} else {
		err = strconv.ErrSyntax
	}
	if errors.Is(err, strconv.ErrSyntax) {
		return 0, errors.New("that is not a whole number, such as 16, 0x1000 or 64MiB")
	}
	if err != nil || n > math.MaxUint64>>shift || n<<shift < least || n<<shift > most {
		return 0, fmt.Errorf("it must be from %d to %d", least, most)
	}
	return n << shift, nil
}

// copyOnFork is the kernel's, and so no model has it.
const copyOnFork model.Feature = 1 << 31

var features = map[string]model.Feature{
	"copy_on_fork": copyOnFork,
	"atomics":      model.FeatureAtomics,
	"dc":           model.FeatureDC,
	"devx":         model.FeatureDEVX,
	"multicast":    model.FeatureMulticast,
	"mw":           model.FeatureWindows | model.FeatureWindows2,
	"mw1":          model.FeatureWindows,
	"mw2":          model.FeatureWindows2,
	"odp":          model.FeatureODP,
	"rereg":        model.FeatureRereg,
	"resize_cq":    model.FeatureResizeCQ,
	"resize_srq":   model.FeatureResizeSRQ,
	"sqd":          model.FeatureSQD,
	"srq":          model.FeatureSRQ,
	"uc":           model.FeatureUC,
	"ud":           model.FeatureUD,
	"xrc":          model.FeatureXRC,
}

func parseFeatures(text string) (set model.Feature, err error) {
	for word := range strings.SplitSeq(text, "+") {
		f, ok := features[fold(word)]
		if !ok {
			return 0, unknown("feature", word, slices.Sorted(maps.Keys(features)))
		}
		set |= f
	}
	return set, nil
}

// limitFields returns the fields of l by their names in ibv_device_attr.
func limitFields(l *model.Limits) map[string]reflect.Value {
	fields := map[string]reflect.Value{}
	for field, value := range reflect.ValueOf(l).Elem().Fields() {
		fields[field.Tag.Get("attr")] = value
	}
	return fields
}
