package verbs

// Segment pairs bytes of ours with an address in a program.
type Segment struct {
	Addr uint64
	Data []byte

	// Ordered makes a write visible only after every segment before it. One
	// copy promises no byte order, so a valid bit, or the end of a message
	// that a program polls, needs an ordered segment of its own.
	Ordered bool
}

// Memory is a program's address space, as a device reaches it by DMA. Nothing
// is pinned, so any access can fail. Implementations must be comparable.
type Memory interface {
	// Read fills the segments in order. It returns how many it filled
	// entirely, and an error if that is not all of them.
	Read(segs []Segment) (int, error)
	// Write stores the segments, and returns as Read does.
	Write(segs []Segment) (int, error)
}
