package fault

import (
	"strings"

	"gsiw/verbs"
)

// Op is a set of operations and packet kinds. An event has one; a rule may
// name several. The packets of a request have that request's Op.
type Op uint32

// The operations and packet kinds.
const (
	OpSend Op = 1 << iota
	OpSendImm
	OpSendInv
	OpWrite
	OpWriteImm
	OpRead
	OpCompareSwap
	OpFetchAdd
	OpAtomicWrite
	OpFlush
	OpLocalInv
	OpBindWindow

	OpRecv // a message has arrived and needs a receive

	OpAck
	OpNAK
	OpRNR
	OpReadResponse
	OpAtomicAck
	OpTerminate

	OpCMReq
	OpCMRep
	OpCMRTU
	OpCMRej
	OpCMMRA
	OpCMDreq
	OpCMDrep
	OpCMSIDRReq
	OpCMSIDRRep
)

// The families.
const (
	OpRequest = OpRecv - OpSend
	OpCM      = OpCMSIDRRep<<1 - OpCMReq

	opLocal   = OpLocalInv | OpBindWindow // requests that send nothing
	opPackets = (OpCMSIDRRep<<1 - 1) &^ (OpRecv | opLocal)
)

// opNames lists each family before its members, so that String prefers it.
var opNames = []struct {
	name string
	op   Op
}{
	{"request", OpRequest},
	{"send", OpSend | OpSendImm | OpSendInv}, {"send_plain", OpSend}, {"send_imm", OpSendImm}, {"send_inv", OpSendInv},
	{"write", OpWrite | OpWriteImm}, {"write_plain", OpWrite}, {"write_imm", OpWriteImm},
	{"read", OpRead},
	{"atomic", OpCompareSwap | OpFetchAdd}, {"cmp_swap", OpCompareSwap}, {"fetch_add", OpFetchAdd},
	{"atomic_write", OpAtomicWrite}, {"flush", OpFlush}, {"local_inv", OpLocalInv}, {"bind_mw", OpBindWindow},
	{"recv", OpRecv},
	{"ack", OpAck}, {"nak", OpNAK}, {"rnr", OpRNR}, {"read_response", OpReadResponse},
	{"atomic_ack", OpAtomicAck}, {"terminate", OpTerminate},
	{"cm", OpCM}, {"cm_req", OpCMReq}, {"cm_rep", OpCMRep}, {"cm_rtu", OpCMRTU}, {"cm_rej", OpCMRej},
	{"cm_mra", OpCMMRA}, {"cm_dreq", OpCMDreq}, {"cm_drep", OpCMDrep},
	{"cm_sidr_req", OpCMSIDRReq}, {"cm_sidr_rep", OpCMSIDRRep},
}

// opAliases holds the spellings of ibv_wr_opcode and of the specification.
var opAliases = map[string]string{
	"send_with_imm": "send_imm", "send_with_inv": "send_inv", "write_with_imm": "write_imm",
	"atomic_cmp_and_swp": "cmp_swap", "atomic_fetch_and_add": "fetch_add", "receive": "recv",
	"nack": "nak", "rnr_nak": "rnr", "read_resp": "read_response",
	"req": "cm_req", "rep": "cm_rep", "rtu": "cm_rtu", "rej": "cm_rej", "mra": "cm_mra",
	"dreq": "cm_dreq", "drep": "cm_drep", "sidr_req": "cm_sidr_req", "sidr_rep": "cm_sidr_rep",
}

var requestOps = [256]Op{
	verbs.Send: OpSend, verbs.SendImm: OpSendImm, verbs.SendInv: OpSendInv,
	verbs.Write: OpWrite, verbs.WriteImm: OpWriteImm, verbs.Read: OpRead,
	verbs.CompareSwap: OpCompareSwap, verbs.FetchAdd: OpFetchAdd, verbs.AtomicWrite: OpAtomicWrite,
	verbs.LocalInv: OpLocalInv, verbs.BindWindow: OpBindWindow, verbs.Flush: OpFlush,
}

// OpOf returns the Op of a send work request and of its packets.
func OpOf(o verbs.Opcode) Op { return requestOps[o] }

func (o Op) String() string {
	var names []string
	for _, n := range opNames {
		if o&n.op == n.op {
			names = append(names, n.name)
			o &^= n.op
		}
	}
	return strings.Join(names, "+")
}

// ops returns what op= may name with this action.
func (a Action) ops() Op {
	switch {
	case a.Level() == LevelPacket:
		return opPackets
	case a == WCError || a == CQOverrun:
		return OpRequest | OpRecv
	}
	return OpRequest
}

// parseOp reads names joined by "+", each of which must meet allowed.
func parseOp(text string, allowed Op) (Op, error) {
	var choices []string
	byName := map[string]Op{}
	for _, n := range opNames {
		if n.op&allowed != 0 {
			choices = append(choices, n.name)
			byName[n.name] = n.op
		}
	}
	var set Op
	for word := range strings.SplitSeq(text, "+") {
		name := fold(word, "ibv_", "wr_", "wc_", "rdma_")
		if alias, ok := opAliases[name]; ok {
			name = alias
		}
		if byName[name] == 0 {
			return 0, choiceError("operation", word, choices)
		}
		set |= byName[name]
	}
	return set, nil
}
