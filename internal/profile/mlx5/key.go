package mlx5

import (
	"errors"
	"fmt"
	"slices"
	"sort"

	"gsiw/internal/fault"
	"gsiw/internal/nic"
	"gsiw/internal/profile/mlx5/prm"
	"gsiw/mr"
	"gsiw/verbs"
)

// createKey makes an indirect key: a window onto pieces of other keys, end to end.
// UCX uses one to give a region a second address, or a key that it can revoke.
func (c *call) createKey() error {
	b := prm.KeyPart.In(c.in)
	mode, n := prm.KeyMode.Get(b), int(prm.KeyListCount.Get(prm.KeyListPart.In(c.in)))
	switch {
	case mode != prm.ModeList && mode != prm.ModeFixedList || prm.KeyFree.IsSet(b):
		return errors.New("the device makes only indirect keys, and only with their entries in the command")
	case len(c.in) < prm.KeyEntries+n*prm.Pointer.Size:
		return refuse(prm.BadInputLength, "%d bytes do not hold %d entries", len(c.in), n)
	}
	pd, err := c.pd(prm.KeyPD.Get(b))
	if err != nil {
		return err
	}
	list, layout := &pieces{pd: pd}, mr.Layout{IOVA: prm.KeyStart.Get(b), Length: prm.KeyLength.Get(b), Access: prm.KeyRights.Get(b)}
	var end uint64
	for entry := range slices.Chunk(c.in[prm.KeyEntries:][:n*prm.Pointer.Size], prm.Pointer.Size) {
		length := uint64(prm.PointerLength.Get(entry))
		if mode == prm.ModeFixedList {
			length = 1 << prm.KeyLogEntrySize.Get(b)
		}
		list.pieces = append(list.pieces, piece{end, end + length, verbs.Key(prm.PointerKey.Get(entry)), prm.PointerAddr.Get(entry)})
		end += length
	}
	if layout.Memory = list; layout.Length > end {
		return invalid("a key of %d bytes has entries for %d", layout.Length, end)
	}
	if prm.KeyLocalWrite.IsSet(b) {
		layout.Access |= verbs.LocalWrite
	}
	w, err := pd.AllocIndirect(layout, prm.KeyTag.Get8(b))
	if err == nil {
		c.created(w.Key().Index(), fault.VerbDeallocMW, w)
	}
	return err
}

// piece is the part of an indirect key from start to end.
type piece struct {
	start, end uint64
	key        verbs.Key
	addr       uint64
}

// pieces is a verbs.Memory whose addresses are offsets in an indirect key. As on
// the card, an entry is checked only when it is used: those of UCX start up to
// 2 GiB before their regions.
type pieces struct {
	pd     *nic.PD
	pieces []piece
	dma    mr.DMA
	busy   bool
}

func (p *pieces) Read(segs []verbs.Segment) (int, error) { return p.copy(segs, 0, p.dma.Read) }

func (p *pieces) Write(segs []verbs.Segment) (int, error) {
	return p.copy(segs, verbs.LocalWrite, p.dma.Write)
}

// copy makes one call for each run of segments that need no order among them.
func (p *pieces) copy(segs []verbs.Segment, need verbs.Access, move func() (int, *verbs.Failure)) (done int, err error) {
	if p.busy {
		return 0, errors.New("an indirect key leads back to itself")
	}
	p.busy = true
	defer func() { p.busy = false }()
	for done < len(segs) {
		end := done
		for end < len(segs) && (end == done || !segs[end].Ordered) {
			if err = p.add(segs[end], need); err != nil {
				break
			}
			end++
		}
		if _, f := move(); f != nil {
			return done, errors.New(f.Reason)
		}
		if done = end; err != nil {
			break
		}
	}
	return done, err
}

// add queues the copies for one segment, which the key's length covers.
func (p *pieces) add(s verbs.Segment, need verbs.Access) error {
	for len(s.Data) > 0 {
		at := p.pieces[sort.Search(len(p.pieces), func(i int) bool { return p.pieces[i].end > s.Addr })]
		n := min(uint64(len(s.Data)), at.end-s.Addr)
		span, f := p.pd.Locate(verbs.SGE{Addr: at.addr + s.Addr - at.start, Length: uint32(n), LKey: at.key}, need)
		if f != nil {
			return fmt.Errorf("through an indirect key, %s", f.Reason)
		}
		p.dma.Add(span, s.Data[:n])
		s.Addr, s.Data = s.Addr+n, s.Data[n:]
	}
	return nil
}
