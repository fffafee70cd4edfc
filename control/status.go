package control

// Status is the state of a daemon. `gsiwd status --json` prints it, and
// --report saves it. Later releases may add fields.
type Status struct {
	Version int      `json:"version"` // of this format: 1
	Seed    uint64   `json:"seed"`
	Devices []Device `json:"devices"`
	Rules   []Rule   `json:"rules"`
	Daemon  Process  `json:"daemon"`
	Nodes   []Node   `json:"nodes,omitempty"`

	Findings []Finding `json:"findings"` // of --check

	// Verbs counts the commands that programs have made, by their names in rules.
	Verbs map[string]uint64 `json:"verbs"`
}

// Node is one machine of a cluster.
type Node struct {
	Name  string `json:"name"`
	State string `json:"state"` // running, frozen or killed
}

// Process is the process that runs the devices.
type Process struct {
	PID        int `json:"pid"`
	Goroutines int `json:"goroutines"`
}

// Device is one NIC.
type Device struct {
	Node      string   `json:"node,omitempty"` // its machine, in a cluster
	Name      string   `json:"name"`
	Profile   string   `json:"profile"`
	Transport string   `json:"transport"` // roce or iwarp
	State     string   `json:"state"`     // running, resetting, removed or back
	Up        bool     `json:"up"`        // programs can open it
	Resets    uint64   `json:"resets"`    // and removals
	Ports     []Port   `json:"ports"`
	QPs       []QP     `json:"qps"`
	Doorbells Recovery `json:"doorbells"`
	Work      Work     `json:"work"`
}

// Work counts the work requests of a device, signalled or not, across its resets.
type Work struct {
	Sends     uint64 `json:"sends"`    // taken from send queues
	Receives  uint64 `json:"receives"` // filled by a message
	Succeeded uint64 `json:"succeeded"`
	Failed    uint64 `json:"failed"`
	Flushed   uint64 `json:"flushed"`
}

// Port is one port of a device.
type Port struct {
	Number int      `json:"number"`
	Active bool     `json:"active"`
	Netdev string   `json:"netdev"`
	Addrs  []string `json:"addrs"`
	GIDs   []GID    `json:"gids"`
	LID    uint16   `json:"lid,omitempty"` // on InfiniBand

	// Counters have the names that sysfs gives them on rxe, whatever the profile.
	Counters map[string]uint64 `json:"counters"`
}

// GID is an entry of a port's address table.
type GID struct {
	Index int    `json:"index"`
	Addr  string `json:"addr"`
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
	SRQ     uint32 `json:"srq,omitempty"` // if there is one, Recv describes it
}

// Queue says how full a work queue is.
type Queue struct {
	// Outstanding counts requests that are posted and not complete. If the
	// provider's format does not tell, it is the sends that the device has
	// taken, and -1 for receives.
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
	Kind  string `json:"kind"`  // sq, rq or cq
	Queue uint32 `json:"queue"` // the number of the QP or CQ
	Value uint64 `json:"value"` // what a replay would write
}

// Rule is a fault rule and what it has done.
type Rule struct {
	ID      uint64 `json:"id"`
	Text    string `json:"rule"`
	Matched uint64 `json:"matched"` // events that met its selectors
	Fired   uint64 `json:"fired"`
	Spent   bool   `json:"spent"`             // it will not fire again
	Holding bool   `json:"holding"`           // what it did still lasts, such as a port that is down
	PID     int    `json:"pid,omitempty"`     // whose command, request or packet last set it off
	Cleared bool   `json:"cleared,omitempty"` // only a report lists such rules
}
