package config

import (
	"encoding/binary"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"unicode/utf16"

	"gsiw/internal/fault"
)

const sample = `# Café
version: 1
seed: 7
devices:
  - rxe,name=a
  - without: [srq, atomics]
    profile: siw
faults:
  - "reset,after=100"
  - action: drop
    prob: 1%
`

func parse(text string) (*File, error) {
	return parser{"f.yaml", func(spec string) error {
		if strings.Contains(spec, "colour") {
			return fmt.Errorf("device %q: %w", spec, fmt.Errorf("unknown key %q", "colour"))
		}
		return nil
	}}.parse([]byte(text))
}

func encode[T any](order binary.ByteOrder, units []T) string {
	data, _ := binary.Append(nil, order, units)
	return string(data)
}

func TestEveryWayOfSavingReadsTheSame(t *testing.T) {
	want := &File{
		Devices: []Entry{{"rxe,name=a", "f.yaml:5"}, {"siw,without=srq+atomics", "f.yaml:6"}},
		Faults:  []Entry{{"reset,after=100", "f.yaml:9"}, {"drop,prob=1%", "f.yaml:10"}},
		Seed:    fault.Optional[uint64]{Value: 7, Set: true},
	}
	for name, text := range map[string]string{
		"clean":           sample,
		"CRLF and BOM":    "\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n"),
		"CR":              strings.ReplaceAll(sample, "\n", "\r"),
		"UTF-16LE":        encode(binary.LittleEndian, utf16.Encode([]rune("\ufeff"+sample))),
		"UTF-16BE no BOM": encode(binary.BigEndian, utf16.Encode([]rune(sample))),
		"UTF-32LE":        encode(binary.LittleEndian, []rune("\ufeff"+sample)),
		"Latin-1":         strings.Replace(sample, "é", "\xe9", 1),
		"from a web page": strings.NewReplacer(" ", "\u00a0", `"r`, "“r", `0"`, "0”").Replace(sample),
		"trailing tabs":   strings.ReplaceAll(sample, "\n", "\t\n") + "\t\n---\n\x1a",
	} {
		if got, err := parse(text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestErrorsNameFileLineAndKey(t *testing.T) {
	for text, want := range map[string]string{
		"seed: 1\nfault: []":  `f.yaml:2: unknown key "fault"; choose from`,
		"seed: 1\nseed: 2":    "f.yaml:2: seed: already given on line 1",
		"\nseed: -1":          `f.yaml:2: seed: "-1" is not`,
		"version: 2":          "f.yaml:1: version: this gsiwd reads version 1",
		"- reset":             "f.yaml:1: expected keys",
		"faults:\n\t- reset":  "f.yaml:2: YAML is indented with spaces",
		"```yaml\nseed: 1":    "f.yaml:1: not valid YAML",
		"\nseed: *none\n\n":   "f.yaml:2: not valid YAML",
		"seed: 1\nfaults: a:": "f.yaml:2: not valid YAML",

		"seed: 1\n---\nseed: 2":                                "f.yaml:2: a second document",
		"faults:\n- reset\n- rest":                             `f.yaml:3: faults: fault "rest": unknown action`,
		"faults: [reset,after=1]":                              "put quotes around",
		"faults:\n- after: 1":                                  `f.yaml:2: faults: this entry lacks the key "action"`,
		"faults:\n- action: delay\n  qp: 1\n  by: 5\n  psn: 1": `f.yaml:4: faults: fault "delay,qp=1,by=5,psn=1": by: "5"`,
		"faults:\n- action: drop\n  dev: a,qp=1":               "f.yaml:3: dev: expected one value",
		"devices:\n- profile: rxe\n  colour: red\n  mtu: 1":    `f.yaml:3: devices: device "rxe,colour=red,mtu=1": unknown key "colour"`,
	} {
		if _, err := parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v; want %q", text, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample)
	f.Add("faults: &a [*a, {action: *a}]")
	f.Fuzz(func(t *testing.T, text string) {
		file, err := parse(text)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "f.yaml:") {
				t.Fatalf("the error does not name the file: %v", err)
			}
			return
		}
		for _, e := range file.Faults {
			if _, err := fault.Parse(e.Text); err != nil {
				t.Fatalf("accepted %v", err)
			}
		}
	})
}
