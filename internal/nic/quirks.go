package nic

// Quirks are where a driver answers otherwise than the specification or other cards do.
type Quirks struct {
	// Shuffles has SRD start its requests in a random order.
	Shuffles bool
}
