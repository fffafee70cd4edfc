// Work requests on the QPs that rdma_cm has connected. The verbs part has
// RoCE's errors, so only iWARP's are made here.
#define _GNU_SOURCE
#include "cm.h"

#include <poll.h>
#include <unistd.h>

enum { DEPTH = 4, GRH = 40 };

bool create_qp(struct end *e)
{
	must(e->cq = ibv_create_cq(cm_pd->context, 4 * DEPTH, NULL, NULL, 0));
	struct ibv_qp_init_attr attr = {
		.qp_context = e, .send_cq = e->cq, .recv_cq = e->cq, .cap = {DEPTH, DEPTH, 2, 2, 32}, .qp_type = e->id->qp_type,
	};
	if (!result(rdma_create_qp(e->id, cm_pd, &attr))) {
		must(!ibv_destroy_cq(e->cq));
		return false;
	}
	int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
	must(e->mr = ibv_reg_mr(cm_pd, calloc(1, BUFFER), BUFFER, access));
	e->qpn = e->id->qp->qp_num;
	return true;
}

static bool step_create_qp(void)
{
	struct end *e = pick_mostly(IN(ADDR_RESOLVED) | IN(ROUTE_RESOLVED) | IN(BOUND), IN(LISTENING) | IN(REQUEST_RECEIVED) | IN(ENDED));
	if (!e || !e->id->verbs || e->id->qp || e->joined[0])
		return false;
	name(e), create_qp(e);
	return true;
}

static struct ibv_qp_attr query(struct end *e)
{
	struct ibv_qp_attr a;
	struct ibv_qp_init_attr init;
	must(!ibv_query_qp(e->id->qp, &a, IBV_QP_STATE | IBV_QP_AV | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY, &init));
	return a;
}

static bool step_query_qp(void)
{
	struct end *e = any(&ends);
	if (!e || !e->id->qp)
		return false;
	struct ibv_qp_attr a = query(e);
	name(e), say(" state %d", a.qp_state);
	if (!iwarp && !is_udp(e) && a.qp_state == IBV_QPS_RTS)
		line("%s mtu %d timeout %u retry %u rnr %u", vector_name(e, &a.ah_attr), a.path_mtu, a.timeout, a.retry_cnt, a.rnr_retry);
	return true;
}

static void await_completion(struct end *e)
{
	struct ibv_wc wc;
	for (int64_t end = now_ms() + PATIENCE_MS; ibv_poll_cq(e->cq, 1, &wc) < 1; usleep(100))
		must(now_ms() < end);
	bool receive = wc.wr_id;
	e->receives -= receive;
	line("%s %s: %s", symbol(&ends, e), receive ? "receive" : "request", ibv_wc_status_str(wc.status));
	if (!wc.status)
		say(" opcode %d", wc.opcode);
	if (!wc.status && (receive || wc.opcode == IBV_WC_RDMA_READ))
		say(" length %u", wc.byte_len);
}

void await_flushes(void)
{
	struct end *e;
	EACH(e, ends) {
		if (e->flushing && e->id->qp) {
			for (int64_t end = now_ms() + PATIENCE_MS; query(e).qp_state == IBV_QPS_RTS; usleep(100))
				must(now_ms() < end);
			while (e->receives)
				await_completion(e);
		}
		e->flushing = false;
	}
}

static uint8_t *buffer(struct end *e) { return e->mr->addr; }

static void post_receive(struct end *e, uint32_t length, uint32_t lkey)
{
	uint32_t first = length / 3;
	struct ibv_sge sges[] = {{(uintptr_t)buffer(e), first, lkey}, {(uintptr_t)buffer(e) + first, length - first, lkey}};
	struct ibv_recv_wr wr = {.wr_id = true, .sg_list = sges, .num_sge = 2}, *bad;
	must(!ibv_post_recv(e->id->qp, &wr, &bad));
	e->receives++;
}

