package fault

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gsiw/verbs"
)

// maxDuration keeps sums of times far from overflow.
const maxDuration = 365 * 24 * time.Hour

// key is one word of the rule syntax.
type key struct {
	name    string
	example string
	flag    bool // a bare key means true
	parse   func(r *Rule, value string) error
	format  func(r *Rule) string // empty when absent
}

// keys is in the order in which String writes them.
var keys = []key{
	flagKey("silent", true, func(r *Rule) *bool { return &r.Silent }),
	flagKey("recover", false, func(r *Rule) *bool { return &r.NoRecover }),
	durationKey("settle", func(r *Rule) *time.Duration { return &r.Settle }),
	durationKey("by", func(r *Rule) *time.Duration { return &r.By }),
	{
		name: "type", example: "port_err",
		parse:  func(r *Rule, v string) (err error) { r.Event, err = parseEvent(v); return },
		format: func(r *Rule) string { return when(r.Action == Event, strings.ToLower(r.Event.String())) },
	}, {
		name: "verb", example: "create_qp",
		parse:  func(r *Rule, v string) (err error) { r.Verb, err = ParseVerb(v); return },
		format: func(r *Rule) string { return when(r.Verb != 0 && r.Action == VerbError, r.Verb) },
	}, {
		name: "errno", example: "ENOMEM",
		parse:  func(r *Rule, v string) (err error) { r.Errno, err = parseErrno(v); return },
		format: func(r *Rule) string { return unix.ErrnoName(r.Errno) },
	}, {
		name: "status", example: "retry_exc_err",
		parse:  func(r *Rule, v string) (err error) { r.Status, err = parseStatus(v); return },
		format: func(r *Rule) string { return when(r.Status != 0, strings.ToLower(r.Status.String())) },
	},
	numberKey("vendor", math.MaxUint32, "%#x", func(r *Rule) *uint32 { return &r.Vendor }),
	{
		name: "to", example: "1Gbit",
		parse:  func(r *Rule, v string) (err error) { r.Rate, err = parseRate(v); return },
		format: func(r *Rule) string { return formatRate(r.Rate) },
	},
	namesKey("nodes", "node2+node3", func(r *Rule) *Names { return &r.Targets }),
	namesKey("node", "node1", func(r *Rule) *Names { return &r.Node }),
	namesKey("dev", "rxe0", func(r *Rule) *Names { return &r.Device }),
	numberKey("port", math.MaxUint8, "%d", func(r *Rule) *uint8 { return &r.Port }),
	numberKey("pid", math.MaxInt32, "%d", func(r *Rule) *int { return &r.PID }),
	namesKey("comm", "server", func(r *Rule) *Names { return &r.Command }),
	{
		name: "peer", example: "127.0.0.2",
		parse:  func(r *Rule, v string) (err error) { r.Peer, err = parsePeer(v); return },
		format: func(r *Rule) string { return formatPeer(r.Peer) },
	},
	numberKey("qp", math.MaxInt32, "%d", func(r *Rule) *int { return &r.QP }),
	numberKey("qpn", uint64(verbs.MulticastQPN), "%d", func(r *Rule) *verbs.QPN { return &r.QPN }),
	{
		name: "op", example: "write",
		parse:  func(r *Rule, v string) (err error) { r.Op, err = parseOp(v, r.Action.ops()); return },
		format: func(r *Rule) string { return r.Op.String() },
	}, {
		name: "len", example: "4K..1M",
		parse: func(r *Rule, v string) (err error) {
			r.Length.Set = true
			r.Length.Value, err = parseSizes(v)
			return err
		},
		format: func(r *Rule) string { return when(r.Length.Set, r.Length.Value) },
	}, {
		name: "on", example: "reg_mr",
		parse:  func(r *Rule, v string) (err error) { r.Verb, err = ParseVerb(v); return },
		format: func(r *Rule) string { return when(r.OnVerb(), r.Verb) },
	},
	offsetKey("psn", 1<<24-1, func(r *Rule) *Optional[int] { return &r.PSN }),
	numberKey("try", math.MaxInt32, "%d", func(r *Rule) *int { return &r.Try }),
	offsetKey("after", math.MaxInt64, func(r *Rule) *Optional[uint64] { return &r.After }),
	{
		name: "at", example: "2s",
		parse: func(r *Rule, v string) (err error) {
			r.At.Set = true
			r.At.Value, err = parseDuration(v)
			return err
		},
		format: func(r *Rule) string { return when(r.At.Set, formatDuration(r.At.Value)) },
	},
	durationKey("for", func(r *Rule) *time.Duration { return &r.For }),
	numberKey("count", math.MaxInt64, "%d", func(r *Rule) *uint64 { return &r.Count }),
	{
		name: "prob", example: "0.01",
		parse:  func(r *Rule, v string) (err error) { r.Prob, err = parseProbability(v); return },
		format: func(r *Rule) string { return when(r.Prob != 0, r.Prob) },
	},
}

func keyNamed(name string) key {
	return keys[slices.IndexFunc(keys, func(k key) bool { return k.name == name })]
}

func (k key) read(r *Rule, value string, hasValue bool) error {
	if k.flag && !hasValue {
		value = "true"
	}
	if value == "" {
		return fmt.Errorf("%s needs a value, as in %[1]s=%s", k.name, k.example)
	}
	if err := k.parse(r, value); err != nil {
		return fmt.Errorf("%s: %w", k.name, err)
	}
	return nil
}

