package hns

import (
	"encoding/binary"
	"fmt"

	"gsiw/internal/arena"
	"gsiw/internal/profile"
	"gsiw/internal/profile/dma"
	"gsiw/internal/profile/doorbell"
	"gsiw/reset"
	"gsiw/verbs"
)

// sendQueue is a nic.SendRing. It goes by the head alone: the
// ibv_wr_* interface sets a WQE's owner bit too soon, or to the wrong value.
type sendQueue struct {
	wqes     dma.Reader
	ext      dma.Reader // the segments and inline data that do not fit in a WQE
	record   dma.Record
	page     *arena.Region  // for direct WQEs, or nil
	word     *doorbell.Word // of that page
	doorbell *reset.Doorbell
	ud, xrc  bool
	env      *profile.Env

	rung, head       uint16 // the latest head that was found, and that got through
	fetched, retired uint32
	last, lastExt    []byte // of the latest request, for Dump
}

// Probe and Look implement doorbell.Queue.
func (q *sendQueue) Probe() (uint64, bool) { return q.record.Addr, true }
func (q *sendQueue) Look(b []byte) bool    { return b != nil && q.ring(binary.LittleEndian.Uint16(b)) }

// pushed takes the first word of the direct-WQE page. A single request is copied
// there whole, and a list rings an ordinary doorbell there. The copy may be half
// written, so the WQE is always taken from the ring.
func (q *sendQueue) pushed(word uint64) {
	head := doorbellHead
	if wqeDirect.Of(word) != 0 {
		head = wqeHead
	}
	q.ring(uint16(head.Of(word)))
}

// ring rings the doorbell if head is news, and reports whether it was.
func (q *sendQueue) ring(head uint16) bool {
	if head == q.rung {
		return false
	}
	q.rung = head
	q.doorbell.Ring(uint64(head))
	return true
}

func (q *sendQueue) Rung(head uint64) {
	q.head = uint16(head)
	q.ext.Forget() // what was read ahead of the old head may have been unfinished
}

// takeRecord is how the kernel learns what to flush, whatever became of the doorbells.
func (q *sendQueue) takeRecord() {
	if head, err := q.record.Load32(); err == nil {
		q.ring(uint16(head))
		q.Rung(uint64(head))
	}
}

// waiting returns how many requests are posted and not yet fetched.
func (q *sendQueue) waiting() uint32 { return uint32(q.head - uint16(q.fetched)) }

// Unfetched counts those whose doorbell was dropped, too.
func (q *sendQueue) Unfetched() int { return int(q.rung - uint16(q.fetched)) }

func (q *sendQueue) Fetch(wr *verbs.SendWR) (bool, error) {
	n := q.waiting()
	if n == 0 {
		return false, nil
	}
	if posted := q.fetched - q.retired + n; posted > q.wqes.Len {
		return false, fmt.Errorf("a doorbell puts %d requests in a send queue of %d", posted, q.wqes.Len)
	}
	wqe, err := q.wqes.Entries(q.fetched, 1, n)
	if err != nil {
		return false, err
	}
	wr.ID = uint64(uint16(q.fetched))
	q.fetched++
	q.last, q.lastExt = wqe, nil
	return true, q.decode(wqe, wr)
}

func (q *sendQueue) Retire() bool {
	q.retired++
	return false
}

// Reset clears the record and the direct-WQE page, since the provider rewinds
// only its own indices.
func (q *sendQueue) Reset() {
	q.rung, q.head, q.fetched, q.retired = 0, 0, 0, 0
	q.wqes.Forget()
	if q.page != nil {
		q.word.Clear()
	}
	_ = q.record.Store32(0) // if this fails, so does every read of it
}

var sendFlags = []struct {
	theirs dma.Field
	ours   verbs.SendFlags
}{{wqeSignalled, verbs.Signaled}, {wqeFence, verbs.Fence}, {wqeSolicited, verbs.Solicited}}

// decode reads only the fields that apply: the rest are left over from the
// slot's earlier requests.
func (q *sendQueue) decode(wqe []byte, wr *verbs.SendWR) error {
	op, ok := sendOpcodes[wqeOpcode.Get(wqe)]
	if !ok {
		return fmt.Errorf("a send request has the unknown opcode %#x", wqeOpcode.Get(wqe))
	}
	wr.Opcode = op
	for _, f := range sendFlags {
		if f.theirs.IsSet(wqe) {
			wr.Flags |= f.ours
		}
	}
	if op == verbs.SendImm || op == verbs.WriteImm {
		wr.Imm = wqeImmOrKey.Get32(wqe)
	}
	if q.ud {
		wr.Dest = decodeDestination(wqe)
		return q.decodePayload(wqe, wr)
	}
	if q.xrc {
		wr.RemoteSRQ = xrcSRQN.Get32(wqe)
	}
	switch op {
	case verbs.Write, verbs.WriteImm, verbs.Read:
		wr.RKey, wr.RemoteAddr = decodeRemote(wqe)
	case verbs.SendInv:
		wr.Invalidate = verbs.Key(wqeImmOrKey.Get(wqe))
	case verbs.LocalInv:
		wr.Invalidate = verbs.Key(wqeImmOrKey.Get(wqe))
		return nil
	case verbs.BindWindow:
		wr.Bind = decodeBinding(wqe)
		return nil
	case verbs.CompareSwap, verbs.FetchAdd:
		return decodeAtomic(wqe, wr)
	}
	return q.decodePayload(wqe, wr)
}

