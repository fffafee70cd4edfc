package verbs

// Opcode is the operation of a send work request.
type Opcode uint8

// The operations.
const (
	Write       Opcode = 0
	WriteImm    Opcode = 1
	Send        Opcode = 2
	SendImm     Opcode = 3
	Read        Opcode = 4
	CompareSwap Opcode = 5
	FetchAdd    Opcode = 6
	LocalInv    Opcode = 7
	BindWindow  Opcode = 8
	SendInv     Opcode = 9
	Flush       Opcode = 14
	AtomicWrite Opcode = 15
	Nop         Opcode = 31 // completes in its turn, and sends nothing; libibverbs has none
)

var opcodeNames = []string{
	Write: "write", WriteImm: "write_imm", Send: "send", SendImm: "send_imm", Read: "read",
	CompareSwap: "cmp_swap", FetchAdd: "fetch_add", LocalInv: "local_inv", BindWindow: "bind_mw",
	SendInv: "send_inv", Flush: "flush", AtomicWrite: "atomic_write", Nop: "nop",
}

func (o Opcode) String() string { return name(o, opcodeNames) }

// SendFlags modify a send work request.
type SendFlags uint8

// The send flags.
const (
	Fence SendFlags = 1 << iota
	Signaled
	Solicited
	Inline // the payload is SendWR.Data, and SGEs is ignored

	Prefixed SendFlags = 1 << 7 // the payload is SendWR.Data and then SGEs; libibverbs has none
)

// SGE is one piece of a request's local buffer.
type SGE struct {
	Addr   uint64
	Length uint32
	LKey   Key
}

// SendWR is a request on a send queue.
type SendWR struct {
	ID     uint64 // returned in the completion
	Opcode Opcode
	Flags  SendFlags
	SGEs   []SGE
	Data   []byte // the payload with Inline, or its start with Prefixed; the 8 bytes of an AtomicWrite

	Imm        uint32 // as a number: it is big-endian on the wire
	Invalidate Key    // of SendInv and LocalInv

	RemoteAddr uint64
	RKey       Key
	CompareAdd uint64
	Swap       uint64

	RemoteSRQ uint32 // on XRC

	Dest  Destination // on UD, DC and SRD
	Bind  Binding     // of BindWindow
	Flush FlushRange  // of Flush
}

// FlushRange says what a Flush makes of the earlier writes at RemoteAddr.
type FlushRange struct {
	Length uint32
	Type   Placement
	Region bool // all of it, whatever the address and length
}

// Placement is a set of places that a flush brings data to (IBTA A19.4.3).
type Placement uint8

// The placement types.
const (
	GloballyVisible Placement = 1 << iota
	Persistent
)

// Access returns the rights that a flush of this type needs.
func (p Placement) Access() Access { return Access(p&(GloballyVisible|Persistent)) * FlushGlobal }

// Destination is where a datagram goes.
type Destination struct {
	Addr AHAttr
	QPN  QPN
	QKey QKey
	// DCKey takes the place of QKey for a DCI.
	DCKey uint64
}

// Binding attaches a memory window to part of a region.
type Binding struct {
	Window Key // any key with the window's index
	NewKey Key // only its tag counts
	Region Key
	Addr   uint64
	Length uint64 // 0 unbinds a window of type 1
	Access Access
}

// RecvWR is a request on a receive queue.
type RecvWR struct {
	ID   uint64 // returned in the completion
	SGEs []SGE
}
