package fault

import (
	"fmt"
	"slices"
	"strings"
)

// Verb is a uverbs or rdma_cm command: a call that reaches the kernel.
type Verb uint8

// The commands. The extended form of a command has the same Verb.
const (
	VerbOpenDevice Verb = 1 + iota
	VerbQueryDevice
	VerbQueryPort
	VerbQueryGID
	VerbAllocPD
	VerbDeallocPD
	VerbCreateAH
	VerbDestroyAH
	VerbRegMR
	VerbReregMR
	VerbAdviseMR
	VerbDeregMR
	VerbAllocMW
	VerbDeallocMW
	VerbCreateCompChannel
	VerbCreateCQ
	VerbResizeCQ
	VerbModifyCQ
	VerbReqNotifyCQ
	VerbDestroyCQ
	VerbCreateQP
	VerbQueryQP
	VerbModifyQP
	VerbDestroyQP
	VerbAttachMcast
	VerbDetachMcast
	VerbCreateSRQ
	VerbModifySRQ
	VerbQuerySRQ
	VerbDestroySRQ
	VerbDEVX // whatever of mlx5's DEVX has no other verb
	VerbOpenXRCD
	VerbCloseXRCD
	VerbOpenQP

	VerbCreateID
	VerbDestroyID
	VerbBindAddr
	VerbResolveAddr
	VerbResolveRoute
	VerbQueryRoute
	VerbListen
	VerbConnect
	VerbAccept
	VerbReject
	VerbDisconnect
	VerbInitQPAttr
	VerbGetCMEvent
	VerbSetOption
	VerbNotify
	VerbJoinMulticast
	VerbLeaveMulticast
	VerbMigrateID

	// NumVerbs is the length of an array indexed by Verb.
	NumVerbs
)

var verbNames = [NumVerbs]string{
	VerbOpenDevice: "open_device", VerbQueryDevice: "query_device", VerbQueryPort: "query_port",
	VerbQueryGID: "query_gid", VerbAllocPD: "alloc_pd", VerbDeallocPD: "dealloc_pd",
	VerbCreateAH: "create_ah", VerbDestroyAH: "destroy_ah", VerbRegMR: "reg_mr", VerbReregMR: "rereg_mr",
	VerbAdviseMR: "advise_mr", VerbDeregMR: "dereg_mr", VerbAllocMW: "alloc_mw", VerbDeallocMW: "dealloc_mw",
	VerbCreateCompChannel: "create_comp_channel", VerbCreateCQ: "create_cq", VerbResizeCQ: "resize_cq",
	VerbModifyCQ: "modify_cq", VerbReqNotifyCQ: "req_notify_cq", VerbDestroyCQ: "destroy_cq",
	VerbCreateQP: "create_qp", VerbQueryQP: "query_qp", VerbModifyQP: "modify_qp", VerbDestroyQP: "destroy_qp",
	VerbAttachMcast: "attach_mcast", VerbDetachMcast: "detach_mcast", VerbCreateSRQ: "create_srq",
	VerbModifySRQ: "modify_srq", VerbQuerySRQ: "query_srq", VerbDestroySRQ: "destroy_srq", VerbDEVX: "devx",
	VerbOpenXRCD: "open_xrcd", VerbCloseXRCD: "close_xrcd", VerbOpenQP: "open_qp",

	VerbCreateID: "rdma_create_id", VerbDestroyID: "rdma_destroy_id", VerbBindAddr: "rdma_bind_addr",
	VerbResolveAddr: "rdma_resolve_addr", VerbResolveRoute: "rdma_resolve_route",
	VerbQueryRoute: "rdma_query_route", VerbListen: "rdma_listen", VerbConnect: "rdma_connect",
	VerbAccept: "rdma_accept", VerbReject: "rdma_reject", VerbDisconnect: "rdma_disconnect",
	VerbInitQPAttr: "rdma_init_qp_attr", VerbGetCMEvent: "rdma_get_cm_event", VerbSetOption: "rdma_set_option",
	VerbNotify: "rdma_notify", VerbJoinMulticast: "rdma_join_multicast",
	VerbLeaveMulticast: "rdma_leave_multicast", VerbMigrateID: "rdma_migrate_id",
}

// verbAliases holds the kernel's names for commands, and library calls that
// come down to one command.
var verbAliases = map[string]Verb{
	"get_context": VerbOpenDevice, "alloc_context": VerbOpenDevice, "query_gid_table": VerbQueryGID,
	"reg_mr_iova": VerbRegMR, "reg_mr_iova2": VerbRegMR, "create_ah_from_wc": VerbCreateAH,
	"bind": VerbBindAddr, "bind_ip": VerbBindAddr, "resolve_ip": VerbResolveAddr, "query": VerbQueryRoute,
	"get_event": VerbGetCMEvent, "join_mcast": VerbJoinMulticast, "leave_mcast": VerbLeaveMulticast,
}

// providerCalls are the calls that no command can fail, with what to use instead.
var providerCalls = map[string]string{
	"post_send": "wc-error or stall", "wr_complete": "wc-error or stall", "bind_mw": "wc-error,op=bind_mw",
	"post_recv": "wc-error,op=recv or rnr", "post_srq_recv": "wc-error,op=recv or rnr",
	"poll_cq": "wc-error or cq-overrun", "start_poll": "wc-error or cq-overrun", "next_poll": "wc-error or cq-overrun",
}

func (v Verb) String() string {
	if v == 0 {
		return "command"
	} else if v >= NumVerbs {
		return fmt.Sprint(uint8(v))
	}
	return verbNames[v]
}

// ParseVerb reads a command's name, with or without ibv_ or rdma_ before it.
func ParseVerb(word string) (Verb, error) {
	name := strings.TrimSuffix(fold(word, "ibv_", "rdma_"), "_ex")
	if instead, ok := providerCalls[name]; ok {
		return 0, fmt.Errorf("%q works on queues in the program's own memory, so the device cannot make the call fail; use %s", word, instead)
	}
	if v, ok := verbAliases[name]; ok {
		return v, nil
	}
	i := slices.IndexFunc(verbNames[1:], func(n string) bool { return n == name || n == "rdma_"+name })
	if i < 0 {
		return 0, choiceError("verb", word, verbNames[1:])
	}
	return Verb(1 + i), nil
}
