/* Completion queues, shared receive queues, and their events. */
#include "rig.h"

static void send_flagged(uint64_t id, int flags)
{
	struct request r = request(IBV_WR_SEND, 8);

	r.wr.send_flags |= flags;
	post_recv(&b, id, 8);
	post(&a, &r);
	EXPECT(&a, 1, SUCCESS);
}

CASE(arming_gives_one_event, "")
{
	make_pair();
	for (int round = 0; round < 10; round++) {
		OK(ibv_req_notify_cq(b.cq, 0));
		send_flagged(2, 0);
		EXPECT_CQ_EVENT(&b);
		EXPECT(&b, 2, SUCCESS);
	}
}

CASE(no_event_unless_armed, "exact_arming")
{
	make_pair();
	exchange();
	OK(ibv_req_notify_cq(b.cq, 0));
	CHECK(!readable(b.channel->fd));
	exchange();
	exchange();
	EXPECT_CQ_EVENT(&b);
	CHECK(!readable(b.channel->fd) && !readable(a.channel->fd));
}

CASE(solicited_arming, "exact_arming")
{
	make_pair();
	OK(ibv_req_notify_cq(b.cq, 1));
	send_flagged(2, 0);
	EXPECT(&b, 2, SUCCESS);
	settle();
	CHECK(!readable(b.channel->fd));
	send_flagged(3, IBV_SEND_SOLICITED);
	EXPECT_CQ_EVENT(&b);
	EXPECT(&b, 3, SUCCESS);
}

CASE(an_error_is_solicited, "")
{
	make_pair();
	OK(ibv_req_notify_cq(b.cq, 1));
	post_recv(&b, 2, 8);
	move_to(&b, IBV_QPS_ERR);
	EXPECT_CQ_EVENT(&b);
	EXPECT(&b, 2, WR_FLUSH_ERR);
}

CASE(destroy_withdraws_unread_events, "")
{
	make_pair();
	OK(ibv_req_notify_cq(b.cq, 0));
	send_flagged(2, 0);
	EXPECT_CQ_EVENT(&b);
	EXPECT(&b, 2, SUCCESS);
	OK(ibv_req_notify_cq(b.cq, 0));
	send_flagged(3, 0);
	while (!readable(b.channel->fd))
		usleep(50);
	destroy_qp(&b);
	OK(ibv_destroy_cq(b.cq));
	b.cq = NULL;
	CHECK(!readable(b.channel->fd));
}

CASE(resize_keeps_completions, "resize_cq")
{
	opt.cqe = 7;
	opt.depth = 150; /* a receive holds its slot until it is polled */
	make_pair();
	for (int i = 0; i < 13; i++)
		exchange();
	for (int i = 0; i < 5; i++)
		send_flagged(i, 0);
	settle();
	OK(ibv_resize_cq(b.cq, 200));
	CHECK(b.cq->cqe >= 200);
	for (int i = 5; i < 150; i++)
		send_flagged(i, 0);
	for (int i = 0; i < 150; i++)
		EXPECT(&b, i, SUCCESS);
	OK(ibv_resize_cq(b.cq, 3));
	for (int i = 0; i < 20; i++)
		exchange();
}

CASE(resize_below_the_contents, "resize_cq resize_check")
{
	make_pair();
	for (int i = 0; i < 10; i++)
		send_flagged(i, 0);
	settle();
	EQUAL(ibv_resize_cq(b.cq, 2), EINVAL);
	EQUAL(ibv_resize_cq(b.cq, device.max_cqe + 1), EINVAL);
	for (int i = 0; i < 10; i++)
		EXPECT(&b, i, SUCCESS);
}

CASE(resize_works_or_says_so, "")
{
	int err;

	make_end(&a);
	err = ibv_resize_cq(a.cq, 2 * opt.cqe);
	CHECK(err == EOPNOTSUPP || (!err && a.cq->cqe >= 2 * opt.cqe));
}

/* overfill makes more completions than a's CQ holds in any device. */
static void overfill(void)
{
	opt.cqe = 4;
	opt.depth = 256;
	opt.sge = 1;
	make_pair();
	for (int i = 0; i < opt.depth; i++) {
		struct request r = request(IBV_WR_RDMA_WRITE, 8);

		post(&a, &r);
	}
}

