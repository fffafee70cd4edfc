// What a step has brought about. The order of things is printed only where the
// specification fixes it: among the completions of one work queue.
#define _GNU_SOURCE
#include "verbs.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

struct qp *actor;

static struct ibv_wc completions[256];
static unsigned num_completions;

static const char *const status_names[] = {
	"SUCCESS", "LOC_LEN_ERR", "LOC_QP_OP_ERR", "LOC_EEC_OP_ERR", "LOC_PROT_ERR", "WR_FLUSH_ERR", "MW_BIND_ERR",
	"BAD_RESP_ERR", "LOC_ACCESS_ERR", "REM_INV_REQ_ERR", "REM_ACCESS_ERR", "REM_OP_ERR", "RETRY_EXC_ERR",
	"RNR_RETRY_EXC_ERR",
};

static const char *const event_names[] = {
	"CQ_ERR", "QP_FATAL", "QP_REQ_ERR", "QP_ACCESS_ERR", "COMM_EST", "SQ_DRAINED",
	[IBV_EVENT_SRQ_LIMIT_REACHED] = "SRQ_LIMIT_REACHED", "QP_LAST_WQE_REACHED",
};

// hash is FNV-1a.
static uint32_t hash(uint32_t h, const uint8_t *p, size_t n)
{
	while (n--)
		h = (h ^ *p++) * 16777619;
	return h;
}

static void collect(void)
{
	struct cq *c;
	EACH(c, cqs)
		for (struct ibv_wc *wc; wc = &completions[num_completions], ibv_poll_cq(c->v, 1, wc) == 1;) {
			must(++num_completions < COUNT(completions));
			c->saw_error |= wc->status != IBV_WC_SUCCESS;
			struct qp *q;
			EACH(q, qps)
				if (q->awaited == (struct request *)wc->wr_id)
					q->awaited = NULL;
		}
}

// quiesce waits, in the guest, where we are an idle task, until nothing else wants
// the one CPU: then the kernel has done all that it can. gsiwd has by its next answer.
void quiesce(void)
{
	static int load = -1;
	if (sched_getscheduler(0) != SCHED_IDLE)
		return;
	must(load >= 0 || (load = open("/proc/loadavg", O_RDONLY)) >= 0);
	for (char text[64] = ""; must(pread(load, text, sizeof text - 1, 0) > 0), !strstr(text, " 1/");)
		usleep(100);
}

// settle waits for the step's send requests, and then for what they set off.
static void settle(void)
{
	quiesce();
	for (int64_t deadline = now_ms() + PATIENCE_MS; actor->awaited && actor->state != IBV_QPS_SQD; usleep(200)) {
		collect();
		if (!actor->awaited)
			break;
		must(now_ms() < deadline);
	}
	quiesce();
	query(actor);
}

static void say_header(const uint8_t *grh)
{
	const uint8_t *ip = grh + 20;
	bool own = !memcmp(ip + 12, &address, 4) && !memcmp(ip + 16, &address, 4);
	say(" IP %#x tos %#x length %u fragment %#x ttl %u protocol %u %s", ip[0], ip[1], ip[2] << 8 | ip[3], ip[6], ip[8], ip[9],
	    own ? "self" : "elsewhere");
}

static void say_received(const struct qp *q, const struct request *r, const struct ibv_wc *wc)
{
	unsigned skip = q->v->qp_type == IBV_QPT_UD ? GRH : 0, left = wc->opcode == IBV_WC_RECV ? wc->byte_len : 0;
	const uint8_t *at = arena + r->lane * LANE;
	if (wc->wc_flags & IBV_WC_WITH_IMM)
		say(" imm %u", ntohl(wc->imm_data));
	if (wc->wc_flags & IBV_WC_WITH_INV) {
		struct mw *w;
		EACH(w, mws)
			if (w->rkey == wc->invalidated_rkey)
				say(" invalidated %s", symbol(&mws, w));
	}
	if (skip)
		say(" from %s sl %u", qpn_symbol(wc->src_qp), wc->sl), say_header(at);
	uint32_t h = 0;
	for (int i = 0; i < r->pieces && left; at += r->sge[i++].length + 8, skip = 0) {
		unsigned size = left < r->sge[i].length ? left : r->sge[i].length;
		h = hash(h, at + skip, size - skip), left -= size;
	}
	say(" data %08x", h);
}

static void say_completion(const struct qp *q, const struct ibv_wc *wc)
{
	struct request *r = (struct request *)wc->wr_id;
	line("%s %s %s %u", symbol(&qps, q), type_name(q->v->qp_type), r->receive ? "recv" : "send", r->number);
	if (r->flaw)
		say(" [%s]", r->flaw);
	say(" %s", wc->status < COUNT(status_names) ? status_names[wc->status] : ibv_wc_status_str(wc->status));
	if (r->receive)
		receives[r->lane - RECV_LANE] = NULL;
	if (wc->status)
		return;
	say(" opcode %u length %u flags %#x", wc->opcode, wc->byte_len, wc->wc_flags);
	if (r->receive)
		say_received(q, r, wc);
	if (r->mw)
		*r->mw = r->bound;
}