static bool step_post_receive(void)
{
	struct end *e = pick(IN(REQUEST_SENT) | IN(CONNECTED));
	if (!e || !e->id->qp || is_udp(e) || e->receives == DEPTH - 1 || query(e).qp_state > IBV_QPS_RTS)
		return false;
	name(e), post_receive(e, BUFFER, e->mr->lkey);
	return true;
}

static bool ready(struct end *e) { return e && e->phase == CONNECTED && e->id->qp && query(e).qp_state == IBV_QPS_RTS; }

static struct end *pick_sender(void)
{
	struct end *e = pick(IN(CONNECTED));
	return ready(e) && ready(e->peer) ? e : NULL;
}

static bool may_read(struct end *e) { return e->offered.initiator_depth && e->peer->offered.responder_resources; }

static struct ibv_send_wr request(struct end *e, enum ibv_wr_opcode opcode, struct ibv_sge *sge, uint32_t length)
{
	static const char *const names[] = {[IBV_WR_SEND] = "send", [IBV_WR_RDMA_WRITE] = "write", [IBV_WR_RDMA_READ] = "read"};
	name(e), say(" %s %u", names[opcode], length);
	*sge = (struct ibv_sge){(uintptr_t)buffer(e), length, e->mr->lkey};
	return (struct ibv_send_wr){
		.sg_list = sge, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = {(uintptr_t)buffer(e->peer), e->peer->mr->rkey},
	};
}

static void fill(uint8_t *data, uint32_t length)
{
	static uint8_t round;
	round++;
	for (uint32_t i = 0; i < length; i += 61)
		memset(data + i, round + i, length - i < 61 ? length - i : 61);
}

// An iWARP write completes when TCP has it, which may be before it is placed.
static void await_data(const uint8_t *to, const uint8_t *from, uint32_t length)
{
	for (int64_t end = now_ms() + PATIENCE_MS; memcmp(to, from, length); usleep(100))
		must(now_ms() < end);
}

static bool step_transfer(void)
{
	struct end *e = pick_sender();
	enum ibv_wr_opcode opcode = ONE_OF(IBV_WR_SEND, IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ);
	// siw may answer a read of no bytes with some.
	uint32_t length = ONE_OF(opcode == IBV_WR_RDMA_READ, 1, 31, 1023, 1025, 4099, iwarp ? BUFFER : 9000);
	if (!e || is_udp(e) || (opcode == IBV_WR_RDMA_READ && !may_read(e)))
		return false;
	struct ibv_sge sge, *sges = (struct ibv_sge[2]){0};
	struct ibv_send_wr wr = request(e, opcode, &sge, length), *bad;
	if (opcode != IBV_WR_RDMA_READ && length > 1 && chance(30)) {
		sges[0] = sges[1] = sge, wr.sg_list = sges, wr.num_sge = 2;
		sges[0].length = length / 2, sges[1].addr += length / 2, sges[1].length -= length / 2;
		say(" in two");
	}
	if (opcode != IBV_WR_RDMA_READ && length && length < 32 && chance(50))
		wr.send_flags |= IBV_SEND_INLINE, say(" inline");
	struct end *from = opcode == IBV_WR_RDMA_READ ? e->peer : e;
	fill(buffer(from), length);
	if (opcode == IBV_WR_SEND && !e->peer->receives)
		post_receive(e->peer, BUFFER, e->peer->mr->lkey);
	if (!result(ibv_post_send(e->id->qp, &wr, &bad)))
		return true;
	await_completion(e);
	if (opcode == IBV_WR_SEND)
		await_completion(e->peer);
	await_data(buffer(from->peer), buffer(from), length);
	return true;
}

