package inject

import (
	"gsiw/internal/fault"
	"gsiw/internal/mad"
	"gsiw/internal/network"
	"gsiw/verbs"
	"gsiw/wire/iwarp"
	"gsiw/wire/rocev2"
)

var packetOps = [32]fault.Op{
	rocev2.SendFirst: fault.OpSend, rocev2.SendMiddle: fault.OpSend,
	rocev2.SendLast: fault.OpSend, rocev2.SendOnly: fault.OpSend,
	rocev2.SendLastImm: fault.OpSendImm, rocev2.SendOnlyImm: fault.OpSendImm,
	rocev2.SendLastInv: fault.OpSendInv, rocev2.SendOnlyInv: fault.OpSendInv,
	rocev2.WriteFirst: fault.OpWrite, rocev2.WriteMiddle: fault.OpWrite,
	rocev2.WriteLast: fault.OpWrite, rocev2.WriteOnly: fault.OpWrite,
	rocev2.WriteLastImm: fault.OpWriteImm, rocev2.WriteOnlyImm: fault.OpWriteImm,
	rocev2.ReadRequest: fault.OpRead, rocev2.AtomicWrite: fault.OpAtomicWrite, rocev2.Flush: fault.OpFlush,
	rocev2.CompareSwap: fault.OpCompareSwap, rocev2.FetchAdd: fault.OpFetchAdd,
	rocev2.ReadResponseFirst: fault.OpReadResponse, rocev2.ReadResponseMiddle: fault.OpReadResponse,
	rocev2.ReadResponseLast: fault.OpReadResponse, rocev2.ReadResponseOnly: fault.OpReadResponse,
	rocev2.Acknowledge: fault.OpAck, rocev2.AtomicAcknowledge: fault.OpAtomicAck,
}

var madOps = map[mad.Attr]fault.Op{
	mad.AttrREQ: fault.OpCMReq, mad.AttrMRA: fault.OpCMMRA, mad.AttrREJ: fault.OpCMRej,
	mad.AttrREP: fault.OpCMRep, mad.AttrRTU: fault.OpCMRTU,
	mad.AttrDREQ: fault.OpCMDreq, mad.AttrDREP: fault.OpCMDrep,
	mad.AttrSIDRReq: fault.OpCMSIDRReq, mad.AttrSIDRRep: fault.OpCMSIDRRep,
}

// packetOp returns what the rules know a packet as.
func packetOp(p *rocev2.Packet) fault.Op {
	op := p.Opcode.Op()
	switch {
	case p.SrcQPN == verbs.GSIQPN:
		m, err := mad.Parse(p.Payload)
		if err != nil {
			return 0
		}
		return madOps[m.Message.Attr()]
	case op == rocev2.Acknowledge && p.Syndrome.IsRNR():
		return fault.OpRNR
	case op == rocev2.Acknowledge && p.Syndrome.IsNAK():
		return fault.OpNAK
	}
	return packetOps[op]
}

var answerOps = map[iwarp.Opcode]fault.Op{
	iwarp.ReadResponse:   fault.OpReadResponse,
	iwarp.AtomicResponse: fault.OpAtomicAck,
	iwarp.Terminate:      fault.OpTerminate,
}

// frameOp is packetOp for one frame of a burst, or for its handshake message.
func frameOp(b *network.Burst, i int) fault.Op {
	if len(b.Frames) > 0 {
		if op, ok := answerOps[b.Frames[i].Opcode]; ok {
			return op
		}
		return fault.OpOf(b.Frames[i].Request)
	}
	var f iwarp.Frame
	switch _, err := f.Decode(b.Data); {
	case err != nil:
		return fault.OpTerminate // the one FPDU that the connection manager sends
	case f.Reject:
		return fault.OpCMRej
	case f.Reply:
		return fault.OpCMRep
	}
	return fault.OpCMReq
}