// say_leftovers prints the completions that destroying a QP has made.
void say_leftovers(void)
{
	collect();
	for (struct ibv_wc *wc = completions; wc < completions + num_completions; wc++)
		line("left behind: %u %s", ((struct request *)wc->wr_id)->number, ibv_wc_status_str(wc->status));
	num_completions = 0;
}

static void say_state(struct qp *q)
{
	enum ibv_qp_state now = query(q).qp_state;
	if (now != q->state)
		line("%s %s is in %s", symbol(&qps, q), type_name(q->v->qp_type), state_name(now));
	// Linux's rxe has no SQE, and goes straight to ERR.
	if ((q->state = now) == IBV_QPS_SQE)
		move(q, IBV_QPS_ERR);
}

static void say_queues(struct qp *q)
{
	for (int receive = 0; receive < 2; receive++)
		for (struct ibv_wc *wc = completions; wc < completions + num_completions; wc++)
			if (wc->qp_num == q->v->qp_num && ((struct request *)wc->wr_id)->receive == receive)
				say_completion(q, wc);
}

// each_qp visits the actor first.
static void each_qp(void (*visit)(struct qp *))
{
	struct qp *q;
	if (actor)
		visit(actor);
	EACH(q, qps)
		if (q != actor)
			visit(q);
}

static int by_text(const void *a, const void *b) { return strcmp(a, b); }

static void say_async_events(void)
{
	char texts[32][64];
	unsigned n = 0;
	for (struct ibv_async_event e; n < COUNT(texts) && !ibv_get_async_event(context, &e); ibv_ack_async_event(&e)) {
		// Others are about the port, and come when the guest's network pleases.
		if (e.event_type >= COUNT(event_names) || !event_names[e.event_type])
			continue;
		const char *about, *remark = "";
		if (e.event_type == IBV_EVENT_CQ_ERR) {
			about = symbol(&cqs, e.element.cq->cq_context);
		} else if (e.event_type == IBV_EVENT_SRQ_LIMIT_REACHED) {
			about = symbol(&srqs, e.element.srq->srq_context);
		} else {
			struct qp *q = e.element.qp->qp_context;
			about = symbol(&qps, q);
			if (e.event_type == IBV_EVENT_QP_LAST_WQE_REACHED)
				remark = q->reached_last_wqe ? " again" : "", q->reached_last_wqe = true;
			if (e.event_type == IBV_EVENT_SQ_DRAINED && !q->wants_drained)
				remark = " unasked";
		}
		snprintf(texts[n++], sizeof *texts, "%s %s%s", event_names[e.event_type], about, remark);
	}
	qsort(texts, n, sizeof *texts, by_text);
	for (unsigned i = 0; i < n; i++)
		line("event %s", texts[i]);
}

static void say_cq_events(void)
{
	struct ibv_comp_channel *channel;
	struct ibv_cq *v;
	struct cq *c;
	EACH(channel, channels)
		while (!ibv_get_cq_event(channel, &v, (void **)&c))
			c->events++, ibv_ack_cq_events(v, 1);
	EACH(c, cqs) {
		if (c->v->channel && c->armed == SOLICITED && c->saw_error) {
			line("%s has %u events, for an error", symbol(&cqs, c), c->events);
			// Linux's rxe may still be armed.
			must(!ibv_req_notify_cq(c->v, 1));
		} else if (c->events) {
			line("%s has %u events", symbol(&cqs, c), c->events);
			c->armed = UNARMED;
		}
		c->events = 0, c->saw_error = false;
	}
}

// say_memory prints what has been written to the sink lanes, and undoes it.
static void say_memory(void)
{
	static uint8_t untouched[CHAIN * LANE];
	uint8_t *sinks = arena + SINK_LANE * LANE;
	if (phase == SETTING_UP)
		memcpy(untouched, sinks, sizeof untouched);
	for (int i = 0; i < CHAIN; i++)
		if (memcmp(sinks + i * LANE, untouched + i * LANE, LANE))
			line("lane %d holds %08x", i, hash(0, sinks + i * LANE, LANE));
	memcpy(sinks, untouched, sizeof untouched);
}

void observe(void)
{
	if (actor) {
		settle();
		each_qp(say_state);
		collect();
		each_qp(say_queues);
		say_memory();
	}
	say_async_events();
	say_cq_events();
	actor = NULL, num_completions = 0;
}
