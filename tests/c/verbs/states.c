/* Retries, flushes and the states of a queue pair. */
#include "rig.h"

#include <time.h>

static double now_ms(void)
{
	struct timespec t;

	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1e3 + t.tv_nsec / 1e6;
}

CASE(rnr_without_retries, "roce")
{
	opt.rnr_retry = 0;
	make_pair();
	post_send(1, 8);
	post_send(2, 8);
	EXPECT(&a, 1, RNR_RETRY_EXC_ERR);
	EXPECT(&a, 2, WR_FLUSH_ERR);
	EQUAL(state_of(&b), IBV_QPS_RTS);
}

/* Code 0 is the longest wait, not the shortest. */
CASE(rnr_timer_code_0, "roce")
{
	double start;

	opt.rnr_retry = 1;
	opt.min_rnr_timer = 0;
	make_pair();
	start = now_ms();
	post_send(1, 8);
	EXPECT(&a, 1, RNR_RETRY_EXC_ERR);
	CHECK(now_ms() - start >= 655);
}

CASE(rnr_retry_7_is_for_ever, "roce")
{
	opt.min_rnr_timer = 13; /* 0.96 ms */
	make_pair();
	post_send(1, 8);
	usleep(50 * 1000); /* time for far more than seven tries */
	EXPECT_EMPTY(&a);
	post_recv(&b, 2, 8);
	EXPECT(&a, 1, SUCCESS);
	EXPECT(&b, 2, SUCCESS);
}

CASE(no_receive_ends_the_stream, "iwarp")
{
	make_pair();
	post_recv(&a, 2, 8);
	post_send(1, 8);
	EXPECT_STATE(&b, ERR);
	EXPECT_STATE(&a, ERR);
	EQUAL(next_wc(HERE, &a).wr_id + next_wc(HERE, &a).wr_id, 1 + 2);
}

CASE(retries_run_out, "roce")
{
	opt.timeout = 8;
	opt.retry_count = 2;
	make_pair();
	move_to(&b, IBV_QPS_ERR);
	post_send(1, 8);
	post_send(2, 8);
	EXPECT(&a, 1, RETRY_EXC_ERR);
	EXPECT(&a, 2, WR_FLUSH_ERR);
	EQUAL(state_of(&a), IBV_QPS_ERR);
}

/* With no receive posted nothing completes, so the queue fills. */
CASE(send_queue_full, "roce")
{
	enum { TOO_MANY = 2048 };
	static struct ibv_send_wr list[TOO_MANY];
	struct ibv_send_wr *bad;

	opt.cqe = TOO_MANY;
	opt.min_rnr_timer = 13;
	make_pair();
	struct request r = request(IBV_WR_SEND, 8);

	for (int i = 0; i < TOO_MANY; i++) {
		list[i] = r.wr;
		list[i].wr_id = i;
		list[i].sg_list = r.sge;
		list[i].next = i + 1 < TOO_MANY ? &list[i + 1] : NULL;
	}
	EQUAL(abs(ibv_post_send(a.qp, list, &bad)), ENOMEM); /* some providers negate it */
	CHECK(bad - list >= opt.depth);
	for (int i = 0; i < bad - list; i++) {
		post_recv(&b, i, 8);
		EXPECT(&b, i, SUCCESS);
		EXPECT(&a, i, SUCCESS);
	}
	exchange();
}

CASE(receives_flush_in_order, "")
{
	make_pair();
	exchange();
	for (int i = 0; i < opt.depth; i++)
		post_recv(&b, i, 8);
	move_to(&b, IBV_QPS_ERR);
	for (int i = 0; i < opt.depth; i++)
		EXPECT(&b, i, WR_FLUSH_ERR);
	EXPECT_EMPTY(&b);
}

CASE(unsignalled_sends_flush_in_order, "roce")
{
	opt.min_rnr_timer = 13;
	make_pair();
	for (int i = 0; i < 5; i++) {
		struct request r = request(IBV_WR_SEND, 8);

		r.wr.wr_id = i;
		r.wr.send_flags = 0;
		post(&a, &r);
	}
	move_to(&a, IBV_QPS_ERR);
	post_send(5, 8); /* the marker by which programs drain a queue */
	for (int i = 0; i <= 5; i++)
		EXPECT(&a, i, WR_FLUSH_ERR);
	EXPECT_EMPTY(&a);
}

static void check_posts_flush(void)
{
	for (int i = 10; i < 10 + 3 * opt.depth; i += 2) {
		post_send(i, 8);
		EXPECT(&a, i, WR_FLUSH_ERR);
		post_recv(&a, i + 1, 8);
		EXPECT(&a, i + 1, WR_FLUSH_ERR);
	}
	EXPECT_EMPTY(&a);
}

/* As mckey does, after a pause in which the device has gone idle. */
static void send_unsignalled_after_a_pause(void)
{
	struct request r;

	make_pair();
	exchange();
	r = request(IBV_WR_SEND, 8);
	r.wr.send_flags = 0;
	post_recv(&b, 7, 8);
	usleep(100 * 1000);
	post(&a, &r);
}

CASE(destroy_does_not_overtake_a_doorbell, "roce")
{
	send_unsignalled_after_a_pause();
	destroy_qp(&a);
	EXPECT(&b, 7, SUCCESS);
}

