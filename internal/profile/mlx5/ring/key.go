package ring

import (
	"errors"
	"fmt"
	"slices"
	"sort"

	"gsiw/internal/nic"
	"gsiw/internal/profile/mlx5/prm"
	"gsiw/mr"
	"gsiw/verbs"
)

// Key is an indirect key: a window onto pieces of other keys, end to end. UCX uses
// one to give a region a second address, and other programs to gather scattered memory.
//
// It is the verbs.Memory behind that window. As on the card, a piece is checked
// only when it is used: those of UCX start up to 2 GiB before their regions.
type Key struct {
	*nic.MW
	owner *Owner
	pd    *nic.PD
	index uint32

	current mapping
	planned mapping // after the UMRs that have been fetched
	dma     mr.DMA
	busy    bool
}

// mapping is what a key stands for: a round of pieces, repeated until its length.
type mapping struct {
	start, length uint64
	access        verbs.Access
	pieces        []piece
	rounds        uint64
}

// piece is the part of each round from start to end. It lies stride further on in each.
type piece struct {
	start, end   uint64
	key          verbs.Key
	addr, stride uint64
}

func (m *mapping) round() uint64 {
	if len(m.pieces) == 0 {
		return 0
	}
	return m.pieces[len(m.pieces)-1].end
}

func (m *mapping) add(length uint64, entry []byte, stride uint64) {
	start := m.round()
	m.pieces = append(m.pieces, piece{start, start + length, verbs.Key(prm.PointerKey.Get(entry)), prm.PointerAddr.Get(entry), stride})
}

// list takes pointers that each have their own length, unless fixed is that of all.
func (m *mapping) list(entries []byte, fixed uint64) {
	m.pieces, m.rounds = nil, 1
	for entry := range slices.Chunk(entries, prm.UnitSize) {
		if fixed == 0 {
			m.add(uint64(prm.PointerLength.Get(entry)), entry, 0)
		} else {
			m.add(fixed, entry, 0)
		}
	}
}

// interleave takes a repeat block, and reports whether entries are one. It starts
// like a pointer whose key the card keeps free but this device does not, so all its counts must agree too.
func (m *mapping) interleave(entries []byte) bool {
	end := (1 + int(prm.RepeatEntries.Get(entries))) * prm.UnitSize
	if prm.PointerKey.Get(entries) != prm.RepeatKey || end > len(entries) {
		return false
	}
	m.pieces, m.rounds = nil, uint64(prm.RepeatRounds.Get(entries))
	for entry := range slices.Chunk(entries[prm.UnitSize:end], prm.UnitSize) {
		m.add(uint64(prm.StridedLength.Get(entry)), entry, uint64(prm.StridedStride.Get(entry)))
	}
	return m.round() == uint64(prm.RepeatLength.Get(entries)) && m.round()*m.rounds == m.length
}

func (m *mapping) check() error {
	if m.length > m.round()*m.rounds || m.start+m.length < m.start {
		return fmt.Errorf("a key of %d bytes at %#x has entries for %d, or wraps around", m.length, m.start, m.round()*m.rounds)
	}
	return nil
}

func rights(context []byte) verbs.Access {
	return prm.KeyRights.Get(context) | verbs.LocalWrite*verbs.Access(prm.KeyLocalWrite.Get(context))
}

func (k *Key) binding(m *mapping, context []byte) verbs.Binding {
	return k.Binding(prm.KeyTag.Get8(context), m.start, m.length, m.access)
}

// NewKey makes a key from its context and entries. A free one waits for a UMR.
func (o *Owner) NewKey(pd *nic.PD, context, entries []byte) (k *Key, err error) {
	k = &Key{owner: o, pd: pd}
	m := mapping{start: prm.KeyStart.Get(context), access: rights(context)}
	if !prm.KeyFree.IsSet(context) {
		var fixed uint64
		if prm.KeyMode.Get(context) == prm.ModeFixedList {
			fixed = 1 << prm.KeyLogEntrySize.Get(context)
		}
		m.length = prm.KeyLength.Get(context)
		m.list(entries, fixed)
	}
	if err = m.check(); err != nil {
		return nil, err
	}
	if k.MW, err = pd.AllocIndirect(k); err != nil {
		return nil, err
	}
	k.Bind(k.binding(&m, context))
	k.current, k.planned, k.index = m, m, k.MW.Key().Index()
	o.keys[k.index] = k
	return k, nil
}

// Close follows Destroy.
func (k *Key) Close() { delete(k.owner.keys, k.index) }

// remap is a change that a UMR makes to a key, once that request has its turn.
type remap struct {
	key *Key
	to  mapping
}

// plan works out what a UMR does, and changes nothing.
func (k *Key) plan(control, context, entries []byte) (remap, error) {
	m := k.planned
	if prm.UMRSetsLength.IsSet(control) {
		m.length = prm.KeyLength.Get(context)
	}
	if prm.UMRSetsStart.IsSet(control) {
		m.start = prm.KeyStart.Get(context)
	}
	if prm.UMRSetsRights.IsSet(control) {
		m.access = rights(context)
	}
	if len(entries) > 0 && !m.interleave(entries) {
		m.list(entries, 0)
	}
	return remap{k, m}, m.check()
}

// Read implements verbs.Memory.
func (k *Key) Read(segs []verbs.Segment) (int, error) { return k.copy(segs, 0, k.dma.Read) }

// Write implements verbs.Memory.
func (k *Key) Write(segs []verbs.Segment) (int, error) {
	return k.copy(segs, verbs.LocalWrite, k.dma.Write)
}

// copy makes one call for each run of segments that need no order among them.
func (k *Key) copy(segs []verbs.Segment, need verbs.Access, move func() (int, *verbs.Failure)) (done int, err error) {
	if k.busy {
		return 0, errors.New("an indirect key leads back to itself")
	}
	k.busy = true
	defer func() { k.busy = false }()
	for done < len(segs) && err == nil {
		end := done
		for end < len(segs) && (end == done || !segs[end].Ordered) {
			if err = k.add(segs[end], need); err != nil {
				break
			}
			end++
		}
		if _, f := move(); f != nil {
			return done, errors.New(f.Reason)
		}
		done = end
	}
	return done, err
}

// add queues the copies for one segment.
func (k *Key) add(s verbs.Segment, need verbs.Access) error {
	m := &k.current
	for offset, data := s.Addr-m.start, s.Data; len(data) > 0; {
		if offset >= m.length {
			return errors.New("an indirect key has changed under a request")
		}
		round, within := offset/m.round(), offset%m.round()
		at := m.pieces[sort.Search(len(m.pieces), func(i int) bool { return m.pieces[i].end > within })]
		n := min(uint64(len(data)), at.end-within)
		span, f := k.pd.Locate(verbs.SGE{Addr: at.addr + round*at.stride + within - at.start, Length: uint32(n), LKey: at.key}, need)
		if f != nil {
			return fmt.Errorf("through an indirect key, %s", f.Reason)
		}
		k.dma.Add(span, data[:n])
		offset, data = offset+n, data[n:]
	}
	return nil
}
