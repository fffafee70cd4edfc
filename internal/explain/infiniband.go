package explain

import (
	"gsiw/internal/infiniband"
	"gsiw/internal/trace"
	"gsiw/verbs"
)

func (n *roceNarrator) infiniBand(b []byte) {
	f, err := infiniband.Parse(b)
	if err != nil {
		e := Event{Kind: trace.KindPacket, Bytes: b, Text: count(len(b), "byte") + " on InfiniBand"}
		e.mark(Malformed, "%v", err)
		n.emit(e)
		return
	}
	// Flows are known by their GIDs, and one direction may have a GRH while the other has none.
	standIn := func(lid verbs.LID) verbs.GID { return infiniband.GID(uint64(lid)) }
	f.Route.Src, f.Route.Dst = standIn(f.Route.LRH.SLID), standIn(f.Route.LRH.DLID)
	n.packet(f.Route, f.Transport, f.Truncated, f.GoodICRC || f.Truncated)
}
