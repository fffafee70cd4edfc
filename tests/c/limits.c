/* Cases for verbs.c: each limit that the device advertises can be reached, and not passed. */
#include "verbs/rig.h"

#include <limits.h>

static void *make_pd(void) { return ibv_alloc_pd(ctx); }
static void *make_mr(void) { return ibv_reg_mr(a.pd, a.buf, 1, 0); }
static void *make_mw(void) { return ibv_alloc_mw(a.pd, IBV_MW_TYPE_1); }
static void *make_cq(int cqe) { return ibv_create_cq(ctx, cqe, NULL, NULL, 0); }

static void *make_ah(void)
{
	struct ibv_ah_attr address = own_address();

	return ibv_create_ah(a.pd, &address);
}

static void *make_srq(uint32_t max_wr, uint32_t max_sge)
{
	return ibv_create_srq(a.pd, &(struct ibv_srq_init_attr){.attr = {max_wr, max_sge}});
}

static void *make_qp(struct ibv_qp_cap cap)
{
	return ibv_create_qp(a.pd, &(struct ibv_qp_init_attr){.send_cq = a.cq, .recv_cq = a.cq, .cap = cap, .qp_type = opt.type});
}

static void *make_small_cq(void) { return make_cq(1); }
static void *make_small_srq(void) { return make_srq(1, 1); }
static void *make_small_qp(void) { return make_qp((struct ibv_qp_cap){1, 1, 1, 1}); }

static void start(void)
{
	alarm(0); /* the test has its own bound */
	opt.depth = opt.cqe = opt.sge = 1;
	opt.max_inline = 0;
	make_end(&a);
}

/* finish leaves what the case has made to the end of the process. */
static void finish(void) { a = (struct end){}; }

/* fill makes objects up to a limit, of which start has used some. */
static void fill(void *(*make)(void), int limit, int used)
{
	start();
	for (; used < limit; used++)
		if (!make())
			fail(HERE, "only %d of %d could be made: %m", used, limit);
	REFUSED(make(), ENOMEM);
	finish();
}

/* A provider or librdmacm may have made some of its own. */
static int pds_in_use(void)
{
	FILE *summary = popen("rdma resource show", "r");
	int n;

	CHECK(summary && fscanf(summary, "%*s %*s pd %d", &n) == 1);
	pclose(summary);
	return n;
}

CASE(max_pd, "") { fill(make_pd, device.max_pd, pds_in_use() + 1); }
CASE(max_mr, "") { fill(make_mr, device.max_mr, 1); }
CASE(max_cq, "") { fill(make_small_cq, device.max_cq, 1); }
CASE(max_qp, "") { fill(make_small_qp, device.max_qp, 1); }
CASE(max_srq, "srq") { fill(make_small_srq, device.max_srq, 0); }
CASE(max_mw, "window_1") { fill(make_mw, device.max_mw, 0); }
/* On InfiniBand the provider makes a handle without telling the device. */
CASE(max_ah, "ud ethernet") { fill(make_ah, device.max_ah, 0); }

CASE(max_cqe, "")
{
	CHECK(make_cq(device.max_cqe));
	REFUSED(make_cq(2 * device.max_cqe), EINVAL);
}

CASE(max_cqe_exactly, "") { REFUSED(make_cq(device.max_cqe + 1), EINVAL); }

CASE(max_qp_wr, "")
{
	uint32_t n = device.max_qp_wr;

	start();
	CHECK(make_qp((struct ibv_qp_cap){n, n, 1, 1}));
	REFUSED(make_qp((struct ibv_qp_cap){16 * n, 1, 1, 1}), EINVAL);
	REFUSED(make_qp((struct ibv_qp_cap){1, 16 * n, 1, 1}), EINVAL);
	finish();
}

CASE(max_qp_wr_exactly, "")
{
	start();
	REFUSED(make_qp((struct ibv_qp_cap){device.max_qp_wr + 1, 1, 1, 1}), EINVAL);
	REFUSED(make_qp((struct ibv_qp_cap){1, device.max_qp_wr + 1, 1, 1}), EINVAL);
	finish();
}

