package explain

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"gsiw/internal/trace"
)

const (
	byteOrderMark = "\ufeff"
	maxLine       = 256 << 10
	maxLayouts    = 1 << 10
)

// traceMagics allow for what an editor may put before the first line.
var traceMagics = []string{"{", byteOrderMark, " ", "\t", "\r\n", "\n{", "\n\n"}

var errLongLine = fmt.Errorf("it is longer than %d bytes", maxLine)

// traceReader turns the lines of a trace into events.
type traceReader struct {
	in      *bufio.Reader
	line    []byte
	number  int
	known   bool // a line has shown that the file is a trace
	start   time.Time
	layouts map[string]*trace.Layout
}

func newTraceReader(in *bufio.Reader) *traceReader {
	return &traceReader{in: in, layouts: map[string]*trace.Layout{}}
}

func tellTrace(in *bufio.Reader) Story {
	return func(yield func(Event, error) bool) {
		for t := newTraceReader(in); ; {
			e, err := t.next()
			if err == io.EOF || !yield(e.told(), err) || err != nil {
				return
			}
		}
	}
}

// next returns the next event, yet to be told. A bad line makes one that names it.
func (t *traceReader) next() (Event, error) {
	for {
		end := t.readLine()
		cut := end == io.EOF || errors.Is(end, io.ErrUnexpectedEOF)
		if end != nil && !cut {
			return Event{}, fmt.Errorf("line %d: %w", t.number, end)
		}
		e, err := t.decode()
		switch _, fatal := err.(versionError); {
		case fatal:
			return Event{}, err
		case !t.known && (err != nil || cut):
			return Event{}, fmt.Errorf("the file is not a trace, which has a JSON object on each line: line %d: %w", t.number, orEmpty(err))
		case err != nil && cut, end == io.ErrUnexpectedEOF:
			t.in.Reset(bytes.NewReader(nil))
			return t.incomplete("the file is cut short in line %d", t.number), nil
		case err != nil:
			return t.incomplete("line %d is left out: %v", t.number, err), nil
		case e.Kind != "":
			return e, nil
		case cut:
			return Event{}, io.EOF
		}
	}
}

func orEmpty(err error) error {
	if err == nil {
		return errors.New("it is empty")
	}
	return err
}

func (t *traceReader) incomplete(format string, args ...any) Event {
	return Event{Record: t.number, Trouble: Incomplete, Note: fmt.Sprintf(format, args...)}
}

// readLine keeps no more of a line than shows that it is too long.
func (t *traceReader) readLine() error {
	t.number++
	for t.line = t.line[:0]; ; {
		part, err := t.in.ReadSlice('\n')
		if len(t.line) <= maxLine {
			t.line = append(t.line, part...)
		}
		if err != bufio.ErrBufferFull {
			return err
		}
	}
}

type versionError int

func (v versionError) Error() string {
	return fmt.Sprintf("the trace is of version %d, and this gsiwd reads version %d", int(v), trace.Version)
}

// decode returns the event in the current line, which has no Kind if there is none.
func (t *traceReader) decode() (Event, error) {
	if len(t.line) > maxLine {
		return Event{}, errLongLine
	}
	text := bytes.TrimSpace(bytes.TrimPrefix(t.line, []byte(byteOrderMark)))
	if len(text) == 0 {
		return Event{}, nil
	}
	var line struct {
		trace.Header
		trace.Record
	}
	if err := json.Unmarshal(text, &line); err != nil {
		return Event{}, lineError(text, err)
	}
	switch r := &line.Record; {
	case line.Version != 0 && line.Version != trace.Version:
		return Event{}, versionError(line.Version)
	case line.Version != 0:
		t.start = line.Start
	case r.Kind == "":
		return Event{}, errors.New(`it has no "kind"`)
	case r.Kind == trace.KindLayout && r.Layout != nil:
		remember(t.layouts, maxLayouts, r.Layout.Name, r.Layout)
	case tellers[r.Kind] != nil:
		t.known = true
		return t.event(r), nil
	}
	t.known = true
	return Event{}, nil
}

// lineError says what is wrong with a line. Nothing is, if it is of a kind that
// a later gsiwd has added.
func lineError(text []byte, err error) error {
	var only struct{ Kind trace.Kind }
	if json.Unmarshal(text, &only) == nil && only.Kind != "" && only.Kind != trace.KindLayout && tellers[only.Kind] == nil {
		return nil
	}
	wrong, ok := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case !ok:
		return err
	case wrong.Field == "":
		return errors.New("it is not a JSON object")
	}
	return fmt.Errorf("%q cannot be this %s", lastKey(wrong.Field), wrong.Value)
}

// lastKey drops the names of Go's own that encoding/json puts before a key.
func lastKey(path string) string { return path[strings.LastIndexByte(path, '.')+1:] }

func (t *traceReader) event(r *trace.Record) Event {
	e := Event{Record: t.number, Time: t.start.Add(r.Time), Kind: r.Kind, Bytes: r.Bytes, record: r}
	for _, p := range r.Parts {
		if l := t.layouts[p.Layout]; l != nil && p.Offset >= 0 && p.Offset < len(r.Bytes) {
			e.parts = append(e.parts, part{l, p.Offset})
		}
	}
	return e
}

// told completes an event from its record, if it has one.
func (e Event) told() Event {
	if r := e.record; r != nil {
		e.From, e.Request, e.Cause = Party{Node: r.Node, Host: r.Device, QPN: r.QPN, PID: r.PID}, r.Request, r.Cause
		tellers[r.Kind](r, &e)
	}
	return e
}
