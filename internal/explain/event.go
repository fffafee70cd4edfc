// Package explain tells what happened in a trace or a capture.
//
// A reader turns a file into a Story, one Event at a time and in bounded
// memory. Filters and renderers work on stories, whatever their source.
package explain

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"time"

	"gsiw/internal/trace"
	"gsiw/verbs"
)

// Story is a sequence of events, which an error may end.
type Story = iter.Seq2[Event, error]

// Event is one step of a story.
type Event struct {
	Record   int // its place in the file, from 1: a line, or Wireshark's frame number
	Time     time.Time
	Kind     trace.Kind // empty for what concerns TCP or the file
	From, To Party      // off the wire there is only From
	Text     string     // what happened
	Trouble  Trouble
	Note     string // what the trouble is, or what it means
	Bytes    []byte // the UDP payload, MPA frame, FPDU, WQE or CQE; valid until the next event
	hasCRC   bool   // at the end of Bytes

	// Only a trace knows these.
	Request, Cause trace.ID
	State          string   // that a QP has moved to
	Details        []string // of a finding: its places in the program, and the advice
	parts          []part   // of a WQE or CQE
	record         *trace.Record
}

// way is the direction of an event in a sequence diagram.
type way uint8

const (
	across way = iota // the wire
	down              // from a program to its device
	up                // from a device to its program
	inside            // a device
)

func (e *Event) way() way {
	switch e.Kind {
	case trace.KindVerb, trace.KindFirmware, trace.KindDoorbell, trace.KindWQE:
		return down
	case trace.KindCQE, trace.KindEvent, trace.KindCMEvent:
		return up
	}
	if e.To == (Party{}) {
		return inside
	}
	return across
}

func (e *Event) onWire() bool { return e.way() == across }

// Party is one end of an event. The zero values stand for "unknown".
type Party struct {
	Node string
	Host string // an address, or the name of a device
	QPN  verbs.QPN
	Port uint16 // of TCP
	PID  int
}

// Trouble is the way in which an event departs from a smooth run.
type Trouble string

// The kinds of trouble.
const (
	Retransmission Trouble = "retransmission"
	Gap            Trouble = "gap"
	NAK            Trouble = "NAK"
	NotReady       Trouble = "RNR NAK"
	BadCRC         Trouble = "bad CRC"
	Malformed      Trouble = "malformed"
	Rejection      Trouble = "rejection"
	Termination    Trouble = "terminate"
	Reset          Trouble = "reset"
	Refusal        Trouble = "refused"
	Failure        Trouble = "error"
	Fault          Trouble = "fault"
	Loss           Trouble = "lost"
	Timeout        Trouble = "time-out"
	Bug            Trouble = "bug" // an error that --check has found
	Warning        Trouble = "warning"
	Incomplete     Trouble = "incomplete" // the fault of the file, not of the traffic
)

// mark gives e its trouble, unless it has a worse one: the first to be found.
func (e *Event) mark(trouble Trouble, format string, args ...any) {
	if e.Trouble == "" {
		e.Trouble, e.Note = trouble, fmt.Sprintf(format, args...)
	}
}

// formats lists the readers, with the bytes that their files may start with.
var formats = []struct {
	magics []string
	read   func(*bufio.Reader) Story
}{
	{pcapMagics, func(r *bufio.Reader) Story { return tellCapture(r, openPcap) }},
	{[]string{pcapngMagic}, func(r *bufio.Reader) Story { return tellCapture(r, openPcapng) }},
	{traceMagics, tellTrace},
}

const (
	gzipMagic  = "\x1f\x8b"
	readBuffer = 64 << 10
)

// Read returns the story in a file, which may be compressed with gzip. The
// story can be told once.
func Read(file io.Reader) (Story, error) {
	r, err := open(file)
	if err != nil {
		return nil, err
	}
	for _, f := range formats {
		if startsWith(r, f.magics...) {
			return f.read(r), nil
		}
	}
	return nil, errors.New("the file is not a trace, pcap or pcapng")
}

// open returns the content of a file, unless that cannot be of any format.
func open(file io.Reader) (*bufio.Reader, error) {
	r := bufio.NewReaderSize(file, readBuffer)
	if startsWith(r, gzipMagic) {
		inflated, err := gzip.NewReader(r)
		if err != nil {
			return nil, fmt.Errorf("reading the gzip header: %w", err)
		}
		r = bufio.NewReaderSize(inflated, readBuffer)
	}
	switch _, err := r.Peek(1); {
	case err == io.EOF:
		return nil, errors.New("the file is empty")
	case err != nil:
		return nil, err
	}
	if startsWith(r, "\xff\xfe", "\xfe\xff") {
		return nil, errors.New("the file is UTF-16 text, and a trace is UTF-8")
	}
	return r, nil
}

func startsWith(r *bufio.Reader, magics ...string) bool {
	return slices.ContainsFunc(magics, func(magic string) bool {
		b, _ := r.Peek(len(magic)) // the next read meets a failure again
		return bytes.Equal(b, []byte(magic))
	})
}

// Filter selects events. The zero value selects all.
type Filter struct {
	Node    string    // at either end
	QPN     verbs.QPN // at either end
	Port    uint16    // at either end
	Request trace.ID  // with the receive that it consumed
	Trouble bool
}

// Selects reports whether e meets all the conditions of f. What concerns the
// file as a whole always does.
func (f Filter) Selects(e *Event) bool {
	return e.From == Party{} && e.Trouble != "" ||
		(f.Node == "" || f.Node == e.From.Node || f.Node == e.To.Node) &&
			(f.QPN == 0 || f.QPN == e.From.QPN || f.QPN == e.To.QPN) &&
			(f.Port == 0 || f.Port == e.From.Port || f.Port == e.To.Port) &&
			(f.Request == 0 || f.Request == e.Request || f.Request == e.Cause) &&
			(!f.Trouble || e.Trouble != "")
}
