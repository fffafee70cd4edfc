// Making and ending connections.
#include "cm.h"

#include <arpa/inet.h>

#define HANDSHAKE (IN(REQUEST_SENT) | IN(REQUEST_RECEIVED) | IN(REPLY_SENT) | IN(REPLY_RECEIVED))

// On Linux, an id that rejects while its own REQ or REP is unanswered goes on
// repeating that for a minute, and cannot be destroyed meanwhile.
#define UNANSWERED (IN(REQUEST_SENT) | IN(REPLY_SENT))

// On siw, a call on an id that waits for the MPA reply blocks until that comes.
static unsigned not_blocking(void) { return iwarp ? ~IN(REQUEST_SENT) : ANY_PHASE; }

static void tell_peer(struct end *e, unsigned phases)
{
	struct end *peer = e->peer;
	if (peer && is_in(peer, phases)) {
		if (peer->muted)
			peer->phase = ENDED, peer->reject_due = !iwarp;
		else
			peer->due++;
	}
}

static void expect_reject(struct end *e)
{
	if (!is_udp(e) || e->passive)
		tell_peer(e, HANDSHAKE);
	e->phase = ENDED;
}

// expect_close is for whatever ends an iWARP connection, which both sides hear of.
void expect_close(struct end *e)
{
	if (iwarp && e->phase == CONNECTED)
		e->due++, tell_peer(e, IN(CONNECTED));
}

static void expect_disconnect(struct end *e)
{
	if (iwarp) {
		expect_close(e);
	} else if (e->phase == CONNECTED && !is_udp(e)) {
		e->phase = DISCONNECT_SENT;
		tell_peer(e, IN(CONNECTED));
	} else if (e->phase == DISCONNECT_RECEIVED) {
		e->phase = ENDED;
		tell_peer(e, IN(DISCONNECT_SENT));
	}
}

static void release_qp(struct end *e, struct ibv_qp *qp)
{
	must(!ibv_destroy_qp(qp) && !ibv_destroy_cq(e->cq));
	void *buffer = e->mr->addr;
	must(!ibv_dereg_mr(e->mr));
	free(buffer);
	e->receives = 0;
}

static void leave_groups(struct end *e)
{
	if (e->joined[0])
		must(!rdma_leave_multicast(e->id, group_address(0)));
	e->joined[0] = 0;
}

void destroy_qp(struct end *e)
{
	leave_groups(e);
	release_qp(e, e->id->qp);
	e->id->qp = NULL, e->qpn = made_up_qpn();
}

void destroy_end(struct end *e)
{
	if (is_in(e, HANDSHAKE))
		expect_reject(e);
	else
		expect_disconnect(e);
	if (e->id->qp && (is_udp(e) || chance(70)))
		destroy_qp(e);
	struct ibv_qp *outlives = e->id->qp;
	result(rdma_destroy_id(e->id));
	if (outlives)
		release_qp(e, outlives);
	if (e->peer)
		e->peer->peer = NULL;
	drop(&ends, e);
	free(e);
}

static bool step_destroy_id(void)
{
	unsigned spent = IN(ENDED) | IN(DISCONNECT_SENT) | IN(DISCONNECT_RECEIVED);
	struct end *e = pick(chance(full(&ends) ? 70 : 20) ? not_blocking() : spent);
	if (!e)
		return false;
	name(e), destroy_end(e);
	return true;
}

static bool step_destroy_qp(void)
{
	struct end *e = pick(not_blocking());
	if (!e || !e->id->qp)
		return false;
	name(e), expect_close(e), destroy_qp(e);
	return true;
}

static const uint8_t *private_data(void)
{
	static uint8_t data[255];
	for (unsigned i = 0; i < sizeof data; i++)
		data[i] = i + 1;
	return data;
}

// siw's count of private data has 8 bits, and includes the 4 bytes of read depths.
static uint8_t draw_length(unsigned room)
{
	if (iwarp)
		return ONE_OF(0, 0, 1, 56, 251);
	return chance(8) ? room + 1 : ONE_OF(0, 0, 1, 20, room);
}

