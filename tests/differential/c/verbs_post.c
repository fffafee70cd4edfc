// Work requests.
#include "verbs.h"

enum { NO_KEY = 0x7fffff00 };

struct request *receives[RECV_LANES];

static struct request *new_request(unsigned lane, unsigned length)
{
	static unsigned count;
	struct request *r = calloc(1, sizeof *r);
	r->number = ++count, r->lane = lane, r->length = length;
	return r;
}

static bool flaw(struct request *r, unsigned percent, const char *name)
{
	return !r->flaw && flawed(percent, name) && (r->flaw = name);
}

static bool last_flaw(struct request *r, unsigned percent, const char *name)
{
	return !r->flaw && parting(percent, name) && (r->flaw = name);
}

// scatter cuts a request's lane into pieces, with gaps. Only a later piece can be empty.
static void scatter(struct request *r, const struct mr *m, unsigned max_sge)
{
	unsigned left = r->length, at = r->lane * LANE;
	r->pieces = left ? 1 + below(max_sge < MAX_PIECES ? max_sge : MAX_PIECES) : max_sge && chance(50);
	for (int i = 0; i < r->pieces; i++) {
		unsigned size = i == r->pieces - 1 || left <= GRH ? left : GRH + below(left - GRH);
		r->sge[i] = (struct ibv_sge){m->base + at, size, m->v->lkey};
		at += size + 8, left -= size;
	}
}

// spoil_buffer may make the first piece one that cannot be used.
static void spoil_buffer(struct request *r, const struct mr *m, unsigned percent, bool written)
{
	struct mr *other = any(&mrs);
	bool unfit = other->pd != m->pd || (written && !(other->access & IBV_ACCESS_LOCAL_WRITE));
	if (!r->length || !flaw(r, percent, "bad lkey"))
		return;
	if (unfit)
		r->sge[0].addr += other->base - m->base, r->sge[0].lkey = other->v->lkey;
	else if (chance(50))
		r->sge[0].lkey = chance(50) ? NO_KEY : m->v->lkey ^ 1;
	else
		r->sge[0].addr = m->base + (chance(50) ? m->end : m->start - 1ull);
}

void forget_receives(const void *queue)
{
	for (int i = 0; i < RECV_LANES; i++)
		if (receives[i] && receives[i]->queue == queue)
			receives[i] = NULL;
}

static struct mr *receive_region(struct qp *q)
{
	bool room = false;
	unsigned posted = 0;
	for (int i = 0; i < RECV_LANES; i++)
		room |= !receives[i], posted += receives[i] && receives[i]->queue == q;
	// Whether a receive that a dropped message has touched still takes up its slot is open.
	if (q->v->qp_type != IBV_QPT_RC && !q->v->srq && posted >= q->cap.max_recv_wr)
		return NULL;
	return room ? mr_with(q->v->pd, IBV_ACCESS_LOCAL_WRITE) : NULL;
}

static void receive(struct qp *q, struct mr *m)
{
	struct srq *s = q->v->srq ? q->v->srq->srq_context : NULL;
	unsigned max_sge = s ? s->max_sge : q->cap.max_recv_sge, lane = 0;
	while (receives[lane])
		lane++;
	struct request *r = new_request(RECV_LANE + lane, GRH + LONGEST);
	line("recv %u on %s", r->number, s ? symbol(&srqs, s) : symbol(&qps, q));
	r->receive = true, r->mr = m, r->queue = s ? (void *)s : q;
	if (!max_sge)
		r->length = 0, r->flaw = "short";
	else if (flaw(r, 5, "short"))
		r->length = ONE_OF(0, GRH, 100, 1024);
	scatter(r, m, max_sge);
	spoil_buffer(r, m, 2, true);
	struct ibv_recv_wr wr = {.wr_id = (uintptr_t)r, .sg_list = r->sge, .num_sge = r->pieces}, *bad;
	if (result(s ? ibv_post_srq_recv(s->v, &wr, &bad) : ibv_post_recv(q->v, &wr, &bad)))
		receives[lane] = r;
}

bool post_recv(void)
{
	struct qp *q = any(&qps);
	struct mr *m = q ? receive_region(q) : NULL;
	// Linux's siw never flushes what is posted in ERR, and has no ring of size 0.
	if (!m || (iwarp && (q->state == IBV_QPS_ERR || !(q->v->srq || q->cap.max_recv_wr))))
		return false;
	say(" in %s", state_name(q->state));
	for (int n = 1 + below(3); n-- && receive_region(q);)
		receive(q, m);
	// Linux's rxe flushes it at the next change of state.
	if ((actor = q)->state == IBV_QPS_ERR)
		move(q, IBV_QPS_ERR);
	return true;
}