static bool step_datagram(void)
{
	struct end *e = pick_sender();
	if (!e || !is_udp(e) || e->passive || e->service.qp_num != e->peer->qpn)
		return false;
	struct ibv_sge sge;
	struct ibv_send_wr wr = request(e, IBV_WR_SEND, &sge, ONE_OF(0, 100, 1024)), *bad;
	must(wr.wr.ud.ah = ibv_create_ah(cm_pd, &e->service.ah_attr));
	wr.wr.ud.remote_qpn = e->service.qp_num, wr.wr.ud.remote_qkey = e->service.qkey;
	fill(buffer(e), sge.length);
	post_receive(e->peer, BUFFER, e->peer->mr->lkey);
	must(!ibv_post_send(e->id->qp, &wr, &bad));
	await_completion(e), await_completion(e->peer);
	await_data(buffer(e->peer) + GRH, buffer(e), sge.length);
	must(!ibv_destroy_ah(wr.wr.ud.ah));
	return true;
}

static void say_async_events(struct end *requester, bool one_is_due)
{
	struct ibv_async_event event;
	uint32_t seen[2] = {0};
	while (poll(&(struct pollfd){cm_pd->context->async_fd, POLLIN}, 1, one_is_due ? PATIENCE_MS : 0) == 1) {
		one_is_due = false;
		must(!ibv_get_async_event(cm_pd->context, &event));
		seen[event.element.qp->qp_context != requester] |= 1u << event.event_type;
		ibv_ack_async_event(&event);
	}
	for (int side = 0; side < 2; side++) {
		line("%s events:", side ? "responder" : "requester");
		for (int type = 0; type < 32; type++)
			if (seen[side] >> type & 1)
				say(" [%s]", ibv_event_type_str(type));
	}
}

enum mistake { NO_RECEIVE, SHORT_RECEIVE, RECEIVE_LKEY, LKEY, RKEY, BOUNDS, RIGHTS };

// Any mistake ends an iWARP connection. siw then may leave a QP in RTS and its
// receives unflushed, so there are none to spare, and both QPs go at once.
static bool step_mistake(void)
{
	static const char *const names[] = {"no receive", "short receive", "bad receive lkey", "bad lkey", "bad rkey", "out of bounds", "no rights"};
	struct end *e = pick_sender();
	enum mistake mistake = below(COUNT(names));
	enum ibv_wr_opcode opcode = mistake < LKEY ? IBV_WR_SEND : chance(50) ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
	if (!iwarp || !e || e->receives || e->peer->receives || (opcode == IBV_WR_RDMA_READ && !may_read(e)))
		return false;
	struct end *peer = e->peer;
	struct ibv_sge sge;
	struct ibv_send_wr wr = request(e, opcode, &sge, 100), *bad;
	struct ibv_mr *closed = ibv_reg_mr(cm_pd, buffer(peer), BUFFER, IBV_ACCESS_LOCAL_WRITE);
	const uint32_t bad_key = 0x7ffff00;
	must(closed);
	say(" %s", names[mistake]);
	if (mistake == SHORT_RECEIVE || mistake == RECEIVE_LKEY)
		post_receive(peer, mistake == SHORT_RECEIVE ? 99 : BUFFER, mistake == RECEIVE_LKEY ? bad_key : peer->mr->lkey);
	if (mistake == LKEY)
		sge.lkey = bad_key;
	if (mistake == RKEY || mistake == RIGHTS)
		wr.wr.rdma.rkey = mistake == RKEY ? bad_key : closed->rkey;
	if (mistake == BOUNDS)
		wr.wr.rdma.remote_addr += BUFFER - 99;
	must(!ibv_post_send(e->id->qp, &wr, &bad));
	expect_close(e), await_events();
	await_completion(e);
	if (peer->receives)
		await_completion(peer);
	say_async_events(e, opcode == IBV_WR_RDMA_READ && mistake > LKEY); // siw raises that one after the disconnect
	must(!ibv_dereg_mr(closed));
	destroy_qp(e), destroy_qp(peer);
	return true;
}

const struct step traffic_steps[] = {
	{"create_qp", 6, step_create_qp},
	{"query_qp", 4, step_query_qp},
	{"post_receive", 3, step_post_receive},
	{"transfer", 25, step_transfer},
	{"datagram", 15, step_datagram},
	{"mistake", 6, step_mistake},
	{0},
};