CASE(overrun, "")
{
	overfill();
	EXPECT_EVENT(CQ_ERR, a.cq);
	EXPECT_EVENT(QP_FATAL, a.qp);
	EQUAL(state_of(&a), IBV_QPS_ERR);
}

CASE(overrun_cannot_be_ignored, "extended_cq")
{
	struct ibv_cq_init_attr_ex attr = {.cqe = 8, .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS, .flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN};

	REFUSED(ibv_create_cq_ex(ctx, &attr), EOPNOTSUPP);
}

/* The loop of the manual. Before rdma-core 55 it takes the rxe provider one entry too far. */
CASE(extended_polling_to_the_end, "extended_cq")
{
	opt.extended_cq = true;
	opt.cqe = 3;
	make_pair();
	for (int id = 0; id < 40; id += 2) {
		send_flagged(id, 0);
		send_flagged(id + 1, 0);
		settle();
		OK(ibv_start_poll(b.cq_ex, &(struct ibv_poll_cq_attr){}));
		EQUAL(b.cq_ex->wr_id, id);
		EQUAL(b.cq_ex->status, IBV_WC_SUCCESS);
		EQUAL(ibv_wc_read_byte_len(b.cq_ex), 8);
		OK(ibv_next_poll(b.cq_ex));
		EQUAL(b.cq_ex->wr_id, id + 1);
		EQUAL(ibv_next_poll(b.cq_ex), ENOENT);
		ibv_end_poll(b.cq_ex);
	}
	CHECK(!readable(ctx->async_fd));
}

CASE(srq_wraps, "srq")
{
	opt.srq = true;
	make_pair();
	for (int i = 0; i < 5; i++)
		post_recv(&b, i, 100);
	for (int i = 0; i < 300; i++) {
		post_send(i, 1 + i % 100);
		EXPECT(&a, i, SUCCESS);
		EQUAL(EXPECT(&b, i, SUCCESS).byte_len, 1 + i % 100);
		post_recv(&b, i + 5, 100);
	}
	OK(memcmp(a.buf, b.buf, 100));
}

CASE(srq_limit, "srq")
{
	opt.srq = true;
	make_pair();
	for (int i = 0; i < 6; i++)
		post_recv(&b, i, 8);
	OK(ibv_modify_srq(b.srq, &(struct ibv_srq_attr){.srq_limit = 3}, IBV_SRQ_LIMIT));
	for (int i = 0; i < 6; i++) {
		post_send(i, 8);
		EXPECT(&a, i, SUCCESS);
		EXPECT(&b, i, SUCCESS);
		if (i == 3)
			EXPECT_EVENT(SRQ_LIMIT_REACHED, b.srq);
		else
			CHECK(!readable(ctx->async_fd));
	}
}

CASE(srq_outlives_a_qp, "srq")
{
	opt.srq = true;
	make_pair();
	exchange();
	post_recv(&b, 2, 8);
	move_to(&b, IBV_QPS_ERR);
	EXPECT_EVENT(QP_LAST_WQE_REACHED, b.qp);
	EXPECT_EMPTY(&b);
}

CASE(srq_resize, "srq resize_srq")
{
	struct ibv_srq_attr attr = {.max_wr = 100};

	opt.srq = true;
	make_pair();
	for (int i = 0; i < 25; i++)
		exchange();
	for (int i = 0; i < 10; i++)
		post_recv(&b, i, 8);
	EQUAL(ibv_modify_srq(b.srq, &(struct ibv_srq_attr){.max_wr = 2}, IBV_SRQ_MAX_WR), EINVAL);
	OK(ibv_modify_srq(b.srq, &attr, IBV_SRQ_MAX_WR));
	OK(ibv_query_srq(b.srq, &attr));
	CHECK(attr.max_wr >= 100);
	for (int i = 10; i < 100; i++)
		post_recv(&b, i, 8);
	for (int i = 0; i < 100; i++) {
		post_send(i, 8);
		EXPECT(&a, i, SUCCESS);
		EXPECT(&b, i, SUCCESS);
	}
}
