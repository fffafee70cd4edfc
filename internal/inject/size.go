package inject

import (
	"slices"

	"gsiw/internal/fault"
	"gsiw/internal/nic"
	"gsiw/verbs"
)

// keptSizes is more than the requests that a window of packets can hold.
const keptSizes = 1 << 13

// sizes are those of a QP's latest requests, oldest first. They are kept only
// while a packet rule has len=, since few packets show the size of their message.
type sizes []sizeFrom

type sizeFrom struct {
	packet int // the first of the request, counted as by psn=
	bytes  uint64
}

func (s sizes) add(packet int, bytes uint64) sizes {
	if len(s) == 2*keptSizes {
		s = slices.Delete(s, 0, keptSizes)
	}
	return append(s, sizeFrom{packet, bytes})
}

// sizeOf returns the size of the request that a packet is part of, if it is known.
func (in *Injector) sizeOf(s *fault.Subject) fault.Optional[uint64] {
	if len(in.sizes) > 0 && s.Op&fault.OpRequest != 0 {
		for _, request := range slices.Backward(in.sizes[s.QP]) {
			if verbs.PSN(0).Add(s.PSN).Sub(verbs.PSN(0).Add(request.packet)) >= 0 {
				return fault.Optional[uint64]{Value: request.bytes, Set: true}
			}
		}
	}
	return fault.Optional[uint64]{}
}

// noteSize is called for each request as it leaves its queue.
func (in *Injector) noteSize(q *nic.QP, wr *verbs.SendWR) {
	if in.set.SizesPackets() {
		in.sizes[q.Order()] = in.sizes[q.Order()].add(q.NextPacket(), lengthOf(wr))
	} else if len(in.sizes) > 0 {
		clear(in.sizes)
	}
}

func lengthOf(wr *verbs.SendWR) uint64 {
	n := uint64(len(wr.Data))
	for _, sge := range wr.SGEs {
		n += uint64(sge.Length)
	}
	return n
}
