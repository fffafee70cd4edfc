/* Cases for verbs.c: what the mlx5 provider offers beyond the others. */
#include "../verbs/rig.h"

#include <infiniband/mlx5dv.h>
#include <time.h>

/* remake_a gives a the CQ and PD of a case's own making, and connects the pair. */
static void remake_a(struct ibv_cq *cq, struct ibv_pd *pd)
{
	make_end(&a);
	make_end(&b);
	destroy_qp(&a);
	if (cq) {
		OK(ibv_destroy_cq(a.cq));
		a.cq = cq;
	}
	struct ibv_qp_init_attr attr = {.send_cq = a.cq, .recv_cq = a.cq, .cap = a.cap, .qp_type = opt.type};

	attr.cap.max_send_wr = opt.depth;
	CHECK(a.qp = ibv_create_qp(pd ? pd : a.pd, &attr));
	connect_qps();
}

static uint64_t raw_clock(void)
{
	struct ibv_values_ex values = {.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};

	OK(ibv_query_rt_values_ex(ctx, &values));
	return values.raw_clock.tv_nsec;
}

static uint64_t time_of_day(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return now.tv_sec * 1000000000ull + now.tv_nsec;
}

/* The device's time advances between turns, so it may lag, but not by much and not by more as time passes. */
CASE(timestamps, "")
{
	enum { PAUSE_MS = 50, SLACK_NS = 1000000000 };
	struct ibv_cq_init_attr_ex attr = {
		.cqe = 8, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK,
	};
	struct ibv_cq_ex *cq = ibv_create_cq_ex(ctx, &attr);
	struct ibv_device_attr_ex claims;
	uint64_t stamps[2], days[2];

	CHECK(cq);
	OK(ibv_query_device_ex(ctx, NULL, &claims));
	remake_a(ibv_cq_ex_to_cq(cq), NULL);
	for (int i = 0; i < 2; i++) {
		struct request r = request(IBV_WR_RDMA_WRITE, 8);
		uint64_t before = raw_clock(), day = time_of_day();

		post(&a, &r);
		while (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){}) == ENOENT)
			usleep(50);
		stamps[i] = ibv_wc_read_completion_ts(cq);
		days[i] = ibv_wc_read_completion_wallclock_ns(cq);
		ibv_end_poll(cq);
		CHECK(before <= stamps[i] && stamps[i] <= raw_clock());
		CHECK(day - SLACK_NS < days[i] && days[i] < time_of_day() + SLACK_NS);
		usleep(PAUSE_MS * 1000);
	}
	long long nanoseconds = (stamps[1] - stamps[0]) * 1000000 / claims.hca_core_clock;

	CHECK(nanoseconds >= PAUSE_MS * 1000000 / 2);
	CHECK(llabs(nanoseconds - (long long)(days[1] - days[0])) < 1000);
}

CASE(thread_and_parent_domains, "")
{
	struct ibv_td *td = ibv_alloc_td(ctx, &(struct ibv_td_init_attr){});
	struct ibv_pd *parent;

	make_end(&a);
	CHECK(td && (parent = ibv_alloc_parent_domain(ctx, &(struct ibv_parent_domain_init_attr){.pd = a.pd, .td = td})));
	destroy_qp(&a);
	opt.share = true;
	remake_a(NULL, parent);
	for (int i = 0; i < 40; i++)
		exchange();
	destroy_qp(&a);
	OK(ibv_dealloc_pd(parent));
	OK(ibv_dealloc_td(td));
}

CASE(wide_cqes_resize_with_their_contents, "")
{
	setenv("MLX5_CQE_SIZE", "128", 1);
	opt.cqe = 3;
	make_pair();
	for (int size = 7, id = 0; id < 60; size = size == 7 ? 3 : 7) {
		for (int i = 0; i < 3; i++) {
			post_recv(&b, id + i, 8);
			post_send(1, 8);
			EXPECT(&a, 1, SUCCESS);
		}
		settle();
		OK(ibv_resize_cq(b.cq, size));
		for (int i = 0; i < 3; i++)
			EXPECT(&b, id++, SUCCESS);
	}
}

