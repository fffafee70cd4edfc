// Completion channels and queues, SRQs and address handles.
#include "verbs.h"

#include <fcntl.h>

struct table channels = {"channel", 2}, cqs = {"cq", 3}, srqs = {"srq", 2}, ahs = {"ah", 3};

static bool create_channel(void)
{
	if (full(&channels))
		return false;
	struct ibv_comp_channel *channel = ibv_create_comp_channel(context);
	if (made(channel)) {
		must(!fcntl(channel->fd, F_SETFL, O_NONBLOCK));
		add(&channels, channel);
	}
	return true;
}

static bool destroy_channel(void)
{
	struct ibv_comp_channel *channel = any(&channels);
	if (!channel)
		return false;
	say(" %s", symbol(&channels, channel));
	if (result(ibv_destroy_comp_channel(channel)))
		drop(&channels, channel);
	return true;
}

// Any valid size has room for all that one step can complete.
static int draw_entries(void)
{
	if (flawed(5, "too large"))
		return device.max_cqe + 1;
	int entries = flawed(5, "too small") ? ONE_OF(0, -1) : ONE_OF(31, 32, 100);
	say(" %d entries", entries);
	return entries;
}

bool create_cq(void)
{
	if (full(&cqs))
		return false;
	if (phase == SETTING_UP)
		create_channel();
	struct cq *c = calloc(1, sizeof *c);
	struct ibv_comp_channel *channel = chance(80) ? any(&channels) : NULL;
	int entries = draw_entries();
	int vector = flawed(5, "no such vector") ? context->num_comp_vectors : 0;
	say(" on %s", symbol(&channels, channel));
	if (made(c->v = ibv_create_cq(context, entries, c, channel, vector)))
		add(&cqs, c), say(" cqe %d", c->v->cqe);
	return true;
}

static bool resize_cq(void)
{
	struct cq *c = any(&cqs);
	if (!c)
		return false;
	say(" %s", symbol(&cqs, c));
	if (result(ibv_resize_cq(c->v, draw_entries())))
		say(" cqe %d", c->v->cqe);
	return true;
}

static bool arm_cq(void)
{
	struct cq *c = any(&cqs);
	if (!c)
		return false;
	bool solicited = chance(40);
	say(" %s for %s", symbol(&cqs, c), solicited ? "solicited" : "any");
	if (result(ibv_req_notify_cq(c->v, solicited)))
		c->armed = solicited && (c->armed != ANY || iwarp) ? SOLICITED : ANY;
	return true;
}

// siw's provider unmaps a queue even if the device then refuses to destroy it.
static bool unsafe_to_destroy(const void *queue)
{
	struct qp *q;
	EACH(q, qps)
		if (queue == q->v->send_cq || queue == q->v->recv_cq || queue == q->v->srq)
			return iwarp;
	return false;
}

static bool destroy_cq(void)
{
	struct cq *c = any(&cqs);
	if (!c || unsafe_to_destroy(c->v))
		return false;
	say(" %s", symbol(&cqs, c));
	if (result(ibv_destroy_cq(c->v)))
		drop(&cqs, c);
	return true;
}

static unsigned draw_srq_size(void)
{
	if (flawed(5, "too large"))
		return device.max_srq_wr + 1;
	unsigned size = flawed(5, "too small") ? 0 : ONE_OF(1, 4, 7, 20);
	say(" max_wr %u", size);
	return size;
}

bool create_srq(void)
{
	struct ibv_pd *pd = usual_pd();
	if (!pd || full(&srqs))
		return false;
	struct srq *s = calloc(1, sizeof *s);
	struct ibv_srq_init_attr init = {.srq_context = s};
	say(" %s", symbol(&pds, pd));
	init.attr.max_wr = draw_srq_size();
	if (flawed(5, "too many SGEs"))
		init.attr.max_sge = device.max_srq_sge + 1;
	else
		say(" max_sge %u", init.attr.max_sge = ONE_OF(0, 1, 2, 3, 3));
	say(" limit %u", init.attr.srq_limit = ONE_OF(0, 0, 0, 2));
	if (!made(s->v = ibv_create_srq(pd, &init)))
		return true;
	s->max_sge = init.attr.max_sge;
	add(&srqs, s), say(" max_wr %u max_sge %u", init.attr.max_wr, init.attr.max_sge);
	return true;
}

