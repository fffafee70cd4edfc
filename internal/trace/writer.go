package trace

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"sync"
	"time"
)

const (
	writeBuffer = 64 << 10
	// flushDelay bounds how far the file of a running daemon is behind.
	flushDelay = 100 * time.Millisecond
)

// Writer writes a trace. It is safe for concurrent use. After its first failure,
// such as a full disk, it writes nothing more.
type Writer struct {
	mu      sync.Mutex
	file    io.WriteCloser
	buffer  *bufio.Writer
	encoder *json.Encoder
	flusher *time.Timer // nil while nothing is buffered
	layouts map[*Layout]bool
	failed  func(error)
	stopped bool
	err     error
}

// Create is NewWriter on a file that it creates or truncates.
func Create(path string, failed func(error)) (*Writer, error) {
	// Write only, so that a pipe whose reader has gone fails rather than fills.
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o666)
	if err != nil {
		return nil, err
	}
	return NewWriter(file, failed), nil
}

// NewWriter starts a trace in a file, which Close closes. failed hears of the
// first failure, and must not call the Writer.
func NewWriter(file io.WriteCloser, failed func(error)) *Writer {
	w := &Writer{file: file, buffer: bufio.NewWriterSize(file, writeBuffer), layouts: map[*Layout]bool{}, failed: failed}
	w.encoder = json.NewEncoder(w.buffer)
	w.encoder.SetEscapeHTML(false)
	return w
}

// Start writes the header.
func (w *Writer) Start(at time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.line(Header{Version, at.UTC()})
}

// Write adds a record, after those of its layouts that are not yet in the trace.
func (w *Writer) Write(r *Record, layouts ...*Layout) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, l := range layouts {
		if !w.layouts[l] {
			w.layouts[l] = true
			w.line(&Record{Time: r.Time, Kind: KindLayout, Layout: l})
		}
	}
	w.line(r)
}

func (w *Writer) line(value any) {
	if w.stopped {
		return
	}
	w.check(w.encoder.Encode(value))
	if w.flusher == nil {
		w.flusher = time.AfterFunc(flushDelay, w.Flush)
	}
}

func (w *Writer) check(err error) {
	if err != nil && !w.stopped {
		w.stopped, w.err = true, fmt.Errorf("the trace is incomplete: %w", err)
		w.failed(err)
	}
}

// Flush writes out what is buffered.
func (w *Writer) Flush() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.flush()
}

func (w *Writer) flush() {
	if w.flusher != nil {
		w.flusher.Stop()
		w.flusher = nil
		w.check(w.buffer.Flush())
	}
}

// Close flushes and closes the file. What is written afterwards is dropped.
// It returns the first failure.
func (w *Writer) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.flush()
	w.check(w.file.Close())
	w.stopped = true
	return w.err
}