bool sends_wait(void)
{
	struct qp *q;
	EACH(q, qps)
		if (q->awaited)
			return true;
	return false;
}

// The provider refuses this request, and rings all the same.
void ring_doorbell(struct qp *q)
{
	struct ibv_send_wr wr = {.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD}, *bad;
	must(ibv_post_send(q->v, &wr, &bad) == EINVAL);
}

static const char *const opcode_names[] = {
	"write", "write_imm", "send", "send_imm", "read", "cmp_swap", "fetch_add", "local_inv", "bind_mw", "send_inv", "tso",
};

static bool is_atomic(int op) { return op == IBV_WR_ATOMIC_CMP_AND_SWP || op == IBV_WR_ATOMIC_FETCH_AND_ADD; }
static bool fetches(int op) { return op == IBV_WR_RDMA_READ || is_atomic(op); }
static bool is_write(int op) { return op == IBV_WR_RDMA_WRITE || op == IBV_WR_RDMA_WRITE_WITH_IMM; }

static bool takes_receive(int op)
{
	return op == IBV_WR_SEND || op == IBV_WR_SEND_WITH_IMM || op == IBV_WR_SEND_WITH_INV || op == IBV_WR_RDMA_WRITE_WITH_IMM;
}

static int draw_opcode(const struct qp *q)
{
	if (q->v->qp_type == IBV_QPT_UD || iwarp)
		return iwarp ? IBV_WR_SEND : ONE_OF(IBV_WR_SEND, IBV_WR_SEND_WITH_IMM);
	return below(q->v->qp_type == IBV_QPT_UC ? IBV_WR_RDMA_READ : IBV_WR_LOCAL_INV);
}

// aim sets the remote address and key of a request. Any region of the peer will
// do, so some lack the right or are in another domain.
static void aim(struct ibv_send_wr *wr, struct request *r, struct qp *q, unsigned place)
{
	struct mr *m = q->peer && chance(90) ? mr_with(q->peer->v->pd, REMOTE_ACCESS) : NULL;
	m = m ? m : any(&mrs);
	uint64_t addr = m->base + (wr->opcode == IBV_WR_RDMA_READ ? SOURCE_LANE : SINK_LANE + place) * LANE;
	uint32_t rkey = m->v->rkey;
	say(" at %s", symbol(&mrs, m));
	if (flaw(r, 2, "bad rkey"))
		rkey = chance(50) ? NO_KEY : rkey ^ 1;
	else if (flaw(r, 2, "outside the region"))
		addr = m->base + (chance(50) ? (m->end - r->length + 8) & ~7ull : (m->start & ~7) - 8ull);
	if (!is_atomic(wr->opcode)) {
		wr->wr.rdma.remote_addr = addr, wr->wr.rdma.rkey = rkey;
		return;
	}
	wr->wr.atomic.remote_addr = addr + 8, wr->wr.atomic.rkey = rkey, wr->wr.atomic.swap = 0x1122334455667788;
	wr->wr.atomic.compare_add = chance(50) ? 5 : *(uint64_t *)(arena + (SINK_LANE + place) * LANE + 8);
	if (r->flaw)
		wr->wr.atomic.remote_addr = addr;
}

static struct ibv_ah *ah_of(struct qp *q, bool own_domain)
{
	struct table fit = {.limit = SLOTS};
	struct ibv_ah *ah;
	EACH(ah, ahs)
		if ((ah->pd == q->v->pd) == own_domain)
			fit.slot[i_] = ah;
	return any(&fit);
}

static void address_datagram(struct ibv_send_wr *wr, struct request *r, struct qp *q, struct qp *to, bool first)
{
	struct ibv_ah *foreign = ah_of(q, false);
	wr->wr.ud.ah = first && foreign && flaw(r, 10, "foreign AH") ? foreign : ah_of(q, true);
	wr->wr.ud.remote_qpn = to->v->qp_num;
	wr->wr.ud.remote_qkey = flaw(r, 4, "wrong Q_Key") ? QKEY + 2 : last_flaw(r, 50, "own Q_Key") ? 1u << 31 : QKEY;
}

