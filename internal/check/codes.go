package check

import (
	"fmt"
	"slices"
	"strings"
)

// Code names a kind of finding. Codes are stable: users keep them in --allow.
type Code string

// The codes.
const (
	BufferChanged    Code = "buffer-changed"
	BuffersOverlap   Code = "buffers-overlap"
	UsedEarly        Code = "used-early"
	RegionStale      Code = "region-stale"
	ForkUnprotected  Code = "fork-unprotected"
	NeverSignalled   Code = "never-signalled"
	CQTooSmall       Code = "cq-too-small"
	OverLimit        Code = "over-limit"
	PSNMismatch      Code = "psn-mismatch"
	MTUMismatch      Code = "mtu-mismatch"
	TooManyReads     Code = "too-many-reads"
	WrongPeer        Code = "wrong-peer"
	GIDUnroutable    Code = "gid-unroutable"
	AccessDisabled   Code = "access-disabled"
	ReceiveLate      Code = "receive-late"
	ReceiveTooSmall  Code = "receive-too-small"
	MissingFence     Code = "missing-fence"
	OrderAcrossQPs   Code = "order-across-qps"
	RelaxedOrder     Code = "relaxed-order"
	WakeupLost       Code = "wakeup-lost"
	EventNotAcked    Code = "event-not-acked"
	EndedInUse       Code = "ended-in-use"
	DestroyIgnored   Code = "destroy-ignored"
	KeyMixup         Code = "key-mixup"
	AtomicMisaligned Code = "atomic-misaligned"
)

// Rule describes a code, for `gsiwd checks` and the manual.
type Rule struct {
	Code Code
	// Severity is the worst that its findings have.
	Severity    Severity
	Summary     string
	Explanation string
	// Advice says what a NIC would do, and how to mend the program. Each finding repeats it.
	Advice       string
	Wrong, Right string // C, in outline
}

