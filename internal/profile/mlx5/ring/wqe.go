package ring

import (
	"errors"
	"fmt"
	"syscall"

	"gsiw/internal/profile/mlx5/prm"
	"gsiw/internal/trace"
	"gsiw/verbs"
)

// operations is prm.Opcodes backwards. A UMR counts as a bind until it is read.
var operations = func() (table [1 << 8]struct {
	verbs.Opcode
	known bool
}) {
	for op, code := range prm.Opcodes {
		if op != verbs.LocalInv {
			table[code].Opcode, table[code].known = op, true
		}
	}
	return table
}()

// Service says what follows the control segment in the WQEs of a queue.
type Service struct {
	Type     verbs.QPType
	Ethernet bool
}

// parser takes a send WQE apart, one segment after another.
type parser struct {
	Service
	keys  map[uint32]*Key // by their index
	remap remap           // if it is a UMR for one of those
	rest  []byte
	short bool         // a segment was missing
	dump  *trace.Entry // if not nil, gets each segment
}

var missing [prm.BlockSize]byte

// take returns the next segment, or zeros if the WQE has ended.
func (p *parser) take(l *prm.Layout) []byte {
	if len(p.rest) < l.Size {
		p.short, p.rest = true, nil
		return missing[:l.Size]
	}
	return p.cut(&l.Layout, l.Size)
}

func (p *parser) cut(l *trace.Layout, size int) (segment []byte) {
	segment, p.rest = p.rest[:size], p.rest[size:]
	if p.dump != nil {
		p.dump.Add(l, segment)
	}
	return segment
}

var errShort = errors.New("a send request is too short for the segments of its opcode")

func (p *parser) request(wr *verbs.SendWR) error {
	control := p.take(prm.Control)
	op := operations[prm.ControlOpcode.Get(control)]
	if !op.known {
		return fmt.Errorf("a send request has the unknown opcode %#x", prm.ControlOpcode.Get(control))
	}
	wr.Opcode, wr.Flags = op.Opcode, sendFlags(control)
	err := p.operands(wr, prm.ControlImmOrKey.Get(control))
	if p.short {
		return errShort
	}
	return err
}

func sendFlags(control []byte) (flags verbs.SendFlags) {
	if prm.ControlSignalled.IsSet(control) {
		flags |= verbs.Signaled
	}
	if prm.ControlSolicited.IsSet(control) {
		flags |= verbs.Solicited
	}
	if prm.ControlFence.Get(control) > prm.SmallFence {
		flags |= verbs.Fence
	}
	return flags
}

func (p *parser) operands(wr *verbs.SendWR, immOrKey uint32) error {
	switch wr.Opcode {
	case verbs.Nop:
		return nil
	case verbs.BindWindow:
		return p.umr(wr, verbs.Key(immOrKey))
	case verbs.SendImm, verbs.WriteImm:
		wr.Imm = immOrKey
	case verbs.SendInv:
		wr.Invalidate = verbs.Key(immOrKey)
	}
	p.destination(wr)
	switch wr.Opcode {
	case verbs.Write, verbs.WriteImm, verbs.Read:
		p.remote(wr)
	case verbs.CompareSwap:
		p.remote(wr)
		operands := p.take(prm.Atomic)
		wr.Swap, wr.CompareAdd = prm.AtomicSwapOrAdd.Get(operands), prm.AtomicCompare.Get(operands)
	case verbs.FetchAdd:
		p.remote(wr)
		wr.CompareAdd = prm.AtomicSwapOrAdd.Get(p.take(prm.Atomic))
	}
	return p.payload(wr)
}

func (p *parser) remote(wr *verbs.SendWR) {
	remote := p.take(prm.Remote)
	wr.RemoteAddr, wr.RKey = prm.RemoteAddr.Get(remote), verbs.Key(prm.RemoteKey.Get(remote))
}

func (p *parser) destination(wr *verbs.SendWR) {
	switch p.Type {
	case verbs.UD:
		av := p.take(prm.AV)
		wr.Dest = verbs.Destination{QPN: verbs.QPN(prm.AVQPN.Get(av)), QKey: verbs.QKey(prm.AVQKey.Get(av)), Addr: p.address(av)}
	case verbs.XRCSend:
		wr.RemoteSRQ = prm.XRCSRQ.Get(p.take(prm.XRC))
	case verbs.DCI:
		av := p.take(prm.AV)
		wr.Dest = verbs.Destination{QPN: verbs.QPN(prm.AVQPN.Get(av)), DCKey: prm.AVDCKey.Get(av), Addr: p.address(av)}
	}
}

