/* Regions and windows grant what they should, and each breach has its status on both sides. */
#include "rig.h"

enum { PAGE = 1 << 16 /* a whole number of pages anywhere */ };

static void expect_local_error(struct request *r)
{
	post(&a, r);
	EXPECT(&a, 1, LOC_PROT_ERR);
	EXPECT_STATE(&a, ERR);
}

/* On iWARP a send or write is done once TCP has it, and the Terminate comes later. */
static void expect_refusal(struct request *r, enum ibv_wc_status status)
{
	post(&a, r);
	if (is_iwarp() && r->wr.opcode != IBV_WR_RDMA_READ)
		EQUAL(next_wc(HERE, &a).wr_id, 1);
	else
		expect_wc(HERE, &a, 1, status);
	EXPECT_STATE(&a, ERR);
	EXPECT_STATE(&b, ERR);
}

static void expect_access_error(enum ibv_wr_opcode opcode, uint32_t rkey, size_t offset)
{
	struct request r = request(opcode, 8);

	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		r.wr.wr.atomic.rkey = rkey;
		r.wr.wr.atomic.compare_add = 1;
	} else {
		r.wr.wr.rdma.rkey = rkey;
		r.wr.wr.rdma.remote_addr += offset;
	}
	expect_refusal(&r, IBV_WC_REM_ACCESS_ERR);
	EXPECT_EVENT(QP_ACCESS_ERR, b.qp);
	CHECK(is_zero(b.buf + PAGE, BUF_SIZE - PAGE));
}

static uint32_t dead_key(struct end *e)
{
	struct ibv_mr *mr = region(e->pd, e->buf, PAGE, IBV_ACCESS_LOCAL_WRITE | REMOTE_RW);
	uint32_t key = mr->rkey;

	forget(mr);
	OK(ibv_dereg_mr(mr));
	return key;
}

CASE(local_dead_key, "")
{
	make_pair();
	struct request r = request(IBV_WR_RDMA_WRITE, 8);

	r.sge[0].lkey = dead_key(&a);
	expect_local_error(&r);
	CHECK(is_zero(b.buf, 8));
}

CASE(local_key_of_another_pd, "")
{
	make_pair();
	struct request r = request(IBV_WR_RDMA_WRITE, 8);

	r.sge[0] = piece(&b, 0, 8);
	expect_local_error(&r);
}

CASE(local_bounds, "")
{
	make_pair();
	struct request r = request(IBV_WR_RDMA_WRITE, 101);

	r.sge[0].lkey = region(a.pd, a.buf, 100, 0)->lkey;
	expect_local_error(&r);
}

CASE(read_into_a_read_only_region, "")
{
	make_pair();
	struct request r = request(IBV_WR_RDMA_READ, 8);

	r.sge[0].lkey = region(a.pd, a.buf, 100, 0)->lkey;
	expect_local_error(&r);
	CHECK(a.buf[0]);
}

CASE(unmapped_source, "")
{
	make_pair();
	struct request r = request(IBV_WR_RDMA_WRITE, 8);

	OK(munmap(a.buf, PAGE));
	expect_local_error(&r);
}

CASE(unmapped_target, "")
{
	make_pair();
	OK(munmap(b.buf, PAGE));
	expect_access_error(IBV_WR_RDMA_WRITE, b.mr->rkey, 0);
}

CASE(remote_dead_key, "")
{
	make_pair();
	expect_access_error(IBV_WR_RDMA_WRITE, dead_key(&b), 0);
	CHECK(is_zero(b.buf, 8));
}

CASE(remote_key_of_another_pd, "")
{
	make_pair();
	expect_access_error(IBV_WR_RDMA_READ, region(a.pd, b.buf, PAGE, IBV_ACCESS_REMOTE_READ)->rkey, 0);
}

CASE(remote_write_bounds, "")
{
	make_pair();
	expect_access_error(IBV_WR_RDMA_WRITE, region(b.pd, b.buf, PAGE, IBV_ACCESS_LOCAL_WRITE | REMOTE_RW)->rkey, PAGE - 7);
}

CASE(remote_read_bounds, "")
{
	make_pair();
	expect_access_error(IBV_WR_RDMA_READ, region(b.pd, b.buf + 1, PAGE, IBV_ACCESS_REMOTE_READ)->rkey, 0);
}

CASE(remote_write_rights, "")
{
	make_pair();
	expect_access_error(IBV_WR_RDMA_WRITE, region(b.pd, b.buf, BUF_SIZE, IBV_ACCESS_REMOTE_READ)->rkey, PAGE);
}

CASE(remote_read_rights, "")
{
	make_pair();
	expect_access_error(IBV_WR_RDMA_READ, region(b.pd, b.buf, PAGE, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)->rkey, 0);
}

CASE(remote_atomic_rights, "atomics")
{
	make_pair();
	expect_access_error(IBV_WR_ATOMIC_FETCH_AND_ADD, region(b.pd, b.buf, PAGE, IBV_ACCESS_LOCAL_WRITE | REMOTE_RW)->rkey, 0);
	CHECK(is_zero(b.buf, 8));
}

