/* Cases for verbs.c that take their queues from the provider with mlx5dv_init_obj. */
#include "direct.h"

#include <time.h>

void post_direct(struct direct_sq *sq, uint8_t opcode, const void *segments, int units)
{
	uint8_t wqe[1024];
	int blocks = units ? (units + 3) / 4 : 1;

	mlx5dv_set_ctrl_seg((void *)wqe, sq->head, opcode, 0, sq->qpn, MLX5_WQE_CTRL_CQ_UPDATE, units, 0, 0);
	if (units > 1)
		memcpy(wqe + 16, segments, 16 * (units - 1));
	for (int i = 0; i < blocks; i++)
		memcpy(sq->blocks + 64 * (sq->head++ % sq->len), wqe + 64 * i, 64);
	__sync_synchronize();
	*sq->record = htobe32(sq->head & 0xffff);
	__sync_synchronize();
	memcpy((void *)sq->doorbell, wqe, 8);
}

struct mlx5_cqe64 *next_cqe(struct direct_cq *cq)
{
	struct mlx5_cqe64 *cqe = &cq->cqes[cq->next % cq->len];

	for (time_t end = time(NULL) + PATIENCE;; usleep(50)) {
		uint8_t last = __atomic_load_n(&cqe->op_own, __ATOMIC_ACQUIRE);

		if (last >> 4 != MLX5_CQE_INVALID && (last & 1) == cq->next / cq->len % 2)
			break;
		CHECK(time(NULL) < end);
	}
	cq->next++;
	return cqe;
}

static struct direct_sq sq;
static struct direct_cq cq;

static void take_queues(void)
{
	struct mlx5dv_qp qp = {};
	struct mlx5dv_cq ring = {};

	OK(mlx5dv_init_obj(&(struct mlx5dv_obj){.qp = {a.qp, &qp}, .cq = {a.cq, &ring}}, MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ));
	sq = (struct direct_sq){qp.sq.buf, qp.sq.wqe_cnt, 0, a.qp->qp_num, &qp.dbrec[MLX5_SND_DBR], qp.bf.reg};
	cq = (struct direct_cq){ring.buf, ring.cqe_cnt};
}

/* The send waits for its receive, and the NOP for the send. */
CASE(nop_completes_in_order, "")
{
	struct mlx5_wqe_data_seg data;

	make_pair();
	take_queues();
	mlx5dv_set_data_seg(&data, 8, a.mr->lkey, (uintptr_t)a.buf);
	post_direct(&sq, MLX5_OPCODE_SEND, &data, 2);
	post_direct(&sq, MLX5_OPCODE_NOP, NULL, 1);
	usleep(10 * 1000);
	EQUAL(mlx5dv_get_cqe_opcode(cq.cqes), MLX5_CQE_INVALID);
	post_recv(&b, 1, 8);
	post_recv(&b, 2, 8);
	EQUAL(be32toh(next_cqe(&cq)->sop_drop_qpn), MLX5_OPCODE_SEND << 24 | sq.qpn);
	EQUAL(be32toh(next_cqe(&cq)->sop_drop_qpn), MLX5_OPCODE_NOP << 24 | sq.qpn);
	EXPECT(&b, 1, SUCCESS);
	EXPECT_EMPTY(&b);
}

static void header_and_pointers(uint32_t first, uint32_t second)
{
	static const char header[] = "twenty bytes, inline";
	enum { HEADER = sizeof header - 1 };
	bool ud = opt.type == IBV_QPT_UD;
	uint8_t segments[8 * 16] = {}, *next = segments, *got;

	make_pair();
	take_queues();
	if (ud) {
		struct mlx5dv_ah ah;
		struct mlx5_wqe_av *av = (void *)next;

		OK(mlx5dv_init_obj(&(struct mlx5dv_obj){.ah = {a.ah, &ah}}, MLX5DV_OBJ_AH));
		*av = *ah.av;
		av->key.qkey.qkey = htobe32(QKEY);
		av->dqp_dct = htobe32(b.qp->qp_num | MLX5_EXTENDED_UD_AV);
		next += sizeof *av;
	}
	*(__be32 *)next = htobe32(HEADER | MLX5_INLINE_SEG);
	memcpy(next + 4, header, HEADER);
	mlx5dv_set_data_seg((void *)(next + 32), first, a.mr->lkey, (uintptr_t)a.buf);
	mlx5dv_set_data_seg((void *)(next + 48), second, a.mr->lkey, (uintptr_t)a.buf + 5000);
	post_recv(&b, 2, BUF_SIZE);
	post_direct(&sq, MLX5_OPCODE_SEND, segments, 1 + (next + 64 - segments) / 16);
	EXPECT_CQE(&cq, REQ);
	EQUAL(EXPECT(&b, 2, SUCCESS).byte_len, ud * GRH_SIZE + HEADER + first + second);
	got = b.buf + ud * GRH_SIZE;
	OK(memcmp(got, header, HEADER));
	OK(memcmp(got + HEADER, a.buf, first));
	OK(memcmp(got + HEADER + first, a.buf + 5000, second));
}

CASE(inline_data_and_then_pointers, "") { header_and_pointers(3000, 300000); }

CASE(inline_data_and_then_pointers_on_ud, "")
{
	opt.type = IBV_QPT_UD;
	header_and_pointers(30, 700);
}

CASE(overruns_are_ignored_on_request, "")
{
	struct ibv_cq_init_attr_ex attr = {.cqe = 3, .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS, .flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN};
	struct ibv_cq_ex *ring = ibv_create_cq_ex(ctx, &attr);

	CHECK(ring);
	make_end(&a);
	destroy_qp(&a);
	OK(ibv_destroy_cq(a.cq));
	a.cq = ibv_cq_ex_to_cq(ring);
	opt.share = true;
	make_pair();
	take_queues();
	for (int i = 0; i < 100; i++) {
		post_direct(&sq, MLX5_OPCODE_NOP, NULL, 1);
		EQUAL(be16toh(next_cqe(&cq)->wqe_counter), i);
	}
	CHECK(!readable(ctx->async_fd));
}

static void malformed(uint8_t opcode, __be32 first_word, int units)
{
	make_pair();
	take_queues();
	post_direct(&sq, opcode, (__be32[4]){first_word}, units);
	struct mlx5_err_cqe *cqe = (void *)next_cqe(&cq);

	EQUAL(cqe->op_own >> 4, MLX5_CQE_REQ_ERR);
	EQUAL(cqe->syndrome, MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
}

CASE(wqe_of_no_units, "") { malformed(MLX5_OPCODE_SEND, 0, 0); }
CASE(wqe_with_an_unknown_opcode, "") { malformed(MLX5_OPCODE_TSO, 0, 2); }
CASE(wqe_without_its_remote_address, "") { malformed(MLX5_OPCODE_RDMA_WRITE, 0, 1); }
CASE(wqe_with_too_much_inline_data, "") { malformed(MLX5_OPCODE_SEND, htobe32(13 | MLX5_INLINE_SEG), 2); }
