// Package spec parses device specs, which have the form PROFILE[,key=value]...
package spec

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"

	"gsiw/internal/infiniband"
	"gsiw/internal/nic/model"
	"gsiw/internal/profile"
	"gsiw/internal/profile/profiles"
	"gsiw/verbs"
)

const (
	// MaxDevices is how many uverbs nodes Linux has fixed numbers for.
	MaxDevices = 32
	maxPorts   = 8
)

// Device is a parsed spec.
type Device struct {
	Card *profile.Card
	// Model is the card's, less what the spec takes away.
	Model model.Model

	// Name is empty from Parse if the spec gives none.
	Name    string
	MTU     verbs.MTU
	Ports   int
	Memlock uint64            // 0 if it is not given
	RoCEv1  bool              // the GID table has entries of RoCE v1 too
	PKeys   []infiniband.PKey // after the default one

	// NoCopyOnFork makes the kernel one from before Linux 5.12.
	NoCopyOnFork bool

	// These apply to the first port, and are zero if not given.
	Addr, Listen netip.Addr
	Netdev       string
}

// Profiles returns the names of the profiles.
func Profiles() (names []string) {
	for _, p := range profiles.All {
		names = append(names, p.Name)
	}
	return names
}

// ParseAll parses the specs of one daemon, and names each device. No specs
// stand for one device of the default profile.
func ParseAll(texts []string) ([]Device, error) {
	if len(texts) == 0 {
		texts = Profiles()[:1]
	}
	if len(texts) > MaxDevices {
		return nil, fmt.Errorf("there are %d devices, and a daemon has at most %d", len(texts), MaxDevices)
	}
	devices, taken := make([]Device, len(texts)), map[string]bool{}
	for i, text := range texts {
		d, err := Parse(text)
		if err != nil {
			return nil, err
		}
		if d.Name != "" && taken[d.Name] {
			return nil, fmt.Errorf("two devices are named %q", d.Name)
		}
		devices[i], taken[d.Name] = d, true
	}
	for i := range devices {
		d := &devices[i]
		for n := 0; d.Name == ""; n++ {
			if name := fmt.Sprintf(d.Card.DeviceName, n); !taken[name] {
				d.Name, taken[name] = name, true
			}
		}
	}
	return devices, nil
}

// Parse parses one spec.
func Parse(text string) (Device, error) {
	d, err := parse(text)
	if err != nil {
		return Device{}, fmt.Errorf("device %q: %w", text, err)
	}
	return d, nil
}

func parse(text string) (Device, error) {
	name, rest, _ := strings.Cut(text, ",")
	p, err := profiles.Find(fold(name))
	if err != nil {
		return Device{}, err
	}
	settings, err := split(rest, keysOf(p))
	if err != nil {
		return Device{}, err
	}
	card, err := configure(p, settings)
	if err != nil {
		return Device{}, err
	}
	d := Device{Card: card, Model: card.Model, MTU: verbs.MTU4096, Ports: 1, RoCEv1: card.RoCEv1}
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		if err := d.set(key, settings[key]); err != nil {
			return Device{}, fmt.Errorf("%s=%s: %w", key, settings[key], err)
		}
	}
	if d.Listen.IsValid() && d.Model.Transport == verbs.InfiniBand {
		return Device{}, errors.New("listen does not go with transport=ib: each daemon manages a subnet of its own, " +
			"and would hand out the same LIDs; put the devices in one daemon, or use transport=roce")
	}
	if d.Addr.IsValid() && (d.Listen.IsValid() || d.Netdev != "") {
		return Device{}, errors.New("addr is the fixed address of a private device, so it goes with neither listen nor netdev")
	}
	return d, nil
}

func keysOf(p *profile.Profile) []string {
	keys := append(slices.Collect(maps.Keys(setters)), "transport")
	for _, k := range p.Keys {
		keys = append(keys, k.Name)
	}
	slices.Sort(keys)
	return append(keys, slices.Sorted(maps.Keys(limitFields(new(model.Limits))))...)
}

