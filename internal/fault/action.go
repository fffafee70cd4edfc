package fault

// Level is the kind of event that a rule watches.
type Level uint8

// The levels.
const (
	LevelDevice  Level = iota // send work requests, commands or the clock, setting off a device action
	LevelVerb                 // uverbs and rdma_cm commands
	LevelRequest              // send work requests, and messages in need of a receive
	LevelPacket               // packets, or FPDUs, on their way out
	numLevels
)

// Action is what a rule does.
type Action uint8

// The actions.
const (
	Reset Action = iota
	Remove
	PortDown
	GIDMove
	DoorbellOverflow
	Event
	QPFatal
	VerbError
	WCError
	Stall
	RNR
	CQOverrun
	Drop
	Delay
	Duplicate
	Reorder
	Corrupt
	Disconnect
	Throttle
	Partition
	Kill
	Freeze
)

// The keys that several actions share.
const (
	qpKeys      = "node dev port pid comm peer qp qpn"
	messageKeys = qpKeys + " op len after at count prob"
	onceKeys    = messageKeys + " on"
	deviceKeys  = onceKeys + " for"
	requestKeys = messageKeys + " for"
	packetKeys  = requestKeys + " psn try"
	nodeKeys    = " comm op len on after at count prob for"
)

var actions = [...]struct {
	name  string
	level Level
	keys  string
}{
	Reset:            {"reset", LevelDevice, "silent " + deviceKeys},
	Remove:           {"remove", LevelDevice, deviceKeys},
	PortDown:         {"port-down", LevelDevice, "settle " + deviceKeys},
	GIDMove:          {"gid-move", LevelDevice, onceKeys},
	DoorbellOverflow: {"doorbell-overflow", LevelDevice, "recover " + deviceKeys},
	Event:            {"event", LevelDevice, "type " + onceKeys},
	QPFatal:          {"qp-fatal", LevelDevice, onceKeys},
	VerbError:        {"verb-error", LevelVerb, "verb errno node dev pid comm qp qpn after at count prob for"},
	WCError:          {"wc-error", LevelRequest, "status vendor " + requestKeys},
	Stall:            {"stall", LevelRequest, requestKeys},
	RNR:              {"rnr", LevelRequest, qpKeys + " after at count prob for"},
	CQOverrun:        {"cq-overrun", LevelRequest, requestKeys},
	Drop:             {"drop", LevelPacket, packetKeys},
	Delay:            {"delay", LevelPacket, "by " + packetKeys},
	Duplicate:        {"duplicate", LevelPacket, packetKeys},
	Reorder:          {"reorder", LevelPacket, packetKeys},
	Corrupt:          {"corrupt", LevelPacket, packetKeys},
	Disconnect:       {"disconnect", LevelPacket, packetKeys},
	Throttle:         {"throttle", LevelDevice, "to " + deviceKeys},
	Partition:        {"partition", LevelDevice, "nodes" + nodeKeys},
	Kill:             {"kill", LevelDevice, "node" + nodeKeys},
	Freeze:           {"freeze", LevelDevice, "node" + nodeKeys},
}

// Actions returns the names of the actions.
func Actions() (names []string) {
	for _, info := range actions {
		names = append(names, info.name)
	}
	return names
}

func (a Action) String() string { return actions[a].name }

// OnNodes reports whether the action is done to whole nodes.
func (a Action) OnNodes() bool { return a == Partition || a == Kill || a == Freeze }

// Level returns the kind of event that the action applies to.
func (a Action) Level() Level { return actions[a].level }