// flagKey makes a key whose field is set when its value is setBy.
func flagKey(name string, setBy bool, field func(*Rule) *bool) key {
	return key{
		name: name, example: strconv.FormatBool(setBy), flag: true,
		parse: func(r *Rule, v string) error {
			b, err := parseBool(v)
			*field(r) = b == setBy
			return err
		},
		format: func(r *Rule) string { return when(*field(r), setBy) },
	}
}

func durationKey(name string, field func(*Rule) *time.Duration) key {
	return key{
		name: name, example: "50ms",
		parse: func(r *Rule, v string) (err error) {
			if *field(r), err = parseDuration(v); err == nil && *field(r) == 0 {
				return fmt.Errorf("%q is no time at all", v)
			}
			return err
		},
		format: func(r *Rule) string { return when(*field(r) != 0, formatDuration(*field(r))) },
	}
}

type integer interface {
	~int | ~uint8 | ~uint32 | ~uint64
}

// numberKey makes a key whose values start at 1.
func numberKey[T integer](name string, most uint64, layout string, field func(*Rule) *T) key {
	return key{
		name: name, example: "1",
		parse: func(r *Rule, v string) error {
			n, err := parseNumber(v, 1, most)
			*field(r) = T(n)
			return err
		},
		format: func(r *Rule) string { return when(*field(r) != 0, fmt.Sprintf(layout, *field(r))) },
	}
}

// offsetKey makes a key whose values start at 0.
func offsetKey[T integer](name string, most uint64, field func(*Rule) *Optional[T]) key {
	return key{
		name: name, example: "3",
		parse: func(r *Rule, v string) error {
			n, err := parseNumber(v, 0, most)
			*field(r) = Optional[T]{T(n), true}
			return err
		},
		format: func(r *Rule) string { return when(field(r).Set, field(r).Value) },
	}
}

func when[T any](present bool, value T) string {
	if !present {
		return ""
	}
	return fmt.Sprint(value)
}

// fold reduces the ways of typing a name to one, and drops the prefixes in turn.
func fold(word string, prefixes ...string) string {
	word = strings.ReplaceAll(strings.ToLower(strings.TrimSpace(word)), "-", "_")
	for _, p := range prefixes {
		word = strings.TrimPrefix(word, p)
	}
	return word
}

func choiceError(what, word string, choices []string) error {
	return fmt.Errorf("unknown %s %q; choose from %s", what, word, strings.Join(choices, ", "))
}

func parseBool(word string) (bool, error) {
	switch fold(word) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf("%q is neither true nor false", word)
}

// parseNumber reads decimal or 0x hexadecimal. A leading zero does not mean octal.
func parseNumber(word string, least, most uint64) (uint64, error) {
	base := 10
	digits, hex := strings.CutPrefix(strings.ToLower(word), "0x")
	if hex {
		base = 16
	}
	n, err := strconv.ParseUint(digits, base, 64)
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("%q is not a whole number from %d to %d", word, least, most)
	}
	return n, nil
}

func parseDuration(word string) (time.Duration, error) {
	d, err := time.ParseDuration(strings.ToLower(word))
	switch {
	case err != nil || d < 0:
		return 0, fmt.Errorf("%q is not a time with a unit, such as 500us, 20ms or 2s", word)
	case d > maxDuration:
		return 0, fmt.Errorf("%q is more than a year", word)
	}
	return d, nil
}

// shortDuration makes a time easy to type: 1h for 1h0m0s, and us for µs.
var shortDuration = strings.NewReplacer("h0m0s", "h", "m0s", "m", "µ", "u")

func formatDuration(d time.Duration) string { return shortDuration.Replace(d.String()) }

func parseProbability(word string) (float64, error) {
	digits, percent := strings.CutSuffix(word, "%")
	p, err := strconv.ParseFloat(strings.TrimSpace(digits), 64)
	if percent {
		p /= 100
	}
	if err != nil || math.IsNaN(p) || p <= 0 || p > 1 {
		return 0, fmt.Errorf("%q is not a probability above 0 and up to 1, such as 0.01 or 1%%", word)
	}
	return p, nil
}

// parseEnum finds a value from first to last by its name or its number.
func parseEnum[T interface {
	~uint8
	fmt.Stringer
}](what, word, name string, first, last T) (T, error) {
	var choices []string
	for v := first; v <= last; v++ {
		choice := strings.ToLower(v.String())
		if name == choice || name+"_err" == choice || name == strconv.Itoa(int(v)) {
			return v, nil
		}
		choices = append(choices, choice)
	}
	return 0, choiceError(what, word, choices)
}

func parseEvent(word string) (verbs.Event, error) {
	return parseEnum("event", word, fold(word, "ibv_", "event_"), verbs.EventCQErr, verbs.EventGIDChange)
}

func parseStatus(word string) (verbs.Status, error) {
	name := fold(word, "ibv_", "wc_")
	if name == "success" {
		return 0, errors.New("success is not an error")
	}
	return parseEnum("status", word, name, verbs.LocLenErr, verbs.GeneralErr)
}

func parseErrno(word string) (syscall.Errno, error) {
	name := strings.ToUpper(strings.TrimPrefix(word, "-"))
	switch name {
	case "EOPNOTSUPP":
		return unix.EOPNOTSUPP, nil
	case "EWOULDBLOCK":
		return unix.EWOULDBLOCK, nil
	}
	for e := syscall.Errno(1); e <= unix.EHWPOISON; e++ {
		if known := unix.ErrnoName(e); known != "" && (name == known || name == strconv.Itoa(int(e))) {
			return e, nil
		}
	}
	return 0, fmt.Errorf("unknown errno %q; choose ENOMEM, EINVAL, EIO, EPERM, EBUSY, ETIMEDOUT or another from errno(3)", word)
}