// Rules lists every code.
var Rules = []Rule{{
	Code: BufferChanged, Severity: Error,
	Summary: "the program stored to a buffer that the NIC owned",
	Explanation: "A buffer belongs to the NIC from the post until its completion is polled, or that of a later request on the " +
		"same send queue, or until the QP is destroyed. It is an error if the request had not run yet. It is a warning if the " +
		"data had left already, if the buffer is that of a receive, or if the request is a plain write, which may mean to copy " +
		"whatever is there.",
	Advice: "A NIC may send or leave either content. Reuse a buffer only after polling its completion, or send it inline.",
	Wrong:  "post_send(buf);\nfill(buf);\npoll(cq);",
	Right:  "post_send(buf);\npoll(cq);\nfill(buf);",
}, {
	Code: BuffersOverlap, Severity: Warning,
	Summary: "two outstanding requests share memory that one of them writes",
	Explanation: "The target of a receive or read overlaps another target, or the source of a send or write. " +
		"Benchmarks do that on purpose, since they never look at the data.",
	Advice: "A NIC may fill one while the other is still in use. Give each outstanding request bytes of its own.",
	Wrong:  "post_recv(buf, 256);\npost_recv(buf + 128, 256);",
	Right:  "post_recv(buf, 256);\npost_recv(buf + 256, 256);",
}, {
	Code: UsedEarly, Severity: Warning,
	Summary: "the program failed after a pause that stood in for a completion",
	Explanation: "No device can see a load. So data is kept back while the program sleeps, and this is reported if the program " +
		"then ends without cleaning up, and the run fails.",
	Advice: "A NIC may place data as late as its completion. Poll for that before looking at the buffer.",
	Wrong:  "post_read(buf);\nusleep(1000);\nuse(buf);",
	Right:  "post_read(buf);\npoll(cq);\nuse(buf);",
}, {
	Code: RegionStale, Severity: Error,
	Summary: "a region was used after its pages had gone",
	Explanation: "Pages under a region were unmapped, moved, replaced or discarded, as free and realloc may do. That is reported " +
		"when those bytes are next used, since caches of registrations deregister lazily. On-demand regions follow the address space, and are exempt.",
	Advice: "A NIC goes on using the old pages, which the program no longer sees. Deregister before freeing, and register again.",
	Wrong:  "munmap(buf, n);\nbuf = mmap(buf, n, ...);\npost_send(buf, mr->lkey);",
	Right:  "ibv_dereg_mr(mr);\nmunmap(buf, n);\nbuf = mmap(buf, n, ...);\nmr = ibv_reg_mr(pd, buf, n, access);",
}, {
	Code: ForkUnprotected, Severity: Error,
	Summary: "the program forked with regions that the kernel does not protect",
	Explanation: "Before Linux 5.12, fork made registered pages copy-on-write. This is reported only with a device that has " +
		"`without=copy_on_fork`, and then even without `--check`.",
	Advice: "After the parent's next store the NIC is left with the child's page. Call ibv_fork_init first, or set RDMAV_FORK_SAFE.",
	Wrong:  "ibv_reg_mr(pd, buf, n, access);\nfork();",
	Right:  "ibv_fork_init();\nibv_reg_mr(pd, buf, n, access);\nfork();",
}, {
	Code: NeverSignalled, Severity: Error,
	Summary: "a send queue was filled with unsignalled requests",
	Explanation: "Providers for hardware free the slots of a send queue only when a completion is polled. It is a warning when " +
		"such a queue is full, and an error when rxe or siw has taken one request more.",
	Advice: "On a NIC every further post fails with ENOMEM. Signal at least one request in max_send_wr, and poll its completion.",
	Wrong:  "for (i = 0; i < n; i++)\n    post_send(0);",
	Right:  "for (i = 1; i <= n; i++) {\n    post_send(i % depth ? 0 : IBV_SEND_SIGNALED);\n    if (i % depth == 0)\n        poll(cq);\n}",
}, {
	Code: CQTooSmall, Severity: Warning,
	Summary: "a burst or a flush would overrun a CQ",
	Explanation: "The posted receives, the outstanding send requests and the completions not yet polled are more than the CQ holds. " +
		"Unsignalled requests count, as a flush completes them too.",
	Advice: "An overrun loses completions and stops every QP on the CQ. Size it for all the queues that complete to it.",
	Wrong:  "cq = ibv_create_cq(ctx, 8, ...);\npost_receives(256);",
	Right:  "cq = ibv_create_cq(ctx, max_send_wr + max_recv_wr, ...);\npost_receives(256);",
}, {
	Code: OverLimit, Severity: Warning,
	Summary: "a queue was used beyond the size that the program asked for",
	Explanation: "There were more requests, SGEs or inline bytes than the queue was made for, or a read was posted with a max_rd_atomic of 0. " +
		"Providers for hardware round a size up before the device hears of it, so rxe and siw show the most.",
	Advice: "This NIC happened to have the room, and another refuses the post. Ask for all that is used.",
	Wrong:  "init.cap.max_inline_data = 0;\npost_send(16, IBV_SEND_INLINE);",
	Right:  "init.cap.max_inline_data = 16;\npost_send(16, IBV_SEND_INLINE);",
}, {
	Code: PSNMismatch, Severity: Error,
	Summary:     "one end's sq_psn is not the other's rq_psn",
	Explanation: "It is a warning when the two RC QPs connect, and an error once a request goes that way.",
	Advice:      "A NIC acknowledges requests that are behind without carrying them out, and refuses those ahead. Exchange the PSNs.",
	Wrong:       "attr.rq_psn = mine.psn;\nattr.sq_psn = mine.psn;",
	Right:       "attr.rq_psn = theirs.psn;\nattr.sq_psn = mine.psn;",
}, {
	Code: MTUMismatch, Severity: Error,
	Summary:     "the two ends have different path MTUs",
	Explanation: "It is a warning when they connect, and an error once a message is longer than the smaller.",
	Advice:      "A NIC refuses packets of the wrong size. Exchange the MTUs, and give both ends the smaller.",
	Wrong:       "attr.path_mtu = port.active_mtu;",
	Right:       "attr.path_mtu = MIN(port.active_mtu, theirs.active_mtu);",
}, {
	Code: TooManyReads, Severity: Error,
	Summary:     "one end may start more reads and atomics than the other takes",
	Explanation: "It is a warning when they connect, and an error once that many are outstanding.",
	Advice:      "A NIC ends the connection when too many arrive together. Keep max_rd_atomic within the peer's max_dest_rd_atomic.",
	Wrong:       "attr.max_rd_atomic = 8;",
	Right:       "attr.max_rd_atomic = MIN(8, theirs.max_dest_rd_atomic);",
}, {
	Code: WrongPeer, Severity: Warning,
	Summary: "a QP sends to one that will not listen to it",
	Explanation: "The other QP does not exist, is of another type, is connected to a different QP or address, uses the other version " +
		"of RoCE, or has another Q_Key.",
	Advice: "A NIC drops such packets in silence. Check what the two ends tell each other.",
	Wrong:  "attr.dest_qp_num = qp->qp_num;",
	Right:  "attr.dest_qp_num = theirs.qp_num;",
}, {
	Code: GIDUnroutable, Severity: Warning,
	Summary: "a QP was connected with a GID that no router forwards",
	Explanation: "The GID is link-local or of RoCE v1, though the port has a better one. This is reported where the table is " +
		"laid out as a card's, as with `gids=v1+v2`, since that is where a fixed index goes wrong.",
	Advice: "It works only within one Ethernet segment. Look through the GID table for a RoCE v2 entry with a routable address.",
	Wrong:  "attr.ah_attr.grh.sgid_index = 1;",
	Right:  "attr.ah_attr.grh.sgid_index = find_gid(IBV_GID_TYPE_ROCE_V2, AF_INET);",
}, {
	Code: AccessDisabled, Severity: Warning,
	Summary:     "a request needs a right that the peer's QP does not give",
	Explanation: "A remote write, read or atomic needs its flag in the QP's qp_access_flags, as well as in the region's.",
	Advice:      "A NIC refuses the request and stops both QPs. Add the flag when the peer moves to INIT.",
	Wrong:       "attr.qp_access_flags = 0;",
	Right:       "attr.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;",
}, {
	Code: ReceiveLate, Severity: Warning,
	Summary: "a message could arrive before its receive was posted",
	Explanation: "The QP had no receive when it was connected, its program has sent nothing since it posted one, and the sender does " +
		"not retry for ever, as on iWARP it never does. A barrier over TCP is not seen: allow the code if the program has one.",
	Advice: "With a quicker peer the connection fails. Post receives before connecting or accepting, or set rnr_retry to 7.",
	Wrong:  "rdma_accept(id, &param);\npost_recv(buf);",
	Right:  "post_recv(buf);\nrdma_accept(id, &param);",
}, {
	Code: ReceiveTooSmall, Severity: Warning,
	Summary:     "a message was longer than its receive",
	Explanation: "On UD a receive needs 40 bytes for the network header, besides the message.",
	Advice:      "A NIC fails the receive, and stops a connected QP. Size each receive for the longest message.",
	Wrong:       "post_recv(ud, buf, size);",
	Right:       "post_recv(ud, buf, 40 + size);",
}, {
	Code: MissingFence, Severity: Error,
	Summary: "a request depends on an earlier read or atomic, and has no fence",
	Explanation: "It is an error if the request sends bytes that the read has yet to bring. It is a warning if it writes what the " +
		"read is reading, or if the peer changed those bytes once the request had arrived.",
	Advice: "A NIC starts later requests while a read is outstanding. Add IBV_SEND_FENCE, or poll the read's completion first.",
	Wrong:  "post_read(buf);\npost_send(buf, 0);",
	Right:  "post_read(buf);\npost_send(buf, IBV_SEND_FENCE);",
}, {
	Code: OrderAcrossQPs, Severity: Error,
	Summary: "requests on different QPs depend on their order",
	Explanation: "It is an error if one QP sends bytes that a read on another has yet to bring. It is a warning if two QPs reach the " +
		"same remote bytes at once, or if the run failed just after a request had overtaken a write on another QP.",
	Advice: "A NIC serves its QPs in any order, fenced or not. Poll the first completion before posting the second request, or use one QP.",
	Wrong:  "post_write(qp1, data);\npost_send(qp2, done);",
	Right:  "post_write(qp1, data);\npoll(cq1);\npost_send(qp2, done);",
}, {
	Code: RelaxedOrder, Severity: Warning,
	Summary: "the program failed after the end of a write had landed first",
	Explanation: "In a region with IBV_ACCESS_RELAXED_ORDERING the last bytes of a write are placed before the rest. This is " +
		"reported if the program then ends without cleaning up, and the run fails.",
	Advice: "With relaxed ordering a NIC places bytes in any order. Wait for a completion, or for a flag in a region without it.",
	Wrong:  "while (!buf[n - 1])\n    ;\nuse(buf);",
	Right:  "poll(cq); /* of a write with immediate data */\nuse(buf);",
}, {
	Code: WakeupLost, Severity: Warning,
	Summary: "the program waits for an event while its CQ holds a completion",
	Explanation: "The CQ was armed after the completion came, and not polled again, or it was not armed at all. Some cards raise an " +
		"event for a completion that is there already, and the specification does not ask for that.",
	Advice: "A NIC raises an event only for a completion that follows the arming. Arm, poll until the CQ is empty, and only then wait.",
	Wrong:  "drain(cq);\nibv_req_notify_cq(cq, 0);\nibv_get_cq_event(channel, ...);",
	Right:  "ibv_req_notify_cq(cq, 0);\nif (!drain(cq))\n    ibv_get_cq_event(channel, ...);",
}, {
	Code: EventNotAcked, Severity: Error,
	Summary:     "a destroy waits for an event that was never acknowledged",
	Explanation: "This covers completion events, asynchronous ones and those of rdma_cm. It is a warning while another thread could still acknowledge it.",
	Advice:      "On any NIC the call never returns. Acknowledge every event that was read before destroying its object.",
	Wrong:       "ibv_get_cq_event(channel, &cq, &context);\nibv_destroy_cq(cq);",
	Right:       "ibv_get_cq_event(channel, &cq, &context);\nibv_ack_cq_events(cq, 1);\nibv_destroy_cq(cq);",
}, {
	Code: EndedInUse, Severity: Error,
	Summary: "a region, window or address handle ended while a request needed it",
	Explanation: "It is a warning when the object ends, as many programs do that on their way out, and when the peer's request is " +
		"refused for it. It is an error when one of the program's own requests fails for it.",
	Advice: "A NIC fails the request and stops the QP. Poll the completions, or destroy the QP, first.",
	Wrong:  "ibv_dereg_mr(mr);\nibv_destroy_qp(qp);",
	Right:  "ibv_destroy_qp(qp);\nibv_dereg_mr(mr);",
}, {
	Code: DestroyIgnored, Severity: Warning,
	Summary:     "a destroy failed, and was never made good",
	Explanation: "The object was still there when the program closed the device or ended.",
	Advice:      "The object stays, with its memory pinned, until the device is closed. Destroy what uses it first, and check the result.",
	Wrong:       "ibv_destroy_cq(cq);\nibv_destroy_qp(qp);",
	Right:       "ibv_destroy_qp(qp);\nibv_destroy_cq(cq);",
}, {
	Code: KeyMixup, Severity: Error,
	Summary:     "an lkey was used as an rkey, or the other way round",
	Explanation: "Most cards make the two equal. Under `--check` they differ, so the request fails too.",
	Advice:      "A NIC whose keys differ refuses the request. Put the lkey in SGEs, and give the peer the rkey.",
	Wrong:       "tell_peer(buf, mr->lkey);",
	Right:       "tell_peer(buf, mr->rkey);",
}, {
	Code: AtomicMisaligned, Severity: Error,
	Summary:     "the remote address of an atomic is not a multiple of 8",
	Explanation: "The rxe provider refuses such a post itself, so there the device never sees it.",
	Advice:      "A NIC refuses the request and stops both QPs. Align the counter.",
	Wrong:       "wr.wr.atomic.remote_addr = base + 4;",
	Right:       "wr.wr.atomic.remote_addr = base + 8;",
}}