// draw_request makes the request at a place in a chain. Only the first can have a
// local flaw, as Linux's rxe then flushes all that is under way.
static void draw_request(struct ibv_send_wr *wr, struct qp *q, struct qp *to, struct mr *m, unsigned place, bool careful)
{
	bool datagram = q->v->qp_type == IBV_QPT_UD, first = !place && !careful;
	int op = wr->opcode;
	unsigned length = is_atomic(op) ? 8 : ONE_OF(0, 1, 19, 64, 256, 257, 1024, datagram ? 1000 : LONGEST);
	// On UC, Linux's rxe also drops the message after one that it has dropped at a later packet.
	if (q->v->qp_type == IBV_QPT_UC && op == IBV_WR_RDMA_WRITE_WITH_IMM && length > 256)
		length = 256;
	struct request *r = new_request(fetches(op) ? SINK_LANE + place : SOURCE_LANE, q->cap.max_send_sge ? length : 0);
	line("%s %u", opcode_names[op], r->number);
	if (first && q->v->qp_type != IBV_QPT_RC && flaw(r, 2, "wrong opcode"))
		wr->opcode = datagram ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
	if (datagram && r->length && last_flaw(r, 50, "above the MTU"))
		r->length = 1025;
	scatter(r, m, is_atomic(op) ? 1 : q->cap.max_send_sge);
	if (is_atomic(op))
		r->sge[0].addr += 64;
	wr->wr_id = (uintptr_t)r, wr->sg_list = r->sge, wr->num_sge = r->pieces, wr->imm_data = htonl(r->number);
	wr->send_flags = below(IBV_SEND_INLINE);
	// On Linux's rxe a fenced request that is sent again waits for reads that follow it.
	for (const struct ibv_send_wr *later = wr; later; later = later->next)
		if (fetches(later->opcode))
			wr->send_flags &= ~IBV_SEND_FENCE;
	if (!fetches(wr->opcode) && r->length <= q->cap.max_inline_data && chance(50)) {
		wr->send_flags |= IBV_SEND_INLINE;
		for (int i = 0; i < r->pieces; i++)
			r->sge[i].addr += (uintptr_t)arena - m->base, r->sge[i].lkey = NO_KEY;
	} else if (first && !(fetches(op) && wr->next)) {
		// Whether the requests after a read that fails in its response are carried out is a race.
		spoil_buffer(r, m, 4, fetches(op));
	}
	say(" of %u in %d flags %#x", r->length, r->pieces, wr->send_flags);
	if (datagram)
		address_datagram(wr, r, q, to, first);
	else if (is_write(op) || fetches(op))
		aim(wr, r, q, place);
}

// post posts a chain, whose last request is signalled so that its end can be seen.
static void post(struct qp *q, struct ibv_send_wr *chain, unsigned n)
{
	struct ibv_send_wr *bad = NULL;
	for (unsigned i = 0; i + 1 < n; i++)
		chain[i].next = &chain[i + 1];
	chain[n - 1].send_flags |= IBV_SEND_SIGNALED;
	line("post");
	q->sent += n;
	actor = q;
	if (result(ibv_post_send(q->v, chain, &bad)))
		q->awaited = (struct request *)chain[n - 1].wr_id;
	else
		must(!bad || bad == chain);
}

static struct mr *sending_region(struct qp *q)
{
	bool able = q && !q->awaited && q->cap.max_send_wr && (q->v->qp_type != IBV_QPT_UD || ah_of(q, true));
	return able ? mr_with(q->v->pd, IBV_ACCESS_LOCAL_WRITE) : NULL;
}

static bool working(const struct qp *q)
{
	return q->state == IBV_QPS_RTS && q->peer && q->peer->state >= IBV_QPS_RTR && q->peer->state <= IBV_QPS_SQD;
}

static void say_sender(struct qp *q) { say(" %s %s in %s", symbol(&qps, q), type_name(q->v->qp_type), state_name(q->state)); }

static void feed(struct qp *to)
{
	struct mr *m = to && to->state >= IBV_QPS_INIT && to->state <= IBV_QPS_SQD && !iwarp ? receive_region(to) : NULL;
	if (m)
		receive(to, m);
}

