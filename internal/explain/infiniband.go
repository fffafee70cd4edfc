package explain

import (
	"gsiw/internal/infiniband"
	"gsiw/internal/trace"
	"gsiw/verbs"
)

// NVIDIA's ibdump wraps each packet in a record of Endace's format.
const (
	erfLinkType     = 197
	erfHeaderLen    = 16
	erfTypeAt       = 8
	erfInfiniBand   = 21
	erfMore         = 0x80 // of the type, and of an extension's first byte: an extension follows
	erfExtensionLen = 8
)

// infiniBand returns the frame from its LRH on, if it has one.
func (f *frame) infiniBand() ([]byte, bool) {
	b := f.data
	if f.linkType != erfLinkType || len(b) < erfHeaderLen || b[erfTypeAt]&^erfMore != erfInfiniBand {
		return b, f.linkType == infiniband.LinkType
	}
	kind, b := b[erfTypeAt], b[erfHeaderLen:]
	for kind&erfMore != 0 && len(b) >= erfExtensionLen {
		kind, b = b[0], b[erfExtensionLen:]
	}
	return b, true
}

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
