/* Cases for verbs.c in which a is a DC initiator, and b a target. */
#include "../verbs/rig.h"

#include <infiniband/mlx5dv.h>

#define KEY 0x1122334455667788

static struct ibv_qp *try_dc(struct end *e, enum mlx5dv_dc_type type)
{
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = e->cq, .recv_cq = e->cq, .srq = e->srq, .pd = e->pd, .qp_type = IBV_QPT_DRIVER, .comp_mask = IBV_QP_INIT_ATTR_PD,
	};
	struct mlx5dv_qp_init_attr dc = {.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC, .dc_init_attr = {.dc_type = type}};

	if (type == MLX5DV_DCTYPE_DCT) {
		dc.dc_init_attr.dct_access_key = KEY;
	} else {
		attr.cap = (struct ibv_qp_cap){.max_send_wr = opt.depth, .max_send_sge = 1};
		attr.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
		attr.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
	}
	return mlx5dv_create_qp(ctx, &attr, &dc);
}

static void make_ends(void)
{
	opt.srq = true;
	make_end(&a);
	make_end(&b);
	destroy_qp(&a);
	destroy_qp(&b);
}

static void make_dc(void)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = opt.qp_access, .ah_attr = own_address(),
		.path_mtu = IBV_MTU_1024, .timeout = opt.timeout, .retry_cnt = opt.retry_count, .rnr_retry = 7,
		.min_rnr_timer = 1, .max_rd_atomic = 4,
	};
	int init = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT, rtr = IBV_QP_STATE | IBV_QP_PATH_MTU | IBV_QP_AV;

	make_ends();
	CHECK((a.qp = try_dc(&a, MLX5DV_DCTYPE_DCI)) && (b.qp = try_dc(&b, MLX5DV_DCTYPE_DCT)));
	CHECK(a.ah = ibv_create_ah(a.pd, &attr.ah_attr));
	OK(ibv_modify_qp(a.qp, &attr, init));
	OK(ibv_modify_qp(b.qp, &attr, init | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	OK(ibv_modify_qp(a.qp, &attr, rtr));
	OK(ibv_modify_qp(b.qp, &attr, rtr | IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	OK(ibv_modify_qp(a.qp, &attr, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

static struct ibv_qp_ex *begin(void)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a.qp);

	ibv_wr_start(qp);
	qp->wr_id = 1;
	qp->wr_flags = IBV_SEND_SIGNALED;
	return qp;
}

static void end(uint64_t key, size_t offset, uint32_t length)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a.qp);

	mlx5dv_wr_set_dc_addr(mlx5dv_qp_ex_from_ibv_qp_ex(qp), a.ah, b.qp->qp_num, key);
	ibv_wr_set_sge(qp, a.mr->lkey, (uintptr_t)a.buf + offset, length);
	OK(ibv_wr_complete(qp));
}

CASE(dc_carries_each_operation, "dc")
{
	enum { LENGTH = 5000, FAR = 100000 };

	make_dc();
	post_recv(&b, 2, LENGTH);
	ibv_wr_send(begin());
	end(KEY, 0, LENGTH);
	EXPECT(&a, 1, SUCCESS);
	EQUAL(EXPECT(&b, 2, SUCCESS).qp_num, b.qp->qp_num);
	OK(memcmp(b.buf, a.buf, LENGTH));

	ibv_wr_rdma_write(begin(), b.mr->rkey, (uintptr_t)b.buf + FAR);
	end(KEY, 7, LENGTH);
	ibv_wr_rdma_read(begin(), b.mr->rkey, (uintptr_t)b.buf + FAR);
	end(KEY, FAR, LENGTH);
	EXPECT(&a, 1, SUCCESS);
	EXPECT(&a, 1, SUCCESS);
	OK(memcmp(a.buf + FAR, a.buf + 7, LENGTH));

	*(uint64_t *)b.buf = 40;
	ibv_wr_atomic_fetch_add(begin(), b.mr->rkey, (uintptr_t)b.buf, 2);
	end(KEY, 0, 8);
	EXPECT(&a, 1, SUCCESS);
	EQUAL(*(uint64_t *)a.buf, 40);
	EQUAL(*(uint64_t *)b.buf, 42);
}

CASE(dc_needs_all_of_the_key, "dc")
{
	opt.timeout = 8;
	make_dc();
	ibv_wr_rdma_write(begin(), b.mr->rkey, (uintptr_t)b.buf);
	end(KEY ^ 1, 0, 8);
	EXPECT(&a, 1, RETRY_EXC_ERR);
	CHECK(is_zero(b.buf, 8));
}

CASE(no_dc_is_no_error, "no_dc")
{
	make_ends();
	REFUSED(try_dc(&b, MLX5DV_DCTYPE_DCT), EOPNOTSUPP);
	REFUSED(try_dc(&a, MLX5DV_DCTYPE_DCI), EOPNOTSUPP);
}
