// Package config reads the YAML file of --config:
//
//	version: 1
//	seed: 7
//	trace: run.jsonl
//	devices:
//	  - rxe,name=a
//	  - {profile: siw, without: [srq]}
//	nodes:
//	  - client
//	  - {name: server, devices: [hns]}
//	faults:
//	  - reset,after=100
//	  - {action: drop, prob: 1%}
//
// An entry is the text of a command line, or the same keys as a mapping.
package config

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"gsiw/internal/check"
	"gsiw/internal/fault"
)

const (
	version = "1"
	maxSize = 1 << 20
)

// File is what a config file says.
type File struct {
	Devices []Entry
	Nodes   []Node
	Faults  []Entry
	Seed    fault.Optional[uint64]
	Trace   string // a path
	Check   bool
	Allow   []Entry
}

// Entry is a device or a fault rule.
type Entry struct {
	Text  string // as on the command line
	Where string // FILE:LINE, for what turns out to be wrong only later
}

// Load reads a file, and checks each rule and each device's SPEC.
func Load(path string, checkDevice func(spec string) error) (*File, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	data, err := io.ReadAll(io.LimitReader(f, maxSize+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxSize {
		return nil, fmt.Errorf("%s: a config file has at most %d bytes", path, maxSize)
	}
	return parser{path, checkDevice}.parse(data)
}

// ParseSeed reads a seed, in decimal or 0x hexadecimal.
func ParseSeed(text string) (uint64, error) {
	base := 10
	digits, hex := strings.CutPrefix(strings.TrimSpace(text), "0x")
	if hex {
		base = 16
	}
	seed, err := strconv.ParseUint(digits, base, 64)
	if err != nil {
		return 0, fmt.Errorf("%q is not a whole number from 0 to 2^64-1", text)
	}
	return seed, nil
}

type parser struct {
	path        string
	checkDevice func(string) error
}

// field is one key of a mapping.
type field struct {
	name       string
	key, value *yaml.Node
}

func (p parser) errorAt(n *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("%s:%d: %w", p.path, n.Line, fmt.Errorf(format, args...))
}

func (p parser) parse(data []byte) (*File, error) {
	root, err := p.document(cleanText(data))
	file := new(File)
	if err != nil || root == nil {
		return file, err
	}
	if root.Kind != yaml.MappingNode {
		return nil, p.errorAt(root, `expected keys such as "devices:" and "faults:"`)
	}
	fields, err := p.fields(root)
	if err != nil {
		return nil, err
	}
	for _, f := range fields {
		if err := p.topLevel(file, f); err != nil {
			return nil, err
		}
	}
	return file, nil
}

// document returns the root of the file's one document, or nil if it is empty.
func (p parser) document(text string) (root *yaml.Node, err error) {
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var doc yaml.Node
		switch err := decoder.Decode(&doc); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, p.syntaxError(text, err)
		case len(doc.Content) == 0 || isNull(doc.Content[0]):
		case root != nil:
			return nil, p.errorAt(&doc, "a second document starts here; put everything in one")
		default:
			root = doc.Content[0]
		}
	}
}

var (
	yamlError = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)
	tabIndent = regexp.MustCompile(`(?m)^ *\t\s*[^#\s]`)
)

func (p parser) syntaxError(text string, err error) error {
	if at := tabIndent.FindStringIndex(text); at != nil {
		return fmt.Errorf("%s:%d: YAML is indented with spaces, not tabs", p.path, 1+strings.Count(text[:at[0]], "\n"))
	}
	parts := yamlError.FindStringSubmatch(err.Error())
	line, reason := parts[1], parts[2]
	if line == "" {
		line = strconv.Itoa(lineOf(text, err))
	}
	return fmt.Errorf("%s:%s: not valid YAML: %s", p.path, line, reason)
}

// lineOf places an error that names no line, by finding how much of the text it takes to raise it.
func lineOf(text string, failure error) int {
	lines := strings.SplitAfter(text, "\n")
	return 1 + sort.Search(len(lines)-1, func(i int) bool {
		err := yaml.Unmarshal([]byte(strings.Join(lines[:i+1], "")), new(yaml.Node))
		return err != nil && err.Error() == failure.Error()
	})
}

func (p parser) fields(mapping *yaml.Node) ([]field, error) {
	var fields []field
	seen := map[string]int{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		f := field{strings.ToLower(strings.TrimSpace(pair[0].Value)), pair[0], resolve(pair[1])}
		if line, ok := seen[f.name]; ok {
			return nil, p.errorAt(f.key, "%s: already given on line %d", f.name, line)
		}
		seen[f.name] = f.key.Line
		fields = append(fields, f)
	}
	return fields, nil
}

