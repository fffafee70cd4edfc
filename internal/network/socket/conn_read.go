package socket

import (
	"cmp"

	"golang.org/x/sys/unix"
)

// Connections borrow one of a few large buffers while they have data, and use
// a small one of their own when all are out. So idle ones hold little memory,
// and a thousand busy ones not much more.
const (
	largeBuffers    = 4
	largeBufferSize = 256 << 10
	smallBufferSize = 8 << 10
)

var sharedBuffers = func() chan []byte {
	buffers := make(chan []byte, largeBuffers)
	for range largeBuffers {
		buffers <- nil // made on first use
	}
	return buffers
}()

// chunkReader reads a socket into a buffer that it holds until release.
type chunkReader struct {
	large, small []byte

	chunk []byte // empty at the end of the stream
	err   error
}

// try reports whether there was anything to read.
func (r *chunkReader) try(fd uintptr) bool {
	b := r.acquire()
	n, err := unix.Read(int(fd), b)
	if err == unix.EAGAIN {
		r.release()
		return false
	}
	r.chunk, r.err = b[:max(n, 0)], err
	return true
}

func (r *chunkReader) acquire() []byte {
	select {
	case r.large = <-sharedBuffers:
		if r.large == nil {
			r.large = make([]byte, largeBufferSize)
		}
		return r.large
	default:
		if r.small == nil {
			r.small = make([]byte, smallBufferSize)
		}
		return r.small
	}
}

func (r *chunkReader) release() {
	if r.large != nil {
		sharedBuffers <- r.large
		r.large = nil
	}
}

// read passes on the stream, then its end.
func (c *Conn) read() {
	err := c.readData()
	c.mu.Lock()
	c.readEnded = true
	err = cmp.Or(c.err, err) // a write may have taken the socket's error
	c.advanceClose()
	c.mu.Unlock()
	if err != nil {
		c.fail(err)
	}
	c.notifyClosed(err)
	c.Close()
}

func (c *Conn) readData() error {
	var r chunkReader
	defer r.release()
	try := r.try
	for {
		if err := c.raw.Read(try); err != nil {
			return err
		}
		if len(r.chunk) == 0 {
			return r.err
		}
		c.notify(func() {
			if !c.isClosing() {
				c.handler.Data(r.chunk)
			}
		})
		r.release()
	}
}

func (c *Conn) isClosing() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.closing
}