// address decodes an address vector, with its second part if it has one.
func (p *parser) address(av []byte) verbs.AHAttr {
	a := verbs.AHAttr{SL: prm.AVSL.Get8(av)}
	if p.Ethernet {
		a.SL >>= 1
	} else {
		a.DLID = verbs.LID(prm.AVDLID.Get(av))
	}
	if !prm.AVExtended.IsSet(av) {
		return a
	}
	route := p.take(prm.Route)
	if a.Global = p.Ethernet || prm.RouteGRH.IsSet(route); a.Global {
		a.DGID, a.SGIDIndex, a.FlowLabel = prm.RouteDGID.Get(route), prm.RouteSGIDIndex.Get8(route), prm.RouteFlowLabel.Get(route)
		a.HopLimit, a.TrafficClass = prm.RouteHopLimit.Get8(route), prm.RouteTrafficClass.Get8(route)
	}
	return a
}

// payload takes the data segments, which fill the rest of the WQE.
func (p *parser) payload(wr *verbs.SendWR) error {
	var length uint64
	for len(p.rest) > 0 {
		if !prm.InlineFlag.IsSet(p.rest) {
			sge := pointer(p.take(prm.Pointer))
			wr.SGEs, length = append(wr.SGEs, sge), length+uint64(sge.Length)
			continue
		}
		n := int(prm.InlineLength.Get(p.take(prm.Inline)))
		switch {
		case n > len(p.rest):
			return fmt.Errorf("a send request has %d bytes inline, and room for %d", n, len(p.rest))
		case len(wr.SGEs) > 0:
			return errors.New("a send request has inline data after a pointer, and the device takes it only before them")
		}
		padding := (len(p.rest) - n) % prm.UnitSize
		wr.Data, length = append(wr.Data, p.cut(trace.InlineData, n)...), length+uint64(n)
		p.rest = p.rest[padding:]
	}
	switch {
	case length > 1<<prm.LogMaxMessage:
		return verbs.Errorf(syscall.EMSGSIZE, "a message of %d bytes is above the port's max_msg_sz of %d", length, 1<<prm.LogMaxMessage)
	case len(wr.Data) == 0:
	case len(wr.SGEs) == 0:
		wr.Flags |= verbs.Inline
	default:
		wr.Flags |= verbs.Prefixed
	}
	return nil
}

func pointer(b []byte) verbs.SGE {
	return verbs.SGE{Addr: prm.PointerAddr.Get(b), Length: prm.PointerLength.Get(b), LKey: verbs.Key(prm.PointerKey.Get(b))}
}

// umr binds, unbinds or invalidates a window or an indirect key.
func (p *parser) umr(wr *verbs.SendWR, window verbs.Key) error {
	control, key := p.take(prm.UMR), p.take(prm.Key)
	b := verbs.Binding{Window: window, NewKey: verbs.Key(prm.KeyTag.Get(key))}
	switch free := prm.KeyFree.IsSet(key); {
	case free && prm.UMRCheckQPN.IsSet(control):
		wr.Opcode, wr.Invalidate = verbs.LocalInv, window
		return nil
	case free:
		if k := p.keys[window.Index()]; k != nil {
			b = k.binding(&mapping{}, key)
		}
		wr.Bind = b
		return nil
	case !prm.UMRInline.IsSet(control):
		return errors.New("a UMR does not have its entries inline")
	case p.keys[window.Index()] != nil:
		return p.fill(wr, p.keys[window.Index()], control, key)
	}
	target, start := pointer(p.take(prm.Pointer)), prm.KeyStart.Get(key)
	b.Region, b.Addr, b.Length, b.Access = target.LKey, target.Addr, prm.KeyLength.Get(key), prm.KeyRights.Get(key)
	if start != b.Addr {
		b.Access |= verbs.ZeroBased
	}
	if b.Length != uint64(target.Length) || start != b.Addr && start != 0 {
		return errors.New("a UMR binds a window to more than one range, or at another address")
	}
	wr.Bind = b
	return nil
}

// fill takes a UMR that gives an indirect key its entries.
func (p *parser) fill(wr *verbs.SendWR, k *Key, control, context []byte) error {
	size := int(prm.UMRUnits.Get(control)) * prm.UnitSize
	if size > len(p.rest) {
		return errShort
	}
	entries := p.rest[:size]
	for range size / prm.UnitSize {
		p.take(prm.Pointer)
	}
	change, err := k.plan(control, context, entries)
	if err == nil {
		p.remap, wr.Bind = change, k.binding(&change.to, context)
	}
	return err
}