static struct rdma_conn_param *draw_param(struct end *e, unsigned room)
{
	static struct rdma_conn_param in_vain;
	struct rdma_conn_param *p = is_in(e, IN(ROUTE_RESOLVED) | IN(REQUEST_RECEIVED)) ? &e->offered : &in_vain;
	*p = (struct rdma_conn_param){private_data(), .qp_num = e->qpn};
	p->private_data_len = draw_length(room);
	p->responder_resources = ONE_OF(0, 1, 2, 4, 16, 16, RDMA_MAX_RESP_RES);
	p->initiator_depth = ONE_OF(0, 1, 2, 4, 16, 16, RDMA_MAX_INIT_DEPTH);
	p->flow_control = below(2);
	p->retry_count = ONE_OF(3, 7, 7, 200);
	p->rnr_retry_count = ONE_OF(0, 3, 7, 200);
	p->srq = chance(20);
	say(" data %u responder %u initiator %u flow %u retry %u rnr %u srq %u%s", p->private_data_len, p->responder_resources,
	    p->initiator_depth, p->flow_control, p->retry_count, p->rnr_retry_count, p->srq, e->id->qp ? "" : " without a QP");
	return p;
}

static bool qp_is_fresh(struct end *e)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;
	return !e->id->qp || (!ibv_query_qp(e->id->qp, &attr, IBV_QP_STATE, &init) && attr.qp_state <= IBV_QPS_RTR);
}

static void connect_end(struct end *e)
{
	if (result(rdma_connect(e->id, draw_param(e, is_udp(e) ? 180 : 56))))
		e->phase = REQUEST_SENT, e->due++, caller = e;
}

static bool step_connect(void)
{
	struct end *e = pick_mostly(IN(ROUTE_RESOLVED), ANY_PHASE);
	if (!e || !e->id->verbs || full(&ends))
		return false;
	// From a chosen port, TCP may connect to itself or meet an earlier connection.
	if (iwarp && e->phase == ROUTE_RESOLVED && (ntohs(rdma_get_src_port(e->id)) < 32768 || !qp_is_fresh(e)))
		return false;
	name(e), connect_end(e);
	return true;
}

static unsigned free_slots(void)
{
	struct end *e;
	unsigned n = SLOTS;
	EACH(e, ends)
		n--;
	return n;
}

// dial takes a new id all the way to its request.
static bool step_dial(void)
{
	struct end *listener = pick(IN(LISTENING)), *old = pick(IN(CONNECTED));
	if (!listener || free_slots() < 2)
		return false;
	struct end *e = new_client(listener);
	if (chance(iwarp ? 95 : 70))
		line("create_qp"), create_qp(e);

	// A QP that is connected twice has lost its first connection (IBA 12.9.8.3).
	bool stale = !iwarp && !is_udp(e) && !e->id->qp && old && !is_udp(old) && old->peer && old->peer->phase == CONNECTED && chance(40);
	uint32_t own = e->qpn;
	if (stale)
		e->qpn = old->qpn, line("with the QP of"), name(old);
	// Perhaps the listener goes with the request unread.
	bool unread = !stale && !strncmp(address_name(rdma_get_local_addr(listener->id)), "device/", 7) && chance(10);
	struct rdma_event_channel *aside = unread ? set_aside(listener) : NULL;
	line("connect"), connect_end(e);
	e->qpn = own;
	if (stale && caller)
		expect_disconnect(old->peer);
	if (unread) {
		if (caller)
			await_unread(aside);
		line("destroy"), name(listener), destroy_end(listener);
		rdma_destroy_event_channel(aside);
	}
	return true;
}

static bool step_accept(void)
{
	struct end *e = pick_mostly(IN(REQUEST_RECEIVED), ~HANDSHAKE);
	if (!e || !e->id->verbs || (iwarp && !qp_is_fresh(e) && e->phase == REQUEST_RECEIVED))
		return false;
	name(e);
	if (e->phase == REQUEST_RECEIVED && !e->id->qp && chance(iwarp ? 95 : 70))
		say(" create_qp"), create_qp(e), line("accept");
	bool reaches_kernel = is_udp(e) || qp_is_fresh(e);
	bool ok = result(rdma_accept(e->id, draw_param(e, is_udp(e) ? 136 : 196)));
	if (ok) {
		if (e->peer && e->offered.responder_resources == RDMA_MAX_RESP_RES)
			e->offered.responder_resources = e->peer->offered.initiator_depth;
		if (e->peer && e->offered.initiator_depth == RDMA_MAX_INIT_DEPTH)
			e->offered.initiator_depth = e->peer->offered.responder_resources;
		e->muted = false;
		e->phase = is_udp(e) ? CONNECTED : REPLY_SENT;
		e->due += iwarp;
		if (e->peer)
			e->peer->due++;
	} else if (e->phase == REQUEST_RECEIVED && reaches_kernel) {
		expect_reject(e);
	} else if (e->id->qp) { // librdmacm may have moved it to the error state
		expect_close(e);
		if (iwarp)
			destroy_qp(e);
	}
	return true;
}

