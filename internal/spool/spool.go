// Package spool writes a file of records, such as a trace or a capture, on behalf
// of code that must not wait for a disk. It owns the buffer and the file.
package spool

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"
)

const (
	full = 64 << 10
	// flushDelay bounds how far the file of a running daemon is behind.
	flushDelay = 100 * time.Millisecond
)

// File is safe for concurrent use. After its first failure, such as a full disk,
// it writes nothing more.
type File struct {
	// Failed, if not nil, hears of that failure. It must not call the File.
	Failed func(error)
	// Later, if not nil, is given the flush of a full buffer, to call soon.
	// Otherwise Write makes that call itself.
	Later func(flush func())

	mu      sync.Mutex
	buffer  []byte
	flusher *time.Timer // nil while nothing is buffered

	writing sync.Mutex // taken before mu
	what    string
	file    io.WriteCloser
	spare   []byte
	err     error
}

// Create is New on a file that it creates or truncates.
func Create(what, path string) (*File, error) {
	// Write only, so that a pipe whose reader has gone fails rather than fills.
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o666)
	if err != nil {
		return nil, err
	}
	return New(what, file), nil
}

// New returns a spool for file, which Close closes. Errors call it what.
func New(what string, file io.WriteCloser) *File { return &File{what: what, file: file} }

// Write adds to the buffer, and never fails.
func (f *File) Write(b []byte) (int, error) {
	flush := func() { _ = f.Flush() } // Failed hears of it
	f.mu.Lock()
	filled := len(f.buffer) < full && len(f.buffer)+len(b) >= full
	if f.buffer = append(f.buffer, b...); f.flusher == nil {
		f.flusher = time.AfterFunc(flushDelay, flush)
	}
	f.mu.Unlock()
	if filled && f.Later != nil {
		f.Later(flush)
	} else if filled {
		flush()
	}
	return len(b), nil
}

// Flush writes out what is buffered, and returns the first failure so far.
func (f *File) Flush() error {
	f.writing.Lock()
	defer f.writing.Unlock()
	f.mu.Lock()
	if f.buffer, f.spare = f.spare[:0], f.buffer; f.flusher != nil {
		f.flusher.Stop()
		f.flusher = nil
	}
	f.mu.Unlock()
	if f.err == nil && len(f.spare) > 0 {
		_, err := f.file.Write(f.spare)
		f.check(err)
	}
	return f.err
}

func (f *File) check(err error) {
	if err != nil && f.err == nil {
		if f.err = fmt.Errorf("the %s is incomplete: %w", f.what, err); f.Failed != nil {
			f.Failed(err)
		}
	}
}

// Close is Flush, and closes the file. What is written afterwards is dropped.
func (f *File) Close() error {
	_ = f.Flush() // which keeps its error
	f.writing.Lock()
	defer f.writing.Unlock()
	f.check(f.file.Close())
	err := f.err
	f.err = os.ErrClosed
	return err
}
