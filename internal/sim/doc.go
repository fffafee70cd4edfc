// Package sim tests whole devices on virtual time. One seed chooses the
// transport, the objects, the traffic and the faults, and a simple model checks
// all that programs would see. The package holds only tests:
//
//	go test ./internal/sim -seeds 100000
//	go test ./internal/sim -run TestChaos -first 4711 -seeds 1 -v
package sim