bool post_send(void)
{
	struct qp *q = any(&qps);
	struct mr *m = sending_region(q);
	if (!m || (iwarp && q->state == IBV_QPS_ERR) || (!working(q) && chance(q->state == IBV_QPS_SQD ? 30 : 93)))
		return false;
	say_sender(q);
	struct qp *to = q->peer;
	if (q->v->qp_type == IBV_QPT_UD && (!to || chance(10)))
		to = any(&qps);
	if (to == q)
		to = q->peer;
	if (!to && q->v->qp_type == IBV_QPT_UD)
		return true;
	say(" to %s", symbol(&qps, to));
	struct ibv_send_wr chain[CHAIN] = {};
	unsigned n = phase == PARTING || !q->cap.max_send_sge ? 1 : 1 + below(q->cap.max_send_wr < CHAIN ? q->cap.max_send_wr : CHAIN);
	for (unsigned i = 0; i < n; i++)
		chain[i].opcode = draw_opcode(q), chain[i].next = i + 1 < n ? &chain[i + 1] : NULL;
	for (unsigned i = 0; i < n; i++) {
		if (takes_receive(chain[i].opcode) && chance(90))
			feed(to);
		draw_request(&chain[i], q, to, m, i, q->state != IBV_QPS_RTS);
	}
	post(q, chain, n);
	// Linux leaves what it has refused in the ring, to run later.
	if (q->state < IBV_QPS_RTS && iwarp)
		line("destroy_qp"), remove_qp(q);
	else if (q->state < IBV_QPS_RTS)
		move(q, IBV_QPS_RESET);
	return true;
}

// working_qp returns a QP that is connected both ways, and has a region, or NULL.
static struct qp *working_qp(bool reliable)
{
	struct qp *q = any(&qps);
	bool fit = q && working(q) && q->peer->peer == q && q->cap.max_send_sge && sending_region(q);
	return fit && (q->v->qp_type == IBV_QPT_RC || (!reliable && q->v->qp_type == IBV_QPT_UC)) ? q : NULL;
}

// simple returns a request with one piece.
static struct ibv_send_wr simple(struct qp *q, int op, unsigned place, unsigned length)
{
	struct request *r = new_request(fetches(op) ? SINK_LANE + place : SOURCE_LANE, length);
	line("%s %u of %u", opcode_names[op], r->number, length);
	if (length)
		scatter(r, sending_region(q), 1);
	return (struct ibv_send_wr){.wr_id = (uintptr_t)r, .opcode = op, .sg_list = r->sge, .num_sge = r->pieces};
}

#define REQUEST(wr) ((struct request *)(wr).wr_id)

static bool atomic_write(void)
{
	struct qp *q = working_qp(true);
	if (!q || !q->extended)
		return false;
	say_sender(actor = q);
	struct ibv_qp_ex *x = ibv_qp_to_qp_ex(q->v);
	struct request *r = new_request(SOURCE_LANE, 8);
	struct ibv_send_wr wr = {};
	line("atomic_write %u", r->number);
	aim(&wr, r, q, 0);
	q->sent++;
	ibv_wr_start(x);
	x->wr_id = (uintptr_t)r, x->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_atomic_write(x, wr.wr.rdma.rkey, wr.wr.rdma.remote_addr + (flaw(r, 10, "misaligned") ? 4 : 0), "8 bytes!");
	if (result(ibv_wr_complete(x)))
		q->awaited = r;
	return true;
}

// A window covers the first sink lane.
static bool bind_mw(void)
{
	struct qp *q = working_qp(false);
	struct mw *w = any(&mws);
	struct mr *m = q ? mr_with(q->v->pd, ALL_ACCESS) : NULL;
	if (!m || !w || ((w->v->pd != q->v->pd || (w->mr && w->v->type == IBV_MW_TYPE_2)) && chance(90)))
		return false;
	say_sender(q);
	struct ibv_send_wr wr = simple(q, IBV_WR_BIND_MW, 0, 0);
	struct request *r = REQUEST(wr);
	if (chance(10))
		m = any(&mrs);
	struct ibv_mw_bind_info info = {m->v, m->base + SINK_LANE * LANE, LANE, chance(80) ? REMOTE_ACCESS : below(16) & REMOTE_ACCESS};
	if (flaw(r, 4, "outside the region"))
		info.length = ARENA;
	else if (flaw(r, 6, "empty"))
		info.length = 0;
	say(" %s type %d to %s access %#x", symbol(&mws, w), w->v->type, symbol(&mrs, m), info.mw_access_flags);
	r->mw = w;
	r->bound = (struct mw){w->v, info.length ? m : NULL, q, ibv_inc_rkey(w->rkey), m->base};
	w->v->rkey = w->rkey;
	if (w->v->type == IBV_MW_TYPE_2) {
		wr.bind_mw.mw = w->v, wr.bind_mw.rkey = r->bound.rkey, wr.bind_mw.bind_info = info;
		post(q, &wr, 1);
	} else if (result(ibv_bind_mw((actor = q)->v, w->v, &(struct ibv_mw_bind){wr.wr_id, IBV_SEND_SIGNALED, info}))) {
		q->awaited = r, q->sent++;
	}
	return true;
}