CASE(move_to_error_does_not_overtake_a_doorbell, "roce")
{
	send_unsignalled_after_a_pause();
	move_to(&a, IBV_QPS_ERR);
	EXPECT(&b, 7, SUCCESS);
}

CASE(posts_flush_after_a_move_to_error, "")
{
	make_pair();
	move_to(&a, IBV_QPS_ERR);
	check_posts_flush();
}

CASE(posts_flush_after_a_failure, "")
{
	make_pair();
	struct request r = request(IBV_WR_RDMA_WRITE, 8);

	r.sge[0].lkey = b.mr->lkey;
	post(&a, &r);
	EXPECT(&a, 1, LOC_PROT_ERR);
	check_posts_flush();
}

CASE(receive_in_reset, "reset_check")
{
	make_end(&a);
	struct ibv_sge sge = piece(&a, 0, 8);

	CHECK(try_recv(&a, 1, &sge, 1) != 0);
}

CASE(send_before_rts_fails_and_never_runs, "roce doorbell_command")
{
	make_end(&a);
	make_end(&b);
	struct request r = request(IBV_WR_RDMA_WRITE, 100);

	EQUAL(try_post(&a, &r), EINVAL);
	connect_qps();
	exchange();
	CHECK(!b.buf[99]);
}

CASE(reuse_after_reset, "roce")
{
	make_pair();
	for (int round = 0; round < 3; round++) {
		for (int i = 0; i < opt.depth - 3; i++)
			exchange();
		post_recv(&b, 7, 8);
		move_to(&a, IBV_QPS_ERR);
		move_to(&b, IBV_QPS_ERR);
		EXPECT(&b, 7, WR_FLUSH_ERR);
		move_to(&a, IBV_QPS_RESET);
		move_to(&b, IBV_QPS_RESET);
		connect_qps();
	}
	exchange();
	EXPECT_EMPTY(&a);
}

CASE(reset_discards_requests, "roce direct_reset")
{
	make_pair();
	post_recv(&a, 7, 8);
	post_send(8, 8);
	move_to(&a, IBV_QPS_RESET);
	post_recv(&b, 9, 8);
	move_to(&b, IBV_QPS_RESET);
	connect_qps();
	exchange();
	EXPECT_EMPTY(&a);
}

CASE(sqd_holds_new_requests, "roce sqd")
{
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1};

	make_pair();
	exchange();
	OK(ibv_modify_qp(a.qp, &attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
	EXPECT_EVENT(SQ_DRAINED, a.qp);
	post_recv(&b, 2, 8);
	post_send(1, 8);
	EQUAL(state_of(&a), IBV_QPS_SQD);
	EXPECT_EMPTY(&b);
	move_to(&a, IBV_QPS_RTS);
	EXPECT(&a, 1, SUCCESS);
	EXPECT(&b, 2, SUCCESS);
}

CASE(ud_recovers_from_sqe, "ud sqe")
{
	opt.type = IBV_QPT_UD;
	make_pair();
	post_send(1, 5000);
	EXPECT(&a, 1, LOC_LEN_ERR);
	EQUAL(state_of(&a), IBV_QPS_SQE);
	move_to(&a, IBV_QPS_RTS);
	exchange();
}

CASE(bad_transitions, "roce")
{
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_RTS, .port_num = 1};
	const int init = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;

	make_end(&a);
	EQUAL(ibv_modify_qp(a.qp, &attr, IBV_QP_STATE), EINVAL);
	attr.qp_state = IBV_QPS_INIT;
	EQUAL(ibv_modify_qp(a.qp, &attr, init & ~IBV_QP_PORT), EINVAL);
	EQUAL(ibv_modify_qp(a.qp, &attr, init | IBV_QP_QKEY), EINVAL);
	attr.port_num = 2;
	EQUAL(ibv_modify_qp(a.qp, &attr, init), EINVAL);
	EQUAL(state_of(&a), IBV_QPS_RESET);
}

CASE(query_qp, "roce")
{
	struct ibv_ah_attr av = own_address();
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	opt.retry_count = 5;
	opt.rnr_retry = 6;
	opt.signal_all = true;
	make_pair();
	OK(ibv_query_qp(a.qp, &attr, (IBV_QP_DEST_QPN << 1) - 1, &init));
	EQUAL(attr.dest_qp_num, b.qp->qp_num);
	EQUAL(attr.path_mtu, IBV_MTU_1024);
	EQUAL(attr.qp_access_flags, opt.qp_access);
	EQUAL(attr.timeout, opt.timeout);
	EQUAL(attr.retry_cnt, opt.retry_count);
	EQUAL(attr.rnr_retry, opt.rnr_retry);
	EQUAL(attr.min_rnr_timer, opt.min_rnr_timer);
	EQUAL(attr.port_num, 1);
	EQUAL(attr.ah_attr.grh.sgid_index, av.grh.sgid_index);
	EQUAL(attr.ah_attr.dlid, av.dlid);
	OK(memcmp(&attr.ah_attr.grh.dgid, &av.grh.dgid, sizeof(av.grh.dgid)));
	CHECK(init.sq_sig_all && init.cap.max_send_wr >= opt.depth);
}
