package mr

import "gsiw/verbs"

// tailSize is how much of a message's end is written after all the rest.
// Programs poll the last byte or word of an RDMA write.
const tailSize = 8

// DMA gathers many copies, so that they cost one call for each program. The
// zero value is empty.
type DMA struct {
	segs []verbs.Segment
	runs []run
	seam bool // the next segment starts a new message
}

// run is a stretch of segments in one address space.
type run struct {
	memory verbs.Memory
	end    int
}

// Len returns the number of segments, against which Read and Write report.
func (d *DMA) Len() int { return len(d.segs) }

// Add queues a copy between data and s. data must stay valid until it is made.
func (d *DMA) Add(s Span, data []byte) {
	if len(data) == 0 {
		return
	}
	d.segs = append(d.segs, verbs.Segment{Addr: s.addr, Data: data, Ordered: d.seam})
	d.seam = false
	if n := len(d.runs); n == 0 || d.runs[n-1].memory != s.memory {
		d.runs = append(d.runs, run{memory: s.memory})
	}
	d.runs[len(d.runs)-1].end = len(d.segs)
}

// EndMessage makes the last bytes added so far visible after all the others,
// and before any that follow.
func (d *DMA) EndMessage() {
	if len(d.segs) == 0 || d.seam {
		return
	}
	d.seam = true
	last := &d.segs[len(d.segs)-1]
	body := len(last.Data) - tailSize
	if body <= 0 {
		last.Ordered = true
		return
	}
	tail := verbs.Segment{Addr: last.Addr + uint64(body), Data: last.Data[body:], Ordered: true}
	last.Data = last.Data[:body]
	d.segs = append(d.segs, tail)
	d.runs[len(d.runs)-1].end++
}

// Read makes the copies out of the programs, and empties the list. On a
// failure it also returns the index of the first segment that was not copied.
func (d *DMA) Read() (int, *verbs.Failure) { return d.copy(verbs.Memory.Read, "read") }

// Write is Read for copies into the programs.
func (d *DMA) Write() (int, *verbs.Failure) { return d.copy(verbs.Memory.Write, "written") }

func (d *DMA) copy(move func(verbs.Memory, []verbs.Segment) (int, error), verb string) (int, *verbs.Failure) {
	defer d.Discard()
	start := 0
	for _, r := range d.runs {
		if n, err := move(r.memory, d.segs[start:r.end]); err != nil {
			at := min(start+n, r.end-1)
			return at, failure(verbs.CauseUnmapped, "registered memory at %#x cannot be %s: %v", d.segs[at].Addr, verb, err)
		}
		start = r.end
	}
	return start, nil
}

// Discard empties the list without copying.
func (d *DMA) Discard() {
	clear(d.runs) // do not keep an exited program alive
	d.segs, d.runs, d.seam = d.segs[:0], d.runs[:0], false
}