static void establish(struct end *e)
{
	bool ok = result(rdma_establish(e->id));
	if (ok && e->peer->phase == REPLY_SENT)
		e->peer->due++;
	if (ok)
		e->phase = CONNECTED;
	else if (!e->id->qp && is_in(e, HANDSHAKE))
		expect_reject(e);
}

static bool step_establish(void)
{
	struct end *e = pick_mostly(IN(REPLY_RECEIVED), ~UNANSWERED);
	if (!e || !e->id->verbs || is_udp(e) || (e->muted && !e->passive))
		return false;
	name(e), establish(e);
	return true;
}

static bool step_reject(void)
{
	struct end *e = pick_mostly(IN(REQUEST_RECEIVED) | IN(REPLY_RECEIVED), ~UNANSWERED);
	if (!e)
		return false;
	uint8_t length = draw_length(is_udp(e) ? 136 : 148);
	bool ece = chance(15);
	name(e), say(" data %u%s", length, ece ? " ece" : "");
	if (result((ece ? rdma_reject_ece : rdma_reject)(e->id, private_data(), length)))
		expect_reject(e);
	return true;
}

static bool step_notify(void)
{
	struct end *e = pick(chance(50) ? IN(REPLY_SENT) : ANY_PHASE);
	enum ibv_event_type event = chance(85) ? IBV_EVENT_COMM_EST : IBV_EVENT_SQ_DRAINED;
	bool early = e && e->phase == REPLY_SENT;
	if (!e || (early && (e->peer->id->qp || e->peer->muted)))
		return false;
	name(e), say(" event %d", event);
	if (result(rdma_notify(e->id, event)) && early) {
		e->due++, await_events();
		line("establish"), name(e->peer), establish(e->peer); // or a DREQ would find it unready
	}
	return true;
}

static bool step_disconnect(void)
{
	struct end *e = pick_mostly(IN(CONNECTED) | IN(DISCONNECT_RECEIVED), not_blocking());
	if (!e)
		return false;
	// siw stops a QP's sending for good, yet leaves its state alone if it is not connected.
	if (iwarp && e->id->qp && e->phase < CONNECTED)
		return false;
	name(e);
	if (result(rdma_disconnect(e->id)))
		expect_disconnect(e);
	e->flushing |= e->id->qp && !iwarp;
	return true;
}

static bool step_init_qp_attr(void)
{
	struct end *e = pick(chance(70) ? HANDSHAKE | IN(CONNECTED) : ANY_PHASE);
	if (!e)
		return false;
	struct ibv_qp_attr a = {.qp_state = ONE_OF(IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_RTS, IBV_QPS_ERR)};
	int mask;
	name(e), say(" state %d", a.qp_state);
	if (!result(rdma_init_qp_attr(e->id, &a, &mask)))
		return true;
	line("mask %#x state %d port %u pkey %u access %#x qkey %#x", mask, a.qp_state, a.port_num, a.pkey_index, a.qp_access_flags, a.qkey);
	if (mask & IBV_QP_AV)
		line("%s mtu %d qpn %s", vector_name(e, &a.ah_attr), a.path_mtu, qpn_name(a.dest_qp_num));
	if (mask & IBV_QP_MAX_DEST_RD_ATOMIC)
		line("responder %u rnr timer %u", a.max_dest_rd_atomic, a.min_rnr_timer);
	if (mask & IBV_QP_TIMEOUT)
		line("initiator %u timeout %u retry %u rnr %u", a.max_rd_atomic, a.timeout, a.retry_cnt, a.rnr_retry);
	return true;
}

const struct step connection_steps[] = {
	{"dial", 14, step_dial},
	{"connect", 10, step_connect},
	{"accept", 30, step_accept},
	{"establish", 10, step_establish},
	{"reject", 4, step_reject},
	{"notify", 2, step_notify},
	{"disconnect", 4, step_disconnect},
	{"init_qp_attr", 5, step_init_qp_attr},
	{"destroy_qp", 1, step_destroy_qp},
	{"destroy_id", 12, step_destroy_id},
	{0},
};
