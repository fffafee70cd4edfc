// Queue pairs: their making, states, attributes and multicast groups.
#include "verbs.h"

struct table qps = {"qp", 5};

const char *state_name(enum ibv_qp_state state)
{
	static const char *const names[] = {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
	return state < COUNT(names) ? names[state] : "UNKNOWN";
}

const char *type_name(enum ibv_qp_type type)
{
	return type == IBV_QPT_RC ? "RC" : type == IBV_QPT_UC ? "UC" : type == IBV_QPT_UD ? "UD" : "other";
}

const char *qpn_symbol(uint32_t qpn)
{
	struct qp *q;
	EACH(q, qps)
		if (q->v->qp_num == qpn)
			return symbol(&qps, q);
	return "nobody";
}

const char *gid_symbol(const void *gid)
{
	union ibv_gid own;
	must(!ibv_query_gid(context, 1, 1, &own));
	return memcmp(gid, &own, sizeof own) ? "elsewhere" : "self";
}

static struct qp *act_on_any(void)
{
	if ((actor = any(&qps)))
		say(" %s %s in %s", symbol(&qps, actor), type_name(actor->v->qp_type), state_name(actor->state));
	return actor;
}

// With an SRQ the sizes of the receive queue mean nothing.
static void say_cap(const struct ibv_qp_cap *c, bool srq)
{
	say(" sq %u x %u inline %u", c->max_send_wr, c->max_send_sge, c->max_inline_data);
	if (!srq)
		say(" rq %u x %u", c->max_recv_wr, c->max_recv_sge);
}

static struct ibv_qp_cap draw_cap(bool srq)
{
	struct ibv_qp_cap c;
	c.max_send_wr = ONE_OF(1, 3, 4, 10);
	c.max_recv_wr = ONE_OF(1, 4, 7, 10);
	c.max_send_sge = ONE_OF(1, 2, 3);
	c.max_recv_sge = ONE_OF(1, 2, 3);
	c.max_inline_data = ONE_OF(0, 20, 64);
	uint32_t *fields[] = {&c.max_send_wr, &c.max_recv_wr, &c.max_send_sge, &c.max_recv_sge, &c.max_inline_data};
	uint32_t limits[] = {device.max_qp_wr, device.max_qp_wr, device.max_sge, device.max_sge, 512};
	unsigned i = below(COUNT(fields));
	if (flawed(8, "a size of 0"))
		*fields[i] = 0;
	say_cap(&c, false);
	if (!(srq && i % 2) && flawed(5, "too large"))
		say(" in field %u", i), *fields[i] = limits[i] + 1;
	return c;
}

static enum ibv_qp_type draw_type(void)
{
	struct qp *other = any(&qps);
	if (flawed(4, "rare type"))
		return ONE_OF(0, 1, IBV_QPT_RAW_PACKET, IBV_QPT_DRIVER, IBV_QPT_UC, IBV_QPT_UD);
	if (other && (phase == SETTING_UP || chance(50)))
		return other->v->qp_type;
	return iwarp ? IBV_QPT_RC : ONE_OF(IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD);
}

bool create_qp(void)
{
	struct ibv_pd *pd = usual_pd();
	struct cq *send_cq = any(&cqs);
	struct cq *recv_cq = any(&cqs);
	struct srq *srq = chance(40) ? any(&srqs) : NULL;
	if (!pd || !send_cq || full(&qps))
		return false;
	// Linux's rxe looks for an SRQ's buffers in the domain of the QP.
	if (srq)
		pd = srq->v->pd;
	struct qp *q = calloc(1, sizeof *q);
	struct ibv_qp_init_attr_ex init = {
		.qp_context = q, .send_cq = send_cq->v, .recv_cq = recv_cq->v, .srq = srq ? srq->v : NULL,
		.comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd,
	};
	init.qp_type = draw_type();
	init.sq_sig_all = q->signal_all = chance(30);
	say(" type %d %s %s %s %s sig_all %d", init.qp_type, symbol(&pds, pd), symbol(&cqs, send_cq), symbol(&cqs, recv_cq),
	    symbol(&srqs, srq), init.sq_sig_all);
	init.cap = draw_cap(srq);
	if ((q->extended = !iwarp && init.qp_type == IBV_QPT_RC && chance(50)))
		init.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, init.send_ops_flags = IBV_QP_EX_WITH_ATOMIC_WRITE;
	if (!made(q->v = ibv_create_qp_ex(context, &init)))
		return true;
	add(&qps, actor = q);
	q->cap = init.cap;
	say_cap(&q->cap, srq);
	return true;
}

void remove_qp(struct qp *q)
{
	struct qp *other;
	if (!result(ibv_destroy_qp(q->v)))
		return;
	say_leftovers();
	forget_receives(q), drop(&qps, q);
	EACH(other, qps)
		if (other->peer == q)
			other->peer = NULL;
	actor = NULL;
}

static bool destroy_qp(void) { return act_on_any() && (remove_qp(actor), true); }

struct ibv_qp_attr query(struct qp *q)
{
	struct ibv_qp_attr attr;
	must(!ibv_query_qp(q->v, &attr, IBV_QP_STATE, &(struct ibv_qp_init_attr){}));
	return attr;
}

// query_qp prints the attributes that the specification defines in the QP's state.
static bool query_qp(void)
{
	struct qp *q = act_on_any();
	struct ibv_qp_attr a;
	struct ibv_qp_init_attr init;
	if (!q || !result(ibv_query_qp(q->v, &a, (IBV_QP_DEST_QPN << 1) - 1, &init)))
		return q;
	line("%s sig_all %s", state_name(a.qp_state), init.sq_sig_all == q->signal_all ? "as created" : "changed"), say_cap(&a.cap, q->v->srq);
	int set = q->state == IBV_QPS_ERR ? 0 : q->set;
	if (iwarp)
		set = IBV_QP_ACCESS_FLAGS | IBV_QP_PATH_MTU | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_MAX_DEST_RD_ATOMIC;
#define SHOW(bit, field) (set & IBV_QP_##bit ? say(" " #field " %#x", a.field) : (void)0)
	SHOW(ACCESS_FLAGS, qp_access_flags), SHOW(PKEY_INDEX, pkey_index), SHOW(PORT, port_num), SHOW(QKEY, qkey);
	SHOW(PATH_MTU, path_mtu), SHOW(RQ_PSN, rq_psn), SHOW(SQ_PSN, sq_psn), SHOW(TIMEOUT, timeout);
	SHOW(RETRY_CNT, retry_cnt), SHOW(RNR_RETRY, rnr_retry), SHOW(MIN_RNR_TIMER, min_rnr_timer);
	SHOW(MAX_QP_RD_ATOMIC, max_rd_atomic), SHOW(MAX_DEST_RD_ATOMIC, max_dest_rd_atomic), SHOW(STATE, sq_draining);
	if (set & IBV_QP_AV) {
		const struct ibv_global_route *g = &a.ah_attr.grh;
		line("to %s at %s from GID %u port %u global %u hop_limit %u class %#x flow %#x", qpn_symbol(a.dest_qp_num),
		     gid_symbol(&g->dgid), g->sgid_index, a.ah_attr.port_num, a.ah_attr.is_global, g->hop_limit, g->traffic_class,
		     g->flow_label);
	}
	return true;
}

// required returns the attributes that the usual move into a state needs.
static int required(enum ibv_qp_type type, enum ibv_qp_state from, enum ibv_qp_state to)
{
	const int path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	const int rc_path = path | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	const int rc_send = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
	if (to == IBV_QPS_INIT)
		return IBV_QP_PKEY_INDEX | IBV_QP_PORT | (type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
	if (to == IBV_QPS_RTR)
		return type == IBV_QPT_RC ? rc_path : type == IBV_QPT_UC ? path : 0;
	if (to == IBV_QPS_RTS && from < IBV_QPS_RTS)
		return IBV_QP_SQ_PSN | (type == IBV_QPT_RC ? rc_send : 0);
	return 0;
}

// draw_attr returns valid attributes, which agree with those of the peer.
static struct ibv_qp_attr draw_attr(struct qp *q, enum ibv_qp_state to)
{
	struct ibv_qp_attr a = {.qp_state = to, .cur_qp_state = q->state, .port_num = 1, .timeout = 11, .cap = q->cap};
	a.qp_access_flags = chance(85) ? REMOTE_ACCESS : below(16);
	a.qkey = chance(90) ? QKEY : QKEY + 1;
	a.path_mtu = ONE_OF(IBV_MTU_256, IBV_MTU_512, IBV_MTU_1024, IBV_MTU_1024);
	a.rq_psn = chance(30) ? 0xfffffe : below(1 << 25);
	a.sq_psn = chance(30) ? 0xfffffe : below(1 << 25);
	a.retry_cnt = 3 + below(2);
	a.rnr_retry = below(2);
	a.min_rnr_timer = 1 + below(4);
	a.max_rd_atomic = 1 + below(4);
	a.max_dest_rd_atomic = chance(95) ? ONE_OF(3, 4, 16) : 0;
	a.en_sqd_async_notify = chance(70);
	a.dest_qp_num = q->peer ? q->peer->v->qp_num : 0xabcde;
	if (q->peer && q->peer->state != IBV_QPS_ERR) {
		struct ibv_qp_attr theirs = query(q->peer);
		if (q->peer->set & IBV_QP_RQ_PSN)
			a.path_mtu = theirs.path_mtu, a.sq_psn = theirs.rq_psn;
		if (q->peer->set & IBV_QP_SQ_PSN)
			a.rq_psn = theirs.sq_psn;
	}
	return a;
}

static int apply(struct qp *q, struct ibv_qp_attr *a, int mask)
{
	int status = ibv_modify_qp(q->v, a, mask);
	if (status)
		return status;
	q->set |= mask;
	if (iwarp || !(mask & IBV_QP_STATE))
		return 0;
	if (a->qp_state == IBV_QPS_RESET) {
		// Linux's rxe loses its place in a send queue that it has emptied, until the next reset.
		quiesce();
		must(!ibv_modify_qp(q->v, a, IBV_QP_STATE));
		forget_receives(q), q->set = q->sent = 0, q->awaited = NULL, q->reached_last_wqe = false;
	}
	// Linux's rxe starts what was posted in SQD only at the next doorbell.
	if (a->qp_state == IBV_QPS_RTS && q->awaited)
		ring_doorbell(q);
	q->wants_drained = mask & IBV_QP_EN_SQD_ASYNC_NOTIFY && a->en_sqd_async_notify;
	q->state = a->qp_state;
	return 0;
}

void move(struct qp *q, enum ibv_qp_state to) { must(!apply(q, &(struct ibv_qp_attr){.qp_state = to}, IBV_QP_STATE)); }

// wire connects two QPs. psn_error is added to a's first PSN, and read_depth, if
// it is not 0, is how many reads b takes.
void wire(struct qp *a, struct qp *b, int psn_error, int read_depth)
{
	enum phase was = phase;
	phase = SETTING_UP;
	// A third QP that still sent to one of them would make the outcome a matter of chance.
	struct qp *other;
	EACH(other, qps)
		if (other != a && other != b && (other->peer == a || other->peer == b))
			move(other, IBV_QPS_RESET), other->peer = NULL;
	a->peer = b, b->peer = a;
	move(a, IBV_QPS_RESET), move(b, IBV_QPS_RESET);
	for (enum ibv_qp_state to = IBV_QPS_INIT; to <= IBV_QPS_RTS; to++)
		for (int i = 0; i < 2; i++) {
			struct qp *q = i ? b : a;
			struct ibv_qp_attr attr = draw_attr(q, to);
			attr.ah_attr = draw_address();
			attr.sq_psn += q == a ? psn_error : 0;
			if (read_depth)
				attr.max_dest_rd_atomic = read_depth, attr.max_rd_atomic = 4, attr.qp_access_flags = REMOTE_ACCESS;
			must(!apply(q, &attr, IBV_QP_STATE | required(q->v->qp_type, q->state, to)));
		}
	phase = was;
}

static struct qp *partner(struct qp *q)
{
	struct table fit = {.limit = SLOTS};
	struct qp *other;
	EACH(other, qps)
		if (other != q && other->v->qp_type == q->v->qp_type)
			fit.slot[i_] = other;
	return any(&fit);
}

bool connect_qps(void)
{
	struct qp *a = any(&qps);
	struct qp *b = a ? partner(a) : NULL;
	if (iwarp || !b || (a->state == IBV_QPS_RTS && a->peer && a->peer->state == IBV_QPS_RTS && a->peer->peer == a))
		return false;
	say(" %s %s %s", type_name(a->v->qp_type), symbol(&qps, a), symbol(&qps, b));
	wire(actor = a, b, flawed(3, "PSN ahead") ? 100 : 0, 0);
	return true;
}

static enum ibv_qp_state draw_state(enum ibv_qp_state from)
{
	if (chance(15))
		return below(IBV_QPS_ERR + 2);
	if (from == IBV_QPS_RTS)
		return ONE_OF(IBV_QPS_RTS, IBV_QPS_SQD, IBV_QPS_SQD, IBV_QPS_ERR);
	if (from == IBV_QPS_SQD)
		return ONE_OF(IBV_QPS_RTS, IBV_QPS_RTS, IBV_QPS_SQD, IBV_QPS_ERR);
	return from == IBV_QPS_ERR ? IBV_QPS_RESET : from + 1;
}

static void spoil(struct ibv_qp_attr *a, int mask)
{
	if (mask & IBV_QP_PORT && flawed(4, "no such port"))
		a->port_num = ONE_OF(0, 2);
	else if (mask & IBV_QP_PATH_MTU && flawed(4, "no such MTU"))
		a->path_mtu = IBV_MTU_4096 + 1;
	else if (mask & IBV_QP_TIMEOUT && flawed(4, "no such timeout"))
		a->timeout = 32;
	else if (mask & IBV_QP_MAX_QP_RD_ATOMIC && flawed(4, "too deep"))
		a->max_rd_atomic = device.max_qp_init_rd_atom + 1;
	else if (mask & IBV_QP_QKEY && flawed(8, "controlled Q_Key"))
		a->qkey |= 1u << 31;
	else if (mask & IBV_QP_ACCESS_FLAGS && flawed(6, "rare access"))
		say(" %#x", a->qp_access_flags |= ONE_OF(IBV_ACCESS_MW_BIND, IBV_ACCESS_ZERO_BASED, FLUSH_GLOBAL, 1 << 12));
	else if (mask & IBV_QP_AV)
		a->ah_attr = draw_address();
}

bool modify_qp(void)
{
	struct qp *q = act_on_any();
	if (!q)
		return false;
	enum ibv_qp_state to = draw_state(q->state);
	// Linux's rxe never ends the draining of a send queue whose next slot has been used.
	if (to == IBV_QPS_SQD && q->sent > q->cap.max_send_wr)
		to = IBV_QPS_RTS;
	if (to == IBV_QPS_RTR && q->state == IBV_QPS_INIT && !q->peer && (q->peer = partner(q)) && !iwarp) {
		if (q->peer->peer || q->peer->state > IBV_QPS_INIT)
			q->peer = NULL;
		else
			q->peer->peer = q;
	}
	struct ibv_qp_attr a = draw_attr(q, to);
	int mask = required(q->v->qp_type, q->state, to), bit = 2 << below(20);
	if (to == IBV_QPS_SQD && q->state == IBV_QPS_RTS)
		mask |= IBV_QP_EN_SQD_ASYNC_NOTIFY, say(" notify %d", a.en_sqd_async_notify);
	if (chance(30))
		mask ^= bit;
	say(" to %s mask %#x", state_name(to), mask);
	phase = SETTING_UP, a.ah_attr = draw_address(), phase = RUNNING;
	a.alt_ah_attr = a.ah_attr, a.alt_port_num = 1;
	spoil(&a, mask);
	result(apply(q, &a, mask | IBV_QP_STATE));
	return true;
}

// modify_laxly asks for what the specification forbids, and Linux lets pass.
bool modify_laxly(void)
{
	struct qp *q = act_on_any();
	if (!q)
		return false;
	enum ibv_qp_state to = q->state < IBV_QPS_RTS ? q->state + 1 : q->state;
	struct ibv_qp_attr a = draw_attr(q, to);
	int mask = IBV_QP_STATE | required(q->v->qp_type, q->state, to);
	a.ah_attr = draw_address();
	if (mask & IBV_QP_PKEY_INDEX && parting(50, "out of range"))
		a.pkey_index = 1;
	else if (mask & IBV_QP_MIN_RNR_TIMER && parting(30, "out of range"))
		a.min_rnr_timer = 32;
	else if (mask & IBV_QP_MAX_DEST_RD_ATOMIC && parting(30, "out of range"))
		a.max_dest_rd_atomic = device.max_qp_rd_atom + 1;
	else if (mask & IBV_QP_DEST_QPN && parting(50, "out of range"))
		a.dest_qp_num = 1 << 24;
	else if (to == IBV_QPS_RTS && parting(50, "wrong cur_qp_state"))
		a.cur_qp_state = IBV_QPS_SQD, mask = IBV_QP_STATE | IBV_QP_CUR_STATE;
	else if (parting(100, "no state"))
		mask = IBV_QP_SQ_PSN;
	result(apply(q, &a, mask));
	return true;
}

// Most tries go to a UD QP, as no other can be in a group.
static bool multicast(int (*verb)(struct ibv_qp *, const union ibv_gid *, uint16_t))
{
	struct qp *q = any(&qps);
	if (!q || (q->v->qp_type != IBV_QPT_UD && chance(90)))
		return false;
	say(" %s %s", symbol(&qps, q), type_name(q->v->qp_type));
	union ibv_gid group = draw_group();
	result(verb(q->v, &group, 0));
	return true;
}

static bool attach_mcast(void) { return multicast(ibv_attach_mcast); }
static bool detach_mcast(void) { return multicast(ibv_detach_mcast); }

const struct step qp_steps[] = {
	{"create_qp", 8, create_qp},       {"destroy_qp", 3, destroy_qp},     {"query_qp", 8, query_qp},
	{"connect", 30, connect_qps},      {"modify_qp", 22, modify_qp},      {"attach_mcast", 5, attach_mcast},
	{"detach_mcast", 5, detach_mcast}, {0},
};
