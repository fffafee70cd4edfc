package uapi

// Watcher hears of a call that may change a program's address space, before it runs.
// Only a run that is being checked has one, and only then are such calls trapped.
type Watcher func(Caller, Change)

// Change is such a call.
type Change struct {
	Call string // its name
	Kind ChangeKind

	Addr, Length uint64
	NewLength    uint64 // of Grow
	Shared       bool   // Discard is of shared pages, and not of private ones
	File         FileID // of Cut
}

// ChangeKind says what a Change does.
type ChangeKind uint8

// The kinds.
const (
	Unmap   ChangeKind = iota // the range is unmapped, moved or replaced
	Discard                   // its pages are dropped
	Grow                      // it is moved, unless it can grow where it is
	Break                     // the heap ends at Addr
	Detach                    // the System V segment at Addr is unmapped
	Cut                       // the range is one of a file, and is dropped from that
	Fork                      // the address space is copied
)