CASE(an_arm_outlives_a_resize, "")
{
	make_pair();
	exchange();
	OK(ibv_req_notify_cq(b.cq, 0));
	OK(ibv_resize_cq(b.cq, 5));
	settle();
	CHECK(!readable(b.channel->fd));
	exchange();
	EXPECT_CQ_EVENT(&b);
}

/* The second arm overwrites the first in both the record and the doorbell. */
CASE(a_solicited_arm_hides_none, "")
{
	make_pair();
	OK(ibv_req_notify_cq(b.cq, 0));
	OK(ibv_req_notify_cq(b.cq, 1));
	exchange();
	EXPECT_CQ_EVENT(&b);
}

CASE(inline_data_wraps, "")
{
	opt.depth = 2;
	opt.max_inline = 700;
	make_pair();
	for (int length = 1; length <= opt.max_inline; length += 7) {
		struct request r = request(IBV_WR_SEND, length);

		r.wr.send_flags |= IBV_SEND_INLINE;
		memset(b.buf, 0, opt.max_inline);
		post_recv(&b, 2, opt.max_inline);
		post(&a, &r);
		EXPECT(&a, 1, SUCCESS);
		EQUAL(EXPECT(&b, 2, SUCCESS).byte_len, length);
		OK(memcmp(a.buf, b.buf, length));
	}
}

CASE(empty_srq, "")
{
	struct ibv_srq *srq;

	make_end(&a);
	CHECK(srq = ibv_create_srq(a.pd, &(struct ibv_srq_init_attr){}));
	EQUAL(ibv_modify_srq(srq, &(struct ibv_srq_attr){.max_wr = 8}, IBV_SRQ_MAX_WR), EINVAL);
	OK(ibv_destroy_srq(srq));
}

CASE(signatures_are_refused, "")
{
	make_end(&a);
	setenv("MLX5_QP_SIGNATURE", "1", 1);
	setenv("MLX5_SRQ_SIGNATURE", "1", 1);
	REFUSED(ibv_create_qp(a.pd, &(struct ibv_qp_init_attr){.send_cq = a.cq, .recv_cq = a.cq, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC}), EOPNOTSUPP);
	REFUSED(ibv_create_srq(a.pd, &(struct ibv_srq_init_attr){.attr = {1, 1}}), EOPNOTSUPP);
}

CASE(vendor_syndromes, "")
{
	make_pair();
	struct request r = request(IBV_WR_RDMA_WRITE, 8);

	r.wr.wr.rdma.rkey++;
	post(&a, &r);
	post(&a, &r);
	EQUAL(EXPECT(&a, 1, REM_ACCESS_ERR).vendor_err, 0x88);
	EQUAL(EXPECT(&a, 1, WR_FLUSH_ERR).vendor_err, 0xf9);
}

CASE(longest_message, "")
{
	struct ibv_port_attr port;

	make_pair();
	OK(ibv_query_port(ctx, 1, &port));
	struct request r = request(IBV_WR_RDMA_WRITE, port.max_msg_sz + 1);

	post(&a, &r);
	EXPECT(&a, 1, LOC_LEN_ERR);
}

CASE(multicast, "")
{
	enum { MLID = 0xc001 };
	struct ibv_ah_attr av = own_address();
	union ibv_gid group = {.raw = {0xff, 0x1e, [15] = 7}};

	if (IN6_IS_ADDR_V4MAPPED((struct in6_addr *)av.grh.dgid.raw))
		inet_pton(AF_INET6, "::ffff:239.1.2.3", group.raw);
	av.is_global = 1;
	av.grh.dgid = group;
	av.dlid = MLID;
	opt.type = IBV_QPT_UD;
	make_pair();
	OK(ibv_destroy_ah(a.ah));
	CHECK(a.ah = ibv_create_ah(a.pd, &av));
	OK(ibv_attach_mcast(b.qp, &group, MLID));
	struct request r = request(IBV_WR_SEND, 100);

	r.wr.wr.ud.remote_qpn = 0xffffff;
	post_recv(&b, 2, GRH_SIZE + 100);
	post(&a, &r);
	EQUAL(EXPECT(&b, 2, SUCCESS).src_qp, a.qp->qp_num);
	OK(memcmp(a.buf, b.buf + GRH_SIZE, 100));
	OK(ibv_detach_mcast(b.qp, &group, MLID));
}
