/* Cases for verbs.c that depend on the layout of the hns provider's queues. */
#include "verbs/rig.h"

/* post_two posts a list, which is never pushed as a direct WQE. Only the second is signalled. */
static void post_two(struct ibv_send_wr wr)
{
	struct ibv_send_wr first = wr, *bad;

	first.next = &wr;
	first.send_flags &= ~IBV_SEND_SIGNALED;
	OK(ibv_post_send(a.qp, &first, &bad));
}

/* Requests of changing lengths wrap the extended ring at different places, and the 16-bit head too. */
CASE(long_lists_wrap, "")
{
	enum { SGES = 30, BATCH = 32, ROUNDS = 1030 };
	struct ibv_sge sges[SGES];

	opt.sge = SGES;
	opt.depth = 2 * BATCH;
	make_pair();
	struct request r = request(IBV_WR_RDMA_WRITE, 1);

	r.wr.sg_list = sges;
	for (int round = 0; round < ROUNDS; round++) {
		r.wr.num_sge = 1 + round % SGES;
		for (int i = 0; i < r.wr.num_sge; i++)
			sges[i] = piece(&a, round + 2 * i, 1);
		for (int i = 0; i < BATCH; i++)
			post_two(r.wr);
		for (int i = 0; i < BATCH; i++)
			EXPECT(&a, 1, SUCCESS);
		for (int i = 0; i < r.wr.num_sge; i++)
			EQUAL(b.buf[i], a.buf[round + 2 * i]);
	}
}

/* A move to RESET takes a QP's entries out of its CQ. Before rdma-core 62 the CQ's record does not say so. */
CASE(compaction_frees_room, "")
{
	opt.cqe = opt.depth = 64;
	make_pair();
	for (int i = 0; i < opt.depth; i++)
		post_recv(&a, i, 8);
	move_to(&a, IBV_QPS_ERR);
	move_to(&a, IBV_QPS_RESET);
	move_to(&b, IBV_QPS_RESET);
	connect_qps();
	struct request r = request(IBV_WR_RDMA_WRITE, 8);

	r.wr.sg_list = r.sge;
	post_two(r.wr);
	EXPECT(&a, 1, SUCCESS);
	EXPECT_EMPTY(&a);
}

/* The provider takes the operands of a 16-byte atomic by address. */
CASE(wide_atomic, "")
{
	make_pair();
	struct request r = request(IBV_WR_ATOMIC_FETCH_AND_ADD, 16);

	r.wr.sg_list = r.sge;
	r.wr.wr.atomic.compare_add = (uintptr_t)a.buf;
	post_two(r.wr);
	EXPECT(&a, 1, LOC_QP_OP_ERR);
	EXPECT(&a, 1, WR_FLUSH_ERR);
	CHECK(is_zero(b.buf, 16));
}

/* The ring has 256 slots, and each message takes 3, so the 86th has to wrap. */
CASE(inline_data_wraps, "")
{
	enum { LENGTH = 48 };

	opt.depth = 64;
	opt.sge = 6;
	opt.max_inline = LENGTH;
	make_pair();
	for (int i = 1; i <= 200; i++) {
		struct request r = request(IBV_WR_SEND, LENGTH);

		r.wr.send_flags |= IBV_SEND_INLINE;
		r.sge[0] = piece(&a, i, LENGTH);
		post_recv(&b, 2, LENGTH);
		post(&a, &r);
		EXPECT(&a, 1, SUCCESS);
		EXPECT(&b, 2, SUCCESS);
		if (memcmp(a.buf + i, b.buf, LENGTH))
			fail(HERE, "message %d arrived damaged", i);
	}
}

CASE(single_request, "")
{
	make_pair();
	exchange();
}

/* expect_flushes checks that the requests from first to last, and no others, are flushed once each. */
static void expect_flushes(struct end *e, int first, int last)
{
	unsigned int seen = 0;

	for (int i = first; i <= last; i++) {
		struct ibv_wc wc = next_wc(HERE, e);

		EQUAL(wc.status, IBV_WC_WR_FLUSH_ERR);
		seen |= 1u << wc.wr_id;
	}
	EQUAL(seen, (2u << last) - (1u << first));
	EXPECT_EMPTY(e);
}

/* A provider with the reset-state page makes up the flushes, and refuses every later post. */
CASE(reset, "")
{
	opt.srq = true;
	make_pair();
	struct request r = request(IBV_WR_SEND, 8);

	OK(system("gsiwd inject stall"));
	post_send(1, 8);
	post_send(2, 8);
	post_recv(&a, 3, 8);
	post_recv(&b, 4, 8);
	post_recv(&b, 5, 8);
	OK(system("gsiwd inject reset"));
	expect_flushes(&a, 1, 3);
	expect_flushes(&b, 4, 5);

	int err = try_post(&a, &r);

	EQUAL(try_recv(&a, 2, r.sge, 1), err);
	EQUAL(try_recv(&b, 3, r.sge, 1), err);
	if (err) {
		EQUAL(err, EIO);
		puts("later posts fail");
	} else {
		expect_flushes(&a, 1, 2);
		expect_flushes(&b, 3, 3);
		puts("later posts are flushed");
	}
}