func decodeRemote(wqe []byte) (verbs.Key, uint64) {
	return verbs.Key(rcRKey.Get(wqe)), rcRemoteAddr.Get(wqe)
}

func decodeDestination(wqe []byte) verbs.Destination {
	const ecnBits = 2
	return verbs.Destination{
		QPN:  verbs.QPN(udQPN.Get(wqe)),
		QKey: verbs.QKey(udQKey.Get(wqe)),
		Addr: verbs.AHAttr{
			Global:       true,
			DGID:         verbs.GID(wqe[udGIDOffset:]),
			SGIDIndex:    uint8(udGIDIndex.Get(wqe)),
			FlowLabel:    udFlowLabel.Get32(wqe),
			HopLimit:     uint8(udHopLimit.Get(wqe)),
			TrafficClass: uint8(udDSCP.Get(wqe) << ecnBits),
			SL:           uint8(udSL.Get(wqe)),
		},
	}
}

var bindRights = []struct {
	theirs dma.Field
	ours   verbs.Access
}{{bindRead, verbs.RemoteRead}, {bindWrite, verbs.RemoteWrite}, {bindAtomic, verbs.RemoteAtomic}}

func decodeBinding(wqe []byte) verbs.Binding {
	key := verbs.Key(wqeImmOrKey.Get(wqe))
	b := verbs.Binding{Window: key, NewKey: key, Length: bindLength.Get(wqe)}
	b.Region, b.Addr = decodeRemote(wqe)
	for _, r := range bindRights {
		if r.theirs.IsSet(wqe) {
			b.Access |= r.ours
		}
	}
	return b
}

func decodeAtomic(wqe []byte, wr *verbs.SendWR) error {
	const operandSize = 8
	if length := wqeLength.Get(wqe); length != operandSize {
		return fmt.Errorf("an atomic of %d bytes was posted, and the device does only those of %d", length, operandSize)
	}
	if n := wqeNumSGE.Get(wqe); n != 1 {
		return fmt.Errorf("an atomic has %d SGEs, and room for 1", n)
	}
	wr.RKey, wr.RemoteAddr = decodeRemote(wqe)
	wr.SGEs = appendSGEs(wr.SGEs, wqe[rcRoom:][:segmentSize])
	if wr.Opcode == verbs.CompareSwap {
		wr.CompareAdd, wr.Swap = atomicCompare.Get(wqe), atomicSwapOrAdd.Get(wqe)
	} else {
		wr.CompareAdd = atomicSwapOrAdd.Get(wqe)
	}
	return nil
}

func (q *sendQueue) decodePayload(wqe []byte, wr *verbs.SendWR) error {
	if wqeInline.IsSet(wqe) {
		wr.Flags |= verbs.Inline
		return q.decodeInline(wqe, wr)
	}
	n := wqeNumSGE.Get32(wqe)
	if most := q.env.Limits().MaxSGE; n > most {
		return fmt.Errorf("a send request has %d SGEs, and max_sge is %d", n, most)
	}
	var inWQE uint32
	if !q.ud {
		inWQE = min(n, rcSegments)
	}
	rest, err := q.extended(wqe, n-inWQE)
	if err != nil {
		return err
	}
	wr.SGEs = appendSGEs(appendSGEs(wr.SGEs, wqe[rcRoom:][:inWQE*segmentSize]), rest)
	var total uint32
	for _, sge := range wr.SGEs {
		total += sge.Length
	}
	if length := wqeLength.Get32(wqe); length != total {
		return fmt.Errorf("a send request of %d bytes has SGEs for %d", length, total)
	}
	return nil
}

func (q *sendQueue) decodeInline(wqe []byte, wr *verbs.SendWR) error {
	length, room := wqeLength.Get32(wqe), wqe[rcRoom:]
	switch {
	case wqeExtInline.IsSet(wqe):
		var err error
		if room, err = q.extended(wqe, wqeNumSGE.Get32(wqe)); err != nil {
			return err
		}
		if len(room) > 0 && wqeExtStart.Get32(wqe)%q.ext.Len+wqeNumSGE.Get32(wqe) > q.ext.Len {
			q.env.Met(inlineOverruns)
		}
	case q.ud:
		length, room = udInlineLength.Get32(wqe), make([]byte, 0, segmentSize)
		for _, offset := range udInlineBytes {
			room = append(room, wqe[offset])
		}
	}
	if int(length) > len(room) {
		return fmt.Errorf("a send request has %d bytes inline, and room for %d", length, len(room))
	}
	wr.Data = append(wr.Data, room[:length]...)
	return nil
}

// extended returns the n slots that a request has in the extended ring. It reads
// ahead as if the waiting requests were like this one.
func (q *sendQueue) extended(wqe []byte, n uint32) (_ []byte, err error) {
	if n > 0 {
		q.lastExt, err = q.ext.Entries(wqeExtStart.Get32(wqe), n, n*(1+q.waiting()))
	}
	return q.lastExt, err
}

// appendSGEs decodes segments. Those of a receive are followed by empty ones,
// or on hip08 by endOfList and whatever was there before.
func appendSGEs(sges []verbs.SGE, segments []byte) []verbs.SGE {
	for ; len(segments) > 0; segments = segments[segmentSize:] {
		s := profile.Load[segment](segments)
		if s == endOfList {
			break
		}
		if s.Length > 0 {
			sges = append(sges, verbs.SGE{Addr: s.Addr, Length: s.Length, LKey: s.LKey})
		}
	}
	return sges
}