bool modify_srq(void)
{
	struct srq *s = any(&srqs);
	if (!s)
		return false;
	struct ibv_srq_attr attr = {};
	int mask = ONE_OF(0, IBV_SRQ_MAX_WR, IBV_SRQ_LIMIT, IBV_SRQ_LIMIT, IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT);
	say(" %s", symbol(&srqs, s));
	if (mask & IBV_SRQ_MAX_WR)
		attr.max_wr = draw_srq_size();
	if (mask & IBV_SRQ_LIMIT) {
		attr.srq_limit = ONE_OF(0, 1, 3, 6, 50);
		if (mask & IBV_SRQ_MAX_WR && attr.srq_limit > attr.max_wr && !parting(100, "limit above the size"))
			attr.srq_limit = attr.max_wr;
		say(" limit %u", attr.srq_limit);
	}
	result(ibv_modify_srq(s->v, &attr, mask));
	return true;
}

static bool query_srq(void)
{
	struct srq *s = any(&srqs);
	struct ibv_srq_attr attr;
	if (!s)
		return false;
	say(" %s", symbol(&srqs, s));
	if (result(ibv_query_srq(s->v, &attr)))
		say(" max_wr %u max_sge %u limit %u", attr.max_wr, attr.max_sge, attr.srq_limit);
	return true;
}

static bool destroy_srq(void)
{
	struct srq *s = any(&srqs);
	if (!s || unsafe_to_destroy(s->v))
		return false;
	say(" %s", symbol(&srqs, s));
	if (result(ibv_destroy_srq(s->v)))
		forget_receives(s), drop(&srqs, s);
	return true;
}

// draw_address returns the port's own, or one that is refused.
struct ibv_ah_attr draw_address(void)
{
	enum { IPV4 = 1, EMPTY = 7 };
	struct ibv_ah_attr a = {.is_global = 1, .port_num = 1, .grh.sgid_index = iwarp ? 0 : IPV4};
	a.grh.hop_limit = ONE_OF(0, 1, 64, 255);
	a.grh.traffic_class = ONE_OF(0, 0x68);
	a.grh.flow_label = ONE_OF(0, 0x12345);
	ibv_query_gid(context, 1, a.grh.sgid_index, &a.grh.dgid);
	if (flawed(2, "not global"))
		a.is_global = 0;
	else if (flawed(2, "no such port"))
		a.port_num = ONE_OF(0, 2);
	else if (flawed(2, "empty GID entry"))
		a.grh.sgid_index = EMPTY;
	else if (flawed(1, "zero GID"))
		a.grh.dgid = (union ibv_gid){};
	else if (flawed(1, "mixed IP versions"))
		a.grh.sgid_index = 0;
	return a;
}

union ibv_gid draw_group(void)
{
	static const union ibv_gid groups[] = {
		{.raw = {[10] = 0xff, 0xff, 239, 1, 2, 3}},
		{.raw = {0xff, 0x0e, [15] = 1}},
		{.raw = {[10] = 0xff, 0xff, 192, 0, 2, 9}},
	};
	unsigned i = flawed(10, "no group") ? 2 : below(2);
	say(" group%u", i);
	return groups[i];
}

bool create_ah(void)
{
	struct ibv_pd *pd = usual_pd();
	if (!pd || full(&ahs))
		return false;
	say(" %s", symbol(&pds, pd));
	struct ibv_ah_attr attr = draw_address();
	struct ibv_ah *ah = ibv_create_ah(pd, &attr);
	if (made(ah))
		add(&ahs, ah);
	return true;
}

static bool destroy_ah(void)
{
	struct ibv_ah *ah = any(&ahs);
	if (!ah || sends_wait())
		return false;
	say(" %s", symbol(&ahs, ah));
	if (result(ibv_destroy_ah(ah)))
		drop(&ahs, ah);
	return true;
}

const struct step queue_steps[] = {
	{"create_channel", 1, create_channel}, {"destroy_channel", 1, destroy_channel},
	{"create_cq", 3, create_cq},           {"resize_cq", 2, resize_cq},
	{"arm_cq", 8, arm_cq},                 {"destroy_cq", 2, destroy_cq},
	{"create_srq", 2, create_srq},         {"modify_srq", 5, modify_srq},
	{"query_srq", 2, query_srq},           {"destroy_srq", 1, destroy_srq},
	{"create_ah", 4, create_ah},           {"destroy_ah", 1, destroy_ah},
	{0},
};
