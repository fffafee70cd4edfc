package explain

import (
	"cmp"
	"container/heap"
	"errors"
	"fmt"
	"io"
	"path"

	"gsiw/internal/trace"
)

const (
	// lookahead is how many events apart the two records of a packet may be, and
	// still be known as one. Clocks that differ put the arrival first.
	lookahead = 1 << 13
	// maxMerged bounds each table of a merge.
	maxMerged = 1 << 16
)

// Source is one of the traces to merge.
type Source struct {
	Name string // of the file, for messages
	Node string // what the story calls its machine
	File io.Reader
}

// Merge returns the story of several machines' traces, in the order of their
// clocks. A packet from one to another is told once, and a request has one
// number on both.
func Merge(sources []Source) (Story, error) {
	m := &merger{
		owners: map[string]owner{}, sent: map[crossing]*line{}, arrived: map[crossing]*line{}, same: map[trace.ID]trace.ID{},
	}
	for i, s := range sources {
		r, err := open(s.File)
		if err == nil && !startsWith(r, traceMagics...) {
			err = errors.New("only traces can be merged, and this is not one; mergecap joins captures")
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", s.Name, err)
		}
		m.inputs = append(m.inputs, &input{Source: s, index: i, reader: newTraceReader(r)})
	}
	return func(yield func(Event, error) bool) {
		if err := m.run(func(e Event) bool { return yield(e, nil) }); err != nil {
			yield(Event{}, err)
		}
	}, nil
}

// input is a trace that is being merged.
type input struct {
	Source
	index  int
	reader *traceReader
	head   *line    // the next to be merged
	newest trace.ID // of the requests so far
}

// line is an event that is yet to be told.
type line struct {
	Event
	from  *input
	opens bool // it is the first record of its request
}

// crossing is what the records of one packet have in common on both machines.
type crossing struct{ op, src, dst, bytes string }

func crossingOf(r *trace.Record) crossing { return crossing{r.Op, r.Src, r.Dst, string(r.Bytes)} }

// owner is the device that has an address.
type owner struct {
	from         *input
	node, device string
}

type merger struct {
	inputs        []*input
	owners        map[string]owner
	sent, arrived map[crossing]*line
	same          map[trace.ID]trace.ID // the sender's number for a request that has arrived
}

func (m *merger) run(yield func(Event) bool) (err error) {
	var heads byTime
	for _, in := range m.inputs {
		if err := m.advance(in, &heads); err != nil {
			return err
		}
	}
	for window := []*line(nil); len(window) > 0 || len(heads) > 0 && err == nil; window = window[1:] {
		for len(heads) > 0 && len(window) < lookahead && err == nil {
			in := heap.Pop(&heads).(*input)
			m.learn(in.head)
			window = append(window, in.head)
			err = m.advance(in, &heads)
		}
		if l := window[0]; m.join(l) && !yield(l.told()) {
			return nil
		}
	}
	return err
}

// advance reads an input's next line, and gives it names and numbers that no other input has.
func (m *merger) advance(in *input, heads *byTime) error {
	e, err := in.reader.next()
	if err == io.EOF {
		return nil
	} else if err != nil {
		return fmt.Errorf("%s: %w", in.Name, err)
	}
	in.head = &line{Event: e, from: in}
	if r := e.record; r == nil {
		in.head.Note = in.Name + ": " + e.Note
	} else {
		in.head.opens, in.newest = r.Request > in.newest, max(in.newest, r.Request)
		r.Request, r.Cause = m.number(in, r.Request), m.number(in, r.Cause)
		if r.Node = path.Join(in.Node, r.Node); r.PeerDevice != "" {
			r.PeerNode = path.Join(in.Node, r.PeerNode)
		}
	}
	heap.Push(heads, in)
	return nil
}

// number deals out the requests' numbers to the inputs in turn.
func (m *merger) number(in *input, id trace.ID) trace.ID {
	if id == 0 {
		return 0
	}
	return (id-1)*trace.ID(len(m.inputs)) + trace.ID(in.index) + 1
}

// crosses reports whether a record is of something that leaves its daemon, or enters it.
func crosses(r *trace.Record) bool { return r != nil && r.Src != "" && r.PeerDevice == "" }

func (m *merger) learn(l *line) {
	r := l.record
	if !crosses(r) {
		return
	}
	own, table := r.Src, m.sent
	if r.Inbound {
		own, table = r.Dst, m.arrived
	}
	remember(m.owners, maxMerged, hostOf(own), owner{l.from, r.Node, r.Device})
	remember(table, maxMerged, crossingOf(r), l)
}

// join adds to a line what the other traces know. It reports false for the
// arrival of a packet whose sending is told.
func (m *merger) join(l *line) bool {
	r := l.record
	if r == nil {
		return true
	}
	r.Request, r.Cause = m.request(r.Request), m.request(r.Cause)
	if !crosses(r) {
		return true
	}
	far, table := r.Dst, m.arrived
	if r.Inbound {
		far, table = r.Src, m.sent
	}
	if o, ok := m.owners[hostOf(far)]; ok && o.from != l.from {
		r.PeerNode, r.PeerDevice = o.node, o.device
	}
	other := table[crossingOf(r)]
	if other == nil || other.from == l.from {
		return true
	}
	if r.PeerQPN = cmp.Or(r.PeerQPN, other.record.QPN); r.Inbound && l.opens {
		remember(m.same, maxMerged, r.Request, other.record.Request)
	}
	return !r.Inbound
}

func (m *merger) request(id trace.ID) trace.ID { return cmp.Or(m.same[id], id) }

// byTime is a heap of inputs, by their next lines.
type byTime []*input

func (h byTime) Len() int      { return len(h) }
func (h byTime) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *byTime) Push(in any)  { *h = append(*h, in.(*input)) }

func (h byTime) Less(i, j int) bool {
	return cmp.Or(h[i].head.Time.Compare(h[j].head.Time), h[i].index-h[j].index) < 0
}

func (h *byTime) Pop() any {
	in := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return in
}