CASE(max_sge, "")
{
	uint32_t n = device.max_sge;

	start();
	CHECK(make_qp((struct ibv_qp_cap){1, 1, n, n}));
	REFUSED(make_qp((struct ibv_qp_cap){1, 1, n + 1, 1}), EINVAL);
	REFUSED(make_qp((struct ibv_qp_cap){1, 1, 1, n + 1}), EINVAL);
	finish();
}

/* read_scattered returns whether a read into n pieces works. */
static bool read_scattered(int n)
{
	struct ibv_send_wr *bad, wr = request(IBV_WR_RDMA_READ, 1).wr;
	struct ibv_sge sges[n];

	for (int i = 0; i < n; i++)
		sges[i] = piece(&a, 2 * i, 1);
	wr.sg_list = sges;
	wr.num_sge = n;
	return ibv_post_send(a.qp, &wr, &bad) == 0 && next_wc(HERE, &a).status == IBV_WC_SUCCESS;
}

CASE(max_sge_rd, "")
{
	opt.sge = device.max_sge;
	opt.cqe = opt.depth;
	opt.max_inline = 0;
	make_pair();
	CHECK(read_scattered(device.max_sge_rd));
	CHECK(!read_scattered(device.max_sge_rd + 1));
}

CASE(max_srq_wr, "srq")
{
	start();
	CHECK(make_srq(device.max_srq_wr, 1));
	REFUSED(make_srq(4 * device.max_srq_wr, 1), EINVAL);
	finish();
}

CASE(max_srq_sge, "srq")
{
	start();
	CHECK(make_srq(1, device.max_srq_sge));
	REFUSED(make_srq(1, 4 * device.max_srq_sge), EINVAL);
	finish();
}

CASE(max_srq_exactly, "srq")
{
	start();
	REFUSED(make_srq(device.max_srq_wr + 1, 1), EINVAL);
	REFUSED(make_srq(1, device.max_srq_sge + 1), EINVAL);
	finish();
}

/* A size that no address space could hold stands for no limit, and a terabyte is tried. */
CASE(max_mr_size, "")
{
	const uint64_t terabyte = 1ull << 40;
	size_t n = device.max_mr_size < terabyte ? device.max_mr_size : terabyte;
	void *memory = mmap(NULL, n + 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	start();
	CHECK(memory != MAP_FAILED && ibv_reg_mr(a.pd, memory, n, 0));
	if (n == device.max_mr_size)
		REFUSED(ibv_reg_mr(a.pd, memory, n + 1, 0), EINVAL);
	finish();
}

CASE(max_qp_rd_atom, "roce")
{
	start();
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT, .port_num = 1, .ah_attr = own_address(), .path_mtu = IBV_MTU_1024,
		.max_dest_rd_atomic = device.max_qp_rd_atom + 1, .max_rd_atomic = device.max_qp_init_rd_atom + 1,
	};
	const int rtr = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	const int rts = IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;

	OK(ibv_modify_qp(a.qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	EQUAL(ibv_modify_qp(a.qp, &attr, rtr), EINVAL);
	attr.max_dest_rd_atomic--;
	OK(ibv_modify_qp(a.qp, &attr, rtr));
	attr.qp_state = IBV_QPS_RTS;
	EQUAL(ibv_modify_qp(a.qp, &attr, rts), EINVAL);
	attr.max_rd_atomic--;
	OK(ibv_modify_qp(a.qp, &attr, rts));
}

static int attach(struct ibv_qp *qp, int group)
{
	return ibv_attach_mcast(qp, &(union ibv_gid){.raw = {0xff, 0x0e, [14] = group >> CHAR_BIT, [15] = group}}, 0xc000 + group);
}

CASE(multicast_limits, "ud")
{
	int attached = 0, groups = device.max_mcast_grp;

	if (groups == 0)
		return;
	opt.type = IBV_QPT_UD;
	start();
	for (int members = 0; members < device.max_mcast_qp_attach; members++) {
		struct ibv_qp *qp = make_small_qp();

		CHECK(qp);
		for (int group = 0; group < groups; group++)
			EQUAL(attach(qp, group), attached++ < device.max_total_mcast_qp_attach ? 0 : ENOMEM);
	}
	CHECK(attached >= device.max_total_mcast_qp_attach);
	EQUAL(attach(a.qp, 0), ENOMEM);
	EQUAL(attach(a.qp, groups), ENOMEM);
	finish();
}
