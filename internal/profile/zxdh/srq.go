package zxdh

import (
	"cmp"
	"fmt"

	"gsiw/internal/nic"
	"gsiw/internal/profile"
	"gsiw/internal/profile/dma"
	"gsiw/internal/profile/polarity"
	"gsiw/verbs"
)

// srqBatchBytes bounds the WQEs that are read together.
const srqBatchBytes = 2048

// sharedQueue is a profile.SRQ. Receives complete out of order, so the provider
// posts one in any free slot, and adds that slot's number to a list, which is a
// ring. A receive's ID is its slot.
type sharedQueue struct {
	nic.SelfIndexed
	profile.FixedSize
	slots, list dma.Ring
	record      dma.Record

	next uint32 // how far the list has been read

	// What has been read and not fetched: the numbers of slots, and their WQEs.
	numbers, wqes []byte
	last          []byte // the WQE just fetched
	buffer        []byte
	segs          []verbs.Segment
}

func (x *context) AskedSRQ(a nic.SRQAttr) nic.SRQAttr {
	a.MaxWR = leastFor(a.MaxWR)
	return a
}

func (x *context) CreateSRQ(c *profile.Call, spec *profile.SRQSpec) (profile.SRQ, error) {
	req := profile.Load[createSRQReq](c.In)
	s := &sharedQueue{
		slots:  dma.Ring{Name: "the SRQ", Mem: c.Process, Addr: req.Buffer, Len: spec.MaxWR, Size: recvStride(spec.MaxSGE)},
		list:   dma.Ring{Name: "the SRQ's list", Mem: c.Process, Addr: req.List, Len: spec.MaxWR, Size: srqSlotSize},
		record: dma.Record{Name: "the SRQ's record", Mem: c.Process, Addr: req.Record},
	}
	err := cmp.Or(profile.NeedRoom[createSRQResp](c), polarity.CheckRing(&s.slots), s.list.Check(), s.record.Check(8))
	if err != nil {
		return nil, err
	}
	profile.Store(c.Out, createSRQResp{ID: spec.SRQ.Num(), Size: s.slots.Len, ListSize: s.list.Len})
	spec.MaxWR-- // the free list is never empty
	return s, nil
}

// unread returns how many numbers the list holds beyond next.
func (s *sharedQueue) unread() (uint32, error) {
	word, err := s.record.Load64()
	if err != nil {
		return 0, err
	}
	end := uint32(srqNext.Of(word))
	if srqPolarity.Of(word) == 0 {
		end += s.list.Len
	}
	n := (end - s.next) % (2 * s.list.Len)
	if n >= s.list.Len {
		return 0, fmt.Errorf("%s says that %d receives are posted, and there is room for %d", s.record.Name, n, s.list.Len-1)
	}
	return n, nil
}

// read takes the next batch of receives from the program.
func (s *sharedQueue) read() error {
	unread, err := s.unread()
	if unread == 0 {
		return err
	}
	n, size := int(min(unread, srqBatchBytes/s.slots.Size)), int(s.slots.Size)
	s.buffer = append(s.buffer[:0], make([]byte, n*(size+srqSlotSize))...)
	wqes, numbers := s.buffer[:n*size], s.buffer[n*size:]
	if err = s.list.Read(s.next, numbers); err != nil {
		return err
	}
	s.segs = s.segs[:0]
	for i := range n {
		slot := srqSlot.Get32(numbers[i*srqSlotSize:])
		if slot >= s.slots.Len {
			return fmt.Errorf("%s names slot %d of %d", s.list.Name, slot, s.slots.Len)
		}
		s.segs = s.slots.Append(s.segs, slot, wqes[i*size:][:size])
	}
	if _, err = s.slots.Mem.Read(s.segs); err != nil {
		return fmt.Errorf("cannot read %s: %w", s.slots.Name, err)
	}
	s.next += uint32(n)
	s.numbers, s.wqes = numbers, wqes
	return nil
}

func (s *sharedQueue) Fetch(wr *verbs.RecvWR) (bool, error) {
	if len(s.numbers) == 0 {
		if err := s.read(); len(s.numbers) == 0 {
			return false, err
		}
	}
	wr.ID, s.last = srqSlot.Get(s.numbers), s.wqes[:s.slots.Size]
	s.numbers, s.wqes = s.numbers[srqSlotSize:], s.wqes[s.slots.Size:]
	return true, decodeRecv(s.last, wr)
}

func (s *sharedQueue) Len() int {
	unread, _ := s.unread() // Fetch reports a bad record
	return len(s.numbers)/srqSlotSize + int(unread)
}

func (s *sharedQueue) Reset() {}

func (s *sharedQueue) Close() {}
