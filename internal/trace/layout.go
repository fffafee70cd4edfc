package trace

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
)

// Layout names the fields of one structure, so that a reader needs no vendor's code.
type Layout struct {
	Name string `json:"name"` // unique among layouts, so it starts with the vendor's
	// Bits count from the lowest of the first byte, or with BigEndian from the highest.
	BigEndian bool    `json:"big_endian,omitempty"`
	Fields    []Field `json:"fields"`
}

// Field is a run of bits. One of more than 64 is a string of bytes, and one of
// none is the bytes up to the next Part.
type Field struct {
	Name  string `json:"name"`
	Bit   int    `json:"bit"`
	Width int    `json:"width"`
}

// Part says that a structure starts at an offset of Record.Bytes. Parts may overlap.
type Part struct {
	Layout string `json:"layout"`
	Offset int    `json:"at"`
}

// InlineData is the layout of a payload inside a WQE.
var InlineData = NewLayout("inline data", Field{Name: "data"})

// NewLayout returns a little-endian layout, with the fields in the order of their bits.
func NewLayout(name string, fields ...Field) *Layout {
	fields = slices.Clone(fields)
	slices.SortStableFunc(fields, func(a, b Field) int { return a.Bit - b.Bit })
	return &Layout{Name: name, Fields: fields}
}

// LayoutOf returns the layout of an ABI structure. NumSGE becomes num_sge. It
// leaves out blank fields, and those tagged `trace:"-"`.
func LayoutOf[T any](name string) *Layout {
	return NewLayout(name, fieldsOf(reflect.TypeFor[T](), "", 0)...)
}

var wordStart = regexp.MustCompile(`([a-z0-9])([A-Z])`)

func fieldsOf(t reflect.Type, prefix string, offset uintptr) (fields []Field) {
	for i := range t.NumField() {
		f := t.Field(i)
		name := prefix + strings.ToLower(wordStart.ReplaceAllString(f.Name, "${1}_$2"))
		switch at := offset + f.Offset; {
		case f.Name == "_" || f.Tag.Get("trace") == "-":
		case f.Anonymous:
			fields = append(fields, fieldsOf(f.Type, prefix, at)...)
		case f.Type.Kind() == reflect.Struct:
			fields = append(fields, fieldsOf(f.Type, name+".", at)...)
		default:
			fields = append(fields, Field{name, 8 * int(at), 8 * int(f.Type.Size())})
		}
	}
	return fields
}

// Show returns the value of f in b, which starts with the structure and ends
// with the next. It reports false if b does not hold the field.
func (l *Layout) Show(f Field, b []byte) (string, bool) {
	switch size := 8 * len(b); {
	case f.Bit < 0 || f.Bit >= size || f.Width < 0 || f.Width > size-f.Bit:
		return "", false
	case f.Width == 0:
		return fmt.Sprintf("% x", b[f.Bit/8:]), true
	case f.Width > 64:
		return fmt.Sprintf("% x", b[f.Bit/8:][:f.Width/8]), true
	}
	var v uint64
	for i := range f.Width {
		if n := f.Bit + i; l.BigEndian {
			v = v<<1 | uint64(b[n/8]>>(7-n%8)&1)
		} else {
			v |= uint64(b[n/8]>>(n%8)&1) << i
		}
	}
	if v < 10 {
		return fmt.Sprint(v), true
	}
	return Hex(v).String(), true
}

// Dumper is a send, receive or completion queue that can show its entries in the
// vendor's own format. It is asked only while there is a trace.
type Dumper interface {
	// Dump describes the entry that Fetch has just taken or Push has just added.
	// It is called for a request that makes no sense too.
	Dump(*Entry)
}

// Entry is the bytes of a WQE or CQE, and the structures in them.
type Entry struct {
	Bytes   []byte
	Parts   []Part
	Layouts []*Layout // of each part
}

// Add appends a copy of one structure.
func (e *Entry) Add(l *Layout, b []byte) {
	if len(b) > 0 {
		e.Overlay(l, len(e.Bytes))
		e.Bytes = append(e.Bytes, b...)
	}
}

// AddArray appends n structures of size bytes each, or as many as b holds.
func (e *Entry) AddArray(l *Layout, b []byte, size, n int) {
	for i := range min(n, len(b)/size) {
		e.Add(l, b[i*size:][:size])
	}
}

// Overlay describes bytes that are there already, such as the member of a union.
func (e *Entry) Overlay(l *Layout, offset int) {
	e.Parts, e.Layouts = append(e.Parts, Part{l.Name, offset}), append(e.Layouts, l)
}