bool use_window(void)
{
	struct qp *q = working_qp(false);
	struct mw *w = any(&mws);
	if (!q || !w || ((!w->mr || w->qp != q->peer) && phase == RUNNING && chance(90)))
		return false;
	say_sender(q), say(" %s", symbol(&mws, w));
	struct ibv_send_wr wr = simple(q, q->v->qp_type == IBV_QPT_RC && chance(30) ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, 1, 300);
	wr.wr.rdma.remote_addr = w->base + SINK_LANE * LANE + (last_flaw(REQUEST(wr), 100, "outside the window") ? LANE : 0);
	wr.wr.rdma.rkey = flaw(REQUEST(wr), 5, "stale rkey") ? w->rkey ^ 1 : w->rkey;
	post(q, &wr, 1);
	return true;
}

static bool invalidate(void)
{
	// Linux's rxe has no local invalidation on UC.
	struct qp *q = working_qp(true);
	struct mw *w = any(&mws);
	// Invalidating an unbound window of type 2 crashes Linux's rxe.
	if (!q || !w || (w->v->type == IBV_MW_TYPE_2 ? !w->mr || w->v->pd != q->v->pd : chance(90)))
		return false;
	say_sender(q), say(" %s", symbol(&mws, w));
	bool remote = w->v->type == IBV_MW_TYPE_2 && w->qp == q->peer;
	if (remote)
		feed(q->peer);
	struct ibv_send_wr wr = simple(q, remote ? IBV_WR_SEND_WITH_INV : IBV_WR_LOCAL_INV, 0, remote ? 20 : 0);
	wr.invalidate_rkey = w->rkey;
	if (w->v->type == IBV_MW_TYPE_1)
		REQUEST(wr)->flaw = "nothing to invalidate";
	else if (!remote && flaw(REQUEST(wr), 10, "nothing to invalidate"))
		wr.invalidate_rkey = chance(50) ? w->rkey ^ 1 : w->mr->v->rkey;
	REQUEST(wr)->mw = w, REQUEST(wr)->bound = (struct mw){w->v, NULL, NULL, w->rkey, w->base};
	post(q, &wr, 1);
	return true;
}

// The steps below are for the end of a seed.

// burst posts a full chain of one kind on a QP that has been wired anew.
static bool burst(int op, int psn_error, int read_depth)
{
	struct qp *q = working_qp(true);
	struct mr *m = q ? mr_with(q->peer->v->pd, REMOTE_ACCESS) : NULL;
	if (!m || q->cap.max_send_wr < CHAIN)
		return false;
	say_sender(q);
	wire(q, q->peer, psn_error, read_depth);
	struct ibv_send_wr chain[CHAIN];
	for (int i = 0; i < CHAIN; i++) {
		chain[i] = simple(q, op, i, 100);
		chain[i].send_flags = IBV_SEND_SIGNALED;
		chain[i].wr.rdma.rkey = m->v->rkey;
		chain[i].wr.rdma.remote_addr = m->base + (fetches(op) ? SOURCE_LANE : SINK_LANE + i) * LANE;
	}
	post(q, chain, CHAIN);
	return true;
}

bool read_too_deep(void) { return burst(IBV_WR_RDMA_READ, 0, 1); }

bool send_behind(void) { return burst(IBV_WR_RDMA_WRITE, -100, 4); }

bool overrun_cq(void)
{
	struct qp *q = working_qp(true);
	if (!q || q->cap.max_send_wr < CHAIN || q->v->send_cq == q->peer->v->send_cq || q->v->send_cq == q->peer->v->recv_cq)
		return false;
	say_sender(q);
	wire(q, q->peer, 0, 4);
	must(!ibv_resize_cq(q->v->send_cq, 1));
	struct ibv_send_wr chain[2];
	for (int i = 0; i < 2; i++)
		chain[i] = simple(q, IBV_WR_RDMA_WRITE, i, 0), chain[i].send_flags = IBV_SEND_SIGNALED;
	post(q, chain, 2);
	q->awaited = NULL;
	return true;
}

const struct step post_steps[] = {
	{"post_recv", 10, post_recv}, {"post_send", 110, post_send},   {"atomic_write", 8, atomic_write},
	{"bind_mw", 30, bind_mw},     {"use_window", 40, use_window}, {"invalidate", 20, invalidate},
	{0},
};
