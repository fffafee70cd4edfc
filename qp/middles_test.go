package qp_test

import (
	"fmt"
	"slices"
	"testing"

	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

// A message whose payloads lie end to end takes a short cut, which must change nothing.
func TestJoinedPayloadsActAsSeparateOnes(t *testing.T) {
	const packets, whole = 7, 7 * mtu
	kinds := map[verbs.Opcode][3]rocev2.Op{
		verbs.Send:  {rocev2.SendFirst, rocev2.SendMiddle, rocev2.SendLast},
		verbs.Write: {rocev2.WriteFirst, rocev2.WriteMiddle, rocev2.WriteLast},
		verbs.Read:  {rocev2.ReadResponseFirst, rocev2.ReadResponseMiddle, rocev2.ReadResponseLast},
	}
	flaws := map[string]func(*rocev2.Packet){
		"none":      func(*rocev2.Packet) {},
		"gap":       func(p *rocev2.Packet) { p.PSN = p.PSN.Add(1) },
		"duplicate": func(p *rocev2.Packet) { p.PSN = p.PSN.Add(-1) },
		"short":     func(p *rocev2.Packet) { p.Payload = p.Payload[:mtu-4] },
		"stranger":  func(p *rocev2.Packet) { p.Route.Src = ours },
		"opcode":    func(p *rocev2.Packet) { p.Opcode = rocev2.RC.Opcode(rocev2.SendMiddle) },
		"ack":       func(p *rocev2.Packet) { p.AckReq = true },
	}
	// outcome is all that the program and the peer see of a message for a buffer.
	outcome := func(op verbs.Opcode, addr, room, at int, flaw func(*rocev2.Packet), joined bool) (string, []byte) {
		f, data := ready(t, verbs.RC), make([]byte, whole)
		for i := range data {
			data[i] = byte(1 + i%251)
		}
		if f.postRecv(1, addr, room); op == verbs.Read {
			f.post(2, op, addr, room)
			f.expectSent(out{op: rocev2.ReadRequest})
		}
		var message []rocev2.Packet
		for i := range packets {
			p := f.in(kinds[op][min(i, 1)+i/(packets-1)], i, 0)
			if p.VA, p.DMALen, p.AckReq, p.Payload = uint64(addr), uint32(room), false, data[i*mtu:][:mtu]; !joined {
				p.Payload = slices.Clip(p.Payload)
			}
			message = append(message, p)
		}
		flaw(&message[at])
		f.receive(message...)
		f.Transmit(f.now, 1000)
		seen := fmt.Sprint(f.State(), f.events, f.InFlight(), f.Deadline(), f.batch.Packets)
		for c, ok := f.ring.Take(); ok; c, ok = f.ring.Take() {
			seen += fmt.Sprint(c.ID, c.Status, c.Length)
		}
		if f.State() != verbs.StateRTS {
			return seen, nil // a failed request leaves its buffer undefined
		}
		return seen, f.memory
	}
	for op := range kinds {
		if _, memory := outcome(op, 0, whole, 0, flaws["none"], true); memory == nil || memory[whole-1] != 1+(whole-1)%251 {
			t.Errorf("a sound %v did not arrive", op)
		}
		for name, flaw := range flaws {
			for _, buffer := range [][2]int{{0, whole}, {0, 3 * mtu}, {mapped - 3*mtu, whole}, {2*mapped - 3*mtu, whole}} {
				for at := range packets {
					got, gotMemory := outcome(op, buffer[0], buffer[1], at, flaw, true)
					want, wantMemory := outcome(op, buffer[0], buffer[1], at, flaw, false)
					if got != want || !slices.Equal(gotMemory, wantMemory) {
						t.Fatalf("%v to %v, with flaw %s in packet %d, gives other bytes or\n%s, not\n%s", op, buffer, name, at, got, want)
					}
				}
			}
		}
	}
}
