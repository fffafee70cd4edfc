/* Every doorbell of a context goes to a few words, where any can overwrite another. */
#include "../verbs/rig.h"

#include <poll.h>
#include <pthread.h>

enum { THREADS = 4, PAIRS = 125, ROUNDS = 40 }; /* 1,000 QPs, each with a CQ */

struct lane {
	struct ibv_qp *qp;
	struct ibv_cq *cq;
	int sent, received;
	uint64_t inbox;
};

static struct worker {
	pthread_t thread;
	struct ibv_comp_channel *channel;
	struct lane lanes[2 * PAIRS];
} workers[THREADS];

static struct ibv_mr *lanes_mr;

static uint64_t message(struct ibv_qp *from, int n) { return (uint64_t)from->qp_num << 32 | n; }

static void expect_message(struct lane *l)
{
	struct ibv_sge sge = {(uintptr_t)&l->inbox, sizeof l->inbox, lanes_mr->lkey};
	struct ibv_recv_wr *bad;

	OK(ibv_post_recv(l->qp, &(struct ibv_recv_wr){.sg_list = &sge, .num_sge = 1}, &bad));
}

static void send_message(struct lane *l)
{
	uint64_t data = message(l->qp, l->sent++);
	struct ibv_sge sge = {(uintptr_t)&data, sizeof data};
	struct ibv_send_wr *bad, wr = {.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE};

	OK(ibv_post_send(l->qp, &wr, &bad));
}

/* Each pair plays ping-pong, and polls only after an event. So one lost post or arm stops it for good. */
static void *play(void *arg)
{
	struct worker *w = arg;

	for (int i = 0; i < 2 * PAIRS; i++) {
		expect_message(&w->lanes[i]);
		OK(ibv_req_notify_cq(w->lanes[i].cq, 0));
	}
	for (int i = 0; i < PAIRS; i++)
		send_message(&w->lanes[2 * i]);
	for (int left = 2 * PAIRS * ROUNDS; left > 0; left--) {
		struct lane *l, *peer;
		struct ibv_cq *cq;
		struct ibv_wc wc;

		EQUAL(poll(&(struct pollfd){w->channel->fd, POLLIN}, 1, PATIENCE * 1000), 1);
		OK(ibv_get_cq_event(w->channel, &cq, (void **)&l));
		ibv_ack_cq_events(cq, 1);
		EQUAL(ibv_poll_cq(cq, 1, &wc), 1);
		EQUAL(wc.status, IBV_WC_SUCCESS);
		peer = &w->lanes[(l - w->lanes) ^ 1];
		EQUAL(l->inbox, message(peer->qp, l->received++));
		expect_message(l);
		if (l->sent < ROUNDS)
			send_message(l);
		OK(ibv_req_notify_cq(cq, 0));
	}
	return NULL;
}

CASE(no_post_or_arm_is_lost_among_1000_qps, "")
{
	opt.depth = ROUNDS; /* no send is signalled */
	make_pair();
	struct end own_a = a, own_b = b;

	lanes_mr = region(a.pd, workers, sizeof workers, IBV_ACCESS_LOCAL_WRITE);
	opt.share = true;
	b.pd = a.pd;
	for (struct worker *w = workers; w < workers + THREADS; w++) {
		CHECK(w->channel = ibv_create_comp_channel(ctx));
		for (struct lane *l = w->lanes; l < w->lanes + 2 * PAIRS; l += 2) {
			CHECK(a.cq = l[0].cq = ibv_create_cq(ctx, 1, &l[0], w->channel, 0));
			CHECK(b.cq = l[1].cq = ibv_create_cq(ctx, 1, &l[1], w->channel, 0));
			make_pair();
			l[0].qp = a.qp;
			l[1].qp = b.qp;
		}
	}
	for (int i = 0; i < THREADS; i++)
		OK(pthread_create(&workers[i].thread, NULL, play, &workers[i]));
	for (struct worker *w = workers; w < workers + THREADS; w++) {
		OK(pthread_join(w->thread, NULL));
		CHECK(!readable(w->channel->fd));
		for (struct lane *l = w->lanes; l < w->lanes + 2 * PAIRS; l++) {
			EQUAL(l->received, ROUNDS);
			OK(ibv_destroy_qp(l->qp));
			OK(ibv_destroy_cq(l->cq));
		}
	}
	a = own_a;
	b = own_b;
}
