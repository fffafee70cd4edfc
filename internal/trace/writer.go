package trace

import (
	"encoding/json"
	"io"
	"time"
)

// Writer writes a trace. It is for one goroutine at a time.
type Writer struct {
	encoder *json.Encoder
	layouts map[*Layout]bool
}

// NewWriter returns a trace on out, which must see to its own failures, as a spool does.
func NewWriter(out io.Writer) *Writer {
	w := &Writer{encoder: json.NewEncoder(out), layouts: map[*Layout]bool{}}
	w.encoder.SetEscapeHTML(false)
	return w
}

// Start writes the header.
func (w *Writer) Start(at time.Time) { _ = w.encoder.Encode(Header{Version, at.UTC()}) }

// Write adds a record, after those of its layouts that are not yet in the trace.
func (w *Writer) Write(r *Record, layouts ...*Layout) {
	for _, l := range layouts {
		if !w.layouts[l] {
			w.layouts[l] = true
			w.Write(&Record{Time: r.Time, Kind: KindLayout, Layout: l})
		}
	}
	_ = w.encoder.Encode(r)
}
