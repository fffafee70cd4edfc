/* Cases for verbs.c that only the qedr provider has. */
#include "verbs/rig.h"

#include <malloc.h>
#include <sys/resource.h>

/* The provider lets through as many SGEs as a WQE has elements. */
CASE(too_many_sges, "")
{
	make_pair();
	struct ibv_sge sges[18];
	struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, 8).wr, *bad;

	for (int i = 0; i < 18; i++)
		sges[i] = piece(&a, i, 1);
	wr.sg_list = sges;
	wr.num_sge = 18;
	OK(ibv_post_send(a.qp, &wr, &bad));
	post_send(2, 8);
	EXPECT(&a, 1, LOC_QP_OP_ERR);
	EXPECT(&a, 2, WR_FLUSH_ERR);
	CHECK(is_zero(b.buf, 18));
}

/* One flush CQE would cover the request that succeeded too. */
CASE(an_unsignalled_success_is_not_flushed, "")
{
	make_pair();
	struct request r = request(IBV_WR_SEND, 8);

	r.wr.send_flags = 0;
	post_recv(&b, 2, 8);
	post(&a, &r);
	EXPECT(&b, 2, SUCCESS);
	move_to(&a, IBV_QPS_ERR);
	post_send(3, 8);
	EXPECT(&a, 3, WR_FLUSH_ERR);
}

static void leave_flushes_unpolled(void)
{
	make_pair();
	exchange();
	post_recv(&a, 1, 8);
	post_send(2, 8);
	move_to(&a, IBV_QPS_ERR);
}

CASE(polling_after_destroy, "")
{
	leave_flushes_unpolled();
	destroy_qp(&a);
	EXPECT_EMPTY(&a);
}

CASE(polling_after_reuse, "")
{
	leave_flushes_unpolled();
	move_to(&b, IBV_QPS_ERR);
	move_to(&a, IBV_QPS_RESET);
	move_to(&b, IBV_QPS_RESET);
	connect_qps();
	exchange();
}

/* Before rdma-core 51, an open that cannot map the doorbells leaks the SRQ table. */
CASE(failed_open_leaks, "")
{
	enum { SRQ_TABLE = 32 << 10, OPENS = 4 };
	struct rlimit limit, none;
	void *volatile reserve;
	size_t before, leaked;

	mallopt(M_MMAP_MAX, 0);
	mallopt(M_TRIM_THRESHOLD, -1);
	reserve = malloc(1 << 20);
	free(reserve); /* so the heap has room, while no new mapping has */
	OK(getrlimit(RLIMIT_AS, &limit));
	none = (struct rlimit){0, limit.rlim_max};

	before = mallinfo2().uordblks;
	OK(setrlimit(RLIMIT_AS, &none));
	for (int i = 0; i < OPENS; i++)
		CHECK(!ibv_open_device(ctx->device));
	OK(setrlimit(RLIMIT_AS, &limit));
	leaked = mallinfo2().uordblks - before;
	EQUAL(leaked / SRQ_TABLE, rdma_core_version() < 51 ? OPENS : 0);
}