CASE(qp_without_the_right, "roce")
{
	opt.qp_access = IBV_ACCESS_REMOTE_READ;
	make_pair();
	struct request r = request(IBV_WR_RDMA_WRITE, 8);

	post(&a, &r);
	/* The specification leaves the choice, and NICs differ. */
	enum ibv_wc_status status = next_wc(HERE, &a).status;

	CHECK(status == IBV_WC_REM_INV_REQ_ERR || status == IBV_WC_REM_ACCESS_ERR);
	CHECK(is_zero(b.buf, 8));
}

CASE(receive_too_short, "")
{
	make_pair();
	struct request r = request(IBV_WR_SEND, 101);

	post_recv(&b, 2, 100);
	post_recv(&b, 3, 200);
	expect_refusal(&r, IBV_WC_REM_INV_REQ_ERR);
	EXPECT(&b, 2, LOC_LEN_ERR);
	EXPECT(&b, 3, WR_FLUSH_ERR);
	CHECK(!b.buf[100]);
}

CASE(receive_with_a_dead_key, "")
{
	make_pair();
	struct request r = request(IBV_WR_SEND, 8);
	struct ibv_sge sge = {(uintptr_t)b.buf, 8, dead_key(&b)};

	OK(try_recv(&b, 2, &sge, 1));
	expect_refusal(&r, IBV_WC_REM_OP_ERR);
	EXPECT(&b, 2, LOC_PROT_ERR);
}

