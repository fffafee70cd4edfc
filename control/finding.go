package control

// Finding is a bug that --check has found. docs/checks.md has the codes.
type Finding struct {
	Code     string `json:"code"`
	Severity string `json:"severity"` // error or warning
	Message  string `json:"message"`
	Advice   string `json:"advice"`
	Sites    []Site `json:"sites"`

	// These are of its first occurrence.
	Node   string `json:"node,omitempty"`
	Device string `json:"device"`
	PID    int    `json:"pid"`
	Comm   string `json:"comm"`
	QPN    uint32 `json:"qpn,omitempty"`

	Count int   `json:"count"`
	PIDs  []int `json:"pids"` // the latest processes that have met it
}

// Site is a place in a program.
type Site struct {
	Role  string  `json:"role"`  // such as "posted"
	Stack []Frame `json:"stack"` // innermost first
}

// Frame is one call. Function needs symbols, and File and Line debug information.
type Frame struct {
	Function string `json:"function,omitempty"`
	File     string `json:"file,omitempty"`
	Line     int    `json:"line,omitempty"`
	Module   string `json:"module"`
	Offset   uint64 `json:"offset"`
}