// Manual returns all that there is to say of a code, as text that is Markdown too.
func (r Rule) Manual() string {
	const indent = "\n    "
	summary := strings.ToUpper(r.Summary[:1]) + r.Summary[1:] + ". "
	return wrap(summary+r.Explanation) + "\n\n" + wrap(r.Advice) + "\n" +
		strings.ReplaceAll("\n/* wrong */\n"+r.Wrong, "\n", indent) + "\n" +
		strings.ReplaceAll("\n/* right */\n"+r.Right, "\n", indent) + "\n"
}

func wrap(text string) string {
	const width = 100
	lines := []string{""}
	for word := range strings.FieldsSeq(text) {
		if last := &lines[len(lines)-1]; len(*last)+len(word) < width {
			*last = strings.TrimPrefix(*last+" "+word, " ")
		} else {
			lines = append(lines, word)
		}
	}
	return strings.Join(lines, "\n")
}

// Lookup returns the rule of a code, or an error that lists the codes.
func Lookup(code string) (Rule, error) {
	folded := Code(strings.ReplaceAll(strings.ToLower(strings.TrimSpace(code)), "_", "-"))
	if i := slices.IndexFunc(Rules, func(r Rule) bool { return r.Code == folded }); i >= 0 {
		return Rules[i], nil
	}
	return Rule{}, fmt.Errorf("unknown code %q; choose from %s", code, strings.Join(Codes(), ", "))
}

// Codes returns the names of the codes.
func Codes() (names []string) {
	for _, r := range Rules {
		names = append(names, string(r.Code))
	}
	return names
}