func (p parser) topLevel(file *File, f field) (err error) {
	switch f.name {
	case "version":
		if strings.TrimSuffix(f.value.Value, ".0") != version {
			return p.errorAt(f.key, "version: this gsiwd reads version %s, not %q", version, f.value.Value)
		}
	case "seed":
		file.Seed.Set = true
		if file.Seed.Value, err = ParseSeed(f.value.Value); err != nil {
			return p.errorAt(f.key, "seed: %w", err)
		}
	case "trace":
		if f.value.Kind != yaml.ScalarNode || isNull(f.value) || f.value.Value == "" {
			return p.errorAt(f.key, "trace: expected the name of a file")
		}
		file.Trace = f.value.Value
	case "check":
		if f.value.Kind != yaml.ScalarNode || isNull(f.value) || f.value.Decode(&file.Check) != nil {
			return p.errorAt(f.key, "check: expected true or false")
		}
	case "allow":
		file.Allow, err = p.list(f, "code", func(text string) error { _, err := check.ParseAllowance(text); return err })
	case "devices":
		file.Devices, err = p.list(f, "profile", p.checkDevice)
	case "nodes":
		file.Nodes, err = p.nodes(f)
	case "faults":
		file.Faults, err = p.list(f, "action", func(text string) error { _, err := fault.Parse(text); return err })
	default:
		return p.errorAt(f.key, "unknown key %q; choose from version, seed, trace, devices, nodes, faults, check, allow", f.key.Value)
	}
	return err
}

// list reads entries whose first word, in a mapping, is under the key head.
func (p parser) list(f field, head string, check func(string) error) ([]Entry, error) {
	items := f.value.Content
	switch {
	case isNull(f.value):
		return nil, nil
	case f.value.Kind != yaml.SequenceNode:
		items = []*yaml.Node{f.value}
	}
	var entries []Entry
	for _, item := range items {
		text, err := p.entry(f.name, resolve(item), head, check)
		if err != nil {
			if f.value.Style == yaml.FlowStyle && item.Style == 0 && strings.Contains(item.Value, "=") {
				err = fmt.Errorf("%w (between [ and ], put quotes around an entry that has commas)", err)
			}
			return nil, err
		}
		entries = append(entries, Entry{text, fmt.Sprintf("%s:%d", p.path, item.Line)})
	}
	return entries, nil
}

func (p parser) entry(list string, n *yaml.Node, head string, check func(string) error) (string, error) {
	if n.Kind != yaml.MappingNode {
		if err := check(n.Value); err != nil {
			return "", p.errorAt(n, "%s: %w", list, err)
		}
		return n.Value, nil
	}
	fields, err := p.fields(n)
	if err != nil {
		return "", err
	}
	i := slices.IndexFunc(fields, func(f field) bool { return f.name == head })
	if i < 0 {
		return "", p.errorAt(n, "%s: this entry lacks the key %q", list, head)
	}
	fields = slices.Concat(fields[i:i+1], fields[:i], fields[i+1:])
	words := make([]string, len(fields))
	for i, f := range fields {
		if words[i], err = p.word(f); err != nil {
			return "", err
		}
	}
	words[0] = fields[0].value.Value
	if err := check(strings.Join(words, ",")); err != nil {
		return "", p.errorAt(fields[culprit(words, check, err)].key, "%s: %w", list, err)
	}
	return strings.Join(words, ","), nil
}

// word turns a field into key=value. The items of a list are joined by "+".
func (p parser) word(f field) (string, error) {
	values := []*yaml.Node{f.value}
	if f.value.Kind == yaml.SequenceNode {
		values = f.value.Content
	}
	var texts []string
	for _, v := range values {
		if v = resolve(v); v.Kind != yaml.ScalarNode || strings.Contains(f.name+v.Value, ",") {
			return "", p.errorAt(f.key, "%s: expected one value without commas, or a list of them", f.name)
		}
		texts = append(texts, v.Value)
	}
	return f.name + "=" + strings.Join(texts, "+"), nil
}

// culprit returns the index of the word with which checking first fails as it did for all.
func culprit(words []string, check func(string) error, failure error) int {
	for i := range words {
		if err := check(strings.Join(words[:i+1], ",")); err != nil && rootCause(err) == rootCause(failure) {
			return i
		}
	}
	return 0
}

func rootCause(err error) string {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err.Error()
}

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Tag == "!!null" }
