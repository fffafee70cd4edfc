package prm

import "gsiw/internal/trace"

// Part is a structure at a byte offset of a command or of its answer.
type Part struct {
	*Layout
	Offset int
}

// In returns the part's bytes of b.
func (p Part) In(b []byte) []byte { return b[p.Offset:][:p.Size] }

// Command is what DEVX passes to the firmware. Its parts follow Request, and those of its answer Answer.
type Command struct {
	Opcode  uint32
	Name    string
	In, Out []Part
}

func size(header *Layout, parts []Part) int {
	n := header.Size
	for _, p := range parts {
		n = max(n, p.Offset+p.Size)
	}
	return n
}

// Sizes returns how many bytes the command and its answer need.
func (c *Command) Sizes() (in, out int) { return size(Request, c.In), size(Answer, c.Out) }

// Dump describes a command and its answer, as far as they have their parts.
func (c *Command) Dump(in, out []byte) (e trace.Entry) {
	add := func(header *Layout, parts []Part, b []byte) {
		start := len(e.Bytes)
		e.Add(&header.Layout, b[:min(len(b), size(header, parts))])
		for _, p := range parts {
			if p.Offset+p.Size <= len(b) {
				e.Overlay(&p.Layout.Layout, start+p.Offset)
			}
		}
	}
	add(Request, c.In, in)
	add(Answer, c.Out, out)
	return e
}

// The start of every command, and of every answer.
var (
	Request         = layout("command", 16)
	RequestOpcode   = Request.bits("opcode", 0, 31, 16)
	RequestModifier = Request.bits("op_mod", 4, 15, 0)
	RequestObject   = Request.number("object", 8)

	Answer       = layout("answer", 16)
	AnswerStatus = Answer.bits("status", 0, 31, 24)
	_            = Answer.word("syndrome", 4)
	AnswerObject = Answer.number("object", 8)
)

// Status is the firmware's verdict on a command.
type Status uint8

// The statuses that refuse one.
const (
	BadOpcode       Status = 0x02
	BadParameter    Status = 0x03
	BadResource     Status = 0x05
	LimitExceeded   Status = 0x08
	BadQPState      Status = 0x10
	BadInputLength  Status = 0x50
	BadOutputLength Status = 0x51
)

// The parts of commands.
var (
	VPortRequestPart = Part{VPortRequest, 8}
	VPortPart        = Part{VPort, 16}

	CQPart     = Part{CQContext, 16}
	CQRingPart = Part{Buffer, 80}

	WQPart = Part{WQ, 80}

	OptionalPart = Part{Optional, 16}
	QPPart       = Part{QP, 24}
	PathPart     = Part{Path, 48}
	QPRingPart   = Part{Buffer, 256}

	DCTPart = Part{DCT, 16}

	KeyPart     = Part{Key, 16}
	KeyListPart = Part{KeyList, 96}

	transition = []Part{OptionalPart, QPPart, PathPart}
)

// KeyEntries is where the Pointers of CREATE_MKEY start.
const KeyEntries = 272

// The commands that the device has.
var (
	Nop         = &Command{Opcode: 0x80d, Name: "NOP"}
	QueryCaps   = &Command{Opcode: 0x100, Name: "QUERY_HCA_CAP"} // whose answer depends on the modifier
	QueryLAG    = &Command{Opcode: 0x842, Name: "QUERY_LAG"}
	QueryVPort  = &Command{Opcode: 0x762, Name: "QUERY_HCA_VPORT_CONTEXT", In: []Part{VPortRequestPart}, Out: []Part{VPortPart}}
	CreateKey   = &Command{Opcode: 0x200, Name: "CREATE_MKEY", In: []Part{KeyPart, KeyListPart}}
	CreateCQ    = &Command{Opcode: 0x400, Name: "CREATE_CQ", In: []Part{CQPart, CQRingPart}}
	CreateRMP   = &Command{Opcode: 0x90c, Name: "CREATE_RMP", In: []Part{WQPart}}
	CreateDCT   = &Command{Opcode: 0x710, Name: "CREATE_DCT", In: []Part{DCTPart}}
	CreateQP    = &Command{Opcode: 0x500, Name: "CREATE_QP", In: []Part{QPPart, QPRingPart}}
	ResetToInit = &Command{Opcode: 0x502, Name: "RST2INIT_QP", In: transition}
	InitToRTR   = &Command{Opcode: 0x503, Name: "INIT2RTR_QP", In: transition}
	RTRToRTS    = &Command{Opcode: 0x504, Name: "RTR2RTS_QP", In: transition}
	RTSToRTS    = &Command{Opcode: 0x505, Name: "RTS2RTS_QP", In: transition}
	ToError     = &Command{Opcode: 0x507, Name: "2ERR_QP"}
	ToReset     = &Command{Opcode: 0x50a, Name: "2RST_QP"}
	QueryQP     = &Command{Opcode: 0x50b, Name: "QUERY_QP", Out: []Part{QPPart, PathPart}}
)

// CapGroups are the answers to QUERY_HCA_CAP, by its modifier less the lowest bit.
var CapGroups = map[uint32]Part{0: {Caps, 16}, 3: {AtomicCaps, 16}}