// split returns the values in a list of key=value.
func split(list string, keys []string) (map[string]string, error) {
	settings := map[string]string{}
	for item := range strings.SplitSeq(list, ",") {
		word, value, _ := strings.Cut(item, "=")
		key, value := fold(word), strings.TrimSpace(value)
		switch {
		case fold(item) == "":
			continue
		case features[key] != 0 && !slices.Contains(keys, key):
			return nil, fmt.Errorf("%q is a feature, not a key; withhold features with +, as in without=srq+atomics", word)
		case !slices.Contains(keys, key):
			return nil, unknown("key", word, keys)
		case value == "":
			return nil, fmt.Errorf("%s needs a value, as in %[1]s=VALUE", key)
		case settings[key] != "":
			return nil, fmt.Errorf("%s is given twice", key)
		}
		settings[key] = value
	}
	return settings, nil
}

// configure takes the settings that choose a card: the transport, and the profile's own.
func configure(p *profile.Profile, settings map[string]string) (*profile.Card, error) {
	var transports []string
	for _, t := range p.Transports {
		transports = append(transports, t.String())
	}
	chosen := 0
	if word, given := settings["transport"]; given {
		if fold(word) == "infiniband" {
			word = verbs.InfiniBand.String()
		}
		if chosen = slices.Index(transports, fold(word)); chosen < 0 {
			return nil, fmt.Errorf("%s has no transport %q; choose from %s", p.Name, word, strings.Join(transports, ", "))
		}
		delete(settings, "transport")
	}
	own := map[string]string{}
	for _, k := range p.Keys {
		if value, given := settings[k.Name]; given {
			own[k.Name] = strings.ToLower(value)
			delete(settings, k.Name)
		}
	}
	return p.Configure(p.Transports[chosen], own)
}

func (d *Device) set(key, value string) error {
	if set, ok := setters[key]; ok {
		return set(d, value)
	}
	// A limit can be raised only as far as the provider's rings allow.
	limit, ceiling := limitFields(&d.Model.Limits)[key], limitFields(&d.Card.Ceiling)[key]
	n, err := parseNumber(value, 0, max(limit.Uint(), ceiling.Uint()))
	limit.SetUint(n)
	return err
}

var setters = map[string]func(d *Device, value string) error{
	"name":   func(d *Device, value string) (err error) { d.Name, err = parseName(value); return },
	"mtu":    func(d *Device, value string) (err error) { d.MTU, err = parseMTU(value); return },
	"addr":   func(d *Device, value string) (err error) { d.Addr, err = parseAddr(value); return },
	"listen": func(d *Device, value string) (err error) { d.Listen, err = parseListen(value); return },
	"netdev": func(d *Device, value string) error { d.Netdev = value; return nil },
	"gids": func(d *Device, value string) (err error) {
		if d.Model.Transport != verbs.RoCE || d.Model.Unspecified {
			return errors.New("only RoCE has versions; this device has one GID")
		}
		d.RoCEv1, err = parseVersions(value)
		return err
	},
	"pkeys": func(d *Device, value string) (err error) {
		if d.Model.Transport != verbs.InfiniBand {
			return errors.New("only InfiniBand has partitions; add transport=ib, on a profile that has it")
		}
		d.PKeys, err = parsePKeys(value)
		return err
	},
	"ports": func(d *Device, value string) error {
		n, err := parseNumber(value, 1, maxPorts)
		d.Ports = int(n)
		return err
	},
	"memlock": func(d *Device, value string) (err error) {
		if d.Memlock = math.MaxUint64; fold(value) != "unlimited" {
			d.Memlock, err = parseNumber(value, 1, math.MaxUint64)
		}
		return err
	},
	"without": func(d *Device, value string) error {
		withheld, err := parseFeatures(value)
		d.Model, d.NoCopyOnFork = d.Model.Without(withheld), withheld&copyOnFork != 0
		return err
	},
}