CASE(bad_registrations, "")
{
	make_end(&a);
	REFUSED(ibv_reg_mr(a.pd, a.buf, PAGE, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	REFUSED(ibv_reg_mr_iova(a.pd, a.buf, PAGE, 1, 0), EINVAL);
	OK(mprotect(a.buf, PAGE, PROT_READ));
	REFUSED(ibv_reg_mr(a.pd, a.buf, PAGE, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	region(a.pd, a.buf, PAGE, IBV_ACCESS_RELAXED_ORDERING);
	OK(munmap(a.buf + PAGE, PAGE));
	REFUSED(ibv_reg_mr(a.pd, a.buf, 2 * PAGE, 0), EFAULT);
}

static void write_through(uint32_t rkey, uint64_t remote_addr, size_t lands_at)
{
	struct request r = request(IBV_WR_RDMA_WRITE, 8);

	r.wr.wr.rdma.rkey = rkey;
	r.wr.wr.rdma.remote_addr = remote_addr;
	post(&a, &r);
	EXPECT(&a, 1, SUCCESS);
	settle();
	OK(memcmp(b.buf + lands_at, a.buf, 8));
}

CASE(iova, "")
{
	const uint64_t iova = 0x7000000;
	struct ibv_mr *mr;

	make_pair();
	CHECK(mr = ibv_reg_mr_iova(b.pd, b.buf, PAGE, iova, IBV_ACCESS_LOCAL_WRITE | REMOTE_RW));
	write_through(mr->rkey, iova + 24, 24);
	expect_access_error(IBV_WR_RDMA_WRITE, mr->rkey, 0);
	OK(ibv_dereg_mr(mr));
}

CASE(rereg, "rereg")
{
	const int all = IBV_REREG_MR_CHANGE_TRANSLATION | IBV_REREG_MR_CHANGE_PD | IBV_REREG_MR_CHANGE_ACCESS;
	struct ibv_mr *mr;

	make_pair();
	mr = region(a.pd, a.buf, PAGE, 0);
	OK(ibv_rereg_mr(mr, all, b.pd, b.buf, PAGE, IBV_ACCESS_LOCAL_WRITE | REMOTE_RW));
	write_through(mr->rkey, (uintptr_t)b.buf, 0);
	OK(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_REMOTE_READ));
	expect_access_error(IBV_WR_RDMA_WRITE, mr->rkey, 0);
}

CASE(on_demand_paging, "odp")
{
	const int access = IBV_ACCESS_ON_DEMAND | IBV_ACCESS_LOCAL_WRITE | REMOTE_RW;
	struct ibv_device_attr_ex attr;
	struct ibv_mr *explicit, *implicit;

	OK(ibv_query_device_ex(ctx, NULL, &attr));
	EQUAL(attr.odp_caps.general_caps, IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT);
	CHECK(attr.odp_caps.per_transport_caps.rc_odp_caps & IBV_ODP_SUPPORT_WRITE);
	make_pair();
	OK(mprotect(b.buf, PAGE, PROT_NONE));
	explicit = region(b.pd, b.buf, PAGE, access);
	implicit = region(b.pd, NULL, SIZE_MAX, access);
	OK(mprotect(b.buf, PAGE, PROT_READ | PROT_WRITE));
	write_through(explicit->rkey, (uintptr_t)b.buf + 8, 8);
	write_through(implicit->rkey, (uintptr_t)b.buf + 64, 64);
}

CASE(prefetch, "odp advise_mr")
{
	make_end(&a);
	struct ibv_sge sge = {(uintptr_t)a.buf, PAGE, region(a.pd, a.buf, PAGE, IBV_ACCESS_ON_DEMAND)->lkey};
	int err = ibv_advise_mr(a.pd, IBV_ADVISE_MR_ADVICE_PREFETCH, IBV_ADVISE_MR_FLAG_FLUSH, &sge, 1);

	if (rdma_core_version() < 58) { /* the rxe provider did not pass it on */
		EQUAL(err, EOPNOTSUPP);
		return;
	}
	OK(err);
	OK(munmap(a.buf, PAGE));
	EQUAL(ibv_advise_mr(a.pd, IBV_ADVISE_MR_ADVICE_PREFETCH, IBV_ADVISE_MR_FLAG_FLUSH, &sge, 1), EFAULT);
}

static struct ibv_mw_bind_info part_of_b(int access)
{
	return (struct ibv_mw_bind_info){b.mr, (uintptr_t)b.buf + 64, 64, access};
}

static struct ibv_mw *bound_type_1(int access)
{
	struct ibv_mw_bind bind = {.wr_id = 5, .send_flags = IBV_SEND_SIGNALED};
	struct ibv_mw *mw;

	make_pair();
	exchange(); /* on iWARP the passive side may not post first */
	memset(b.buf, 0, 8);
	mw = window(b.pd, IBV_MW_TYPE_1);
	bind.bind_info = part_of_b(access);
	OK(ibv_bind_mw(b.qp, mw, &bind));
	EQUAL(EXPECT(&b, 5, SUCCESS).opcode, IBV_WC_BIND_MW);
	return mw;
}

CASE(window_bounds, "window_1")
{
	struct ibv_mw *mw = bound_type_1(REMOTE_RW);

	write_through(mw->rkey, (uintptr_t)b.buf + 120, 120);
	EQUAL(ibv_dereg_mr(b.mr) != 0, true);
	expect_access_error(IBV_WR_RDMA_WRITE, mw->rkey, 121);
}

CASE(window_rights, "window_1")
{
	struct ibv_mw *mw = bound_type_1(IBV_ACCESS_REMOTE_READ);

	expect_access_error(IBV_WR_RDMA_WRITE, mw->rkey, 64);
}

CASE(window_needs_the_right_to_bind, "window_1")
{
	struct ibv_mw_bind bind = {.wr_id = 5, .send_flags = IBV_SEND_SIGNALED};

	make_pair();
	bind.bind_info = (struct ibv_mw_bind_info){region(a.pd, a.buf, PAGE, 0), (uintptr_t)a.buf, 8, IBV_ACCESS_REMOTE_READ};
	OK(ibv_bind_mw(a.qp, window(a.pd, IBV_MW_TYPE_1), &bind));
	EXPECT(&a, 5, MW_BIND_ERR);
}

/* bound_type_2 returns the key of a window that has been seen to work. */
static uint32_t bound_type_2(void)
{
	struct request r = {.wr = {.wr_id = 5, .opcode = IBV_WR_BIND_MW, .send_flags = IBV_SEND_SIGNALED}};

	make_pair();
	exchange();
	r.wr.bind_mw.mw = window(b.pd, IBV_MW_TYPE_2);
	r.wr.bind_mw.rkey = ibv_inc_rkey(r.wr.bind_mw.mw->rkey);
	r.wr.bind_mw.bind_info = part_of_b(REMOTE_RW);
	post(&b, &r);
	EXPECT(&b, 5, SUCCESS);
	write_through(r.wr.bind_mw.rkey, (uintptr_t)b.buf + 64, 64);
	return r.wr.bind_mw.rkey;
}

CASE(local_invalidate, "window_2 local_inv")
{
	struct request r = {.wr = {.wr_id = 6, .opcode = IBV_WR_LOCAL_INV, .send_flags = IBV_SEND_SIGNALED}};

	r.wr.invalidate_rkey = bound_type_2();
	post(&b, &r);
	EQUAL(EXPECT(&b, 6, SUCCESS).opcode, IBV_WC_LOCAL_INV);
	expect_access_error(IBV_WR_RDMA_WRITE, r.wr.invalidate_rkey, 64);
}

CASE(send_with_invalidate, "window_2")
{
	uint32_t rkey = bound_type_2();
	struct request r = request(IBV_WR_SEND_WITH_INV, 8);
	struct ibv_wc wc;

	r.wr.invalidate_rkey = rkey;
	post_recv(&b, 2, 8);
	post(&a, &r);
	EXPECT(&a, 1, SUCCESS);
	wc = EXPECT(&b, 2, SUCCESS);
	CHECK(wc.wc_flags & IBV_WC_WITH_INV);
	EQUAL(wc.invalidated_rkey, rkey);
	expect_access_error(IBV_WR_RDMA_WRITE, rkey, 64);
}
