package control

// Status is the state of a daemon. `gsiwd status --json` prints it, and
// --report saves it. Later releases may add fields.
type Status struct {
	Version int      `json:"version"` // of this format: 1
	Seed    uint64   `json:"seed"`
	Devices []Device `json:"devices"`
	Rules   []Rule   `json:"rules"`

	// Verbs counts the commands that programs have made, by their names in rules.
	Verbs map[string]uint64 `json:"verbs"`
}

// Device is one NIC.
type Device struct {
	Name      string   `json:"name"`
	Profile   string   `json:"profile"`
	Transport string   `json:"transport"` // roce or iwarp
	State     string   `json:"state"`     // running, resetting or removed
	Ports     []Port   `json:"ports"`
	QPs       []QP     `json:"qps"`
	Doorbells Recovery `json:"doorbells"`
	Work      Work     `json:"work"`

	// Counters only ever grow, even across a reset.
	Counters map[string]uint64 `json:"counters"`
}

// Work counts the work requests of a device.
type Work struct {
	Sends     uint64 `json:"sends"`     // taken from send queues
	Receives  uint64 `json:"receives"`  // used by arriving messages
	Succeeded uint64 `json:"succeeded"` // completions
	Failed    uint64 `json:"failed"`    // completions, flushes included
}

// Port is one port of a device.
type Port struct {
	Number int      `json:"number"`
	Active bool     `json:"active"`
	GIDs   []string `json:"gids"` // by index; empty where there is none
}

// QP is a queue pair.
type QP struct {
	Order   int    `json:"qp"` // what qp= selects
	QPN     uint32 `json:"qpn"`
	PID     int    `json:"pid"`
	Type    string `json:"type"`
	State   string `json:"state"`
	Peer    string `json:"peer,omitempty"`
	PeerQPN uint32 `json:"peer_qpn,omitempty"`
	Send    Queue  `json:"sq"`
	Recv    Queue  `json:"rq"`
}

// Queue says how full a work queue is.
type Queue struct {
	Outstanding int `json:"outstanding"`
	Size        int `json:"size"`
}

// Recovery is a device's doorbell recovery table.
type Recovery struct {
	Dropping bool       `json:"dropping"` // an overflow is under way
	Dropped  uint64     `json:"dropped"`
	Replayed uint64     `json:"replayed"`
	Table    []Doorbell `json:"table"`
}

// Doorbell is one entry of a recovery table.
type Doorbell struct {
	Kind  string `json:"kind"`  // sq, rq, srq or cq
	Queue uint32 `json:"queue"` // the number of the QP, SRQ or CQ
	Value uint64 `json:"value"` // what a replay would write
}

// Rule is a fault rule and what it has done.
type Rule struct {
	ID      uint64 `json:"id"`
	Text    string `json:"rule"`
	Matched uint64 `json:"matched"` // events that met its selectors
	Fired   uint64 `json:"fired"`
	Spent   bool   `json:"spent"` // it will not fire again
}
