/* Cases for verbs.c that send firmware commands. UCX's own use of them is in ucp.c. */
#include "direct.h"

#include <poll.h>

enum {
	CREATE_MKEY = 0x200, CREATE_CQ = 0x400, CREATE_QP = 0x500, RST2INIT = 0x502, INIT2RTR, RTR2RTS,
	TO_ERR = 0x507, QUERY_QP = 0x50b, CREATE_RMP = 0x90c, CREATE_FLOW_TABLE = 0x930,
	BAD_OPCODE = 2, BAD_PARAMETER = 3, BAD_RESOURCE = 5, BAD_QP_STATE = 0x10, BAD_INPUT_LENGTH = 0x50,
	QPC = 24, PATH = QPC + 24, SIZE = 272,
};

static uint8_t in[SIZE + 64], out[SIZE];

static void put(int offset, uint32_t v) { *(__be32 *)(in + offset) |= htobe32(v); }
static void put64(int offset, uint64_t v) { *(__be64 *)(in + offset) = htobe64(v); }
static uint32_t get(int offset) { return be32toh(*(__be32 *)(out + offset)); }

static void start(int opcode, uint32_t object)
{
	memset(in, 0, sizeof in);
	put(0, opcode << 16);
	put(8, object);
}

static struct mlx5dv_devx_obj *try_create(void) { return mlx5dv_devx_obj_create(ctx, in, sizeof in, out, sizeof out); }
static int try_modify(struct mlx5dv_devx_obj *o) { return mlx5dv_devx_obj_modify(o, in, sizeof in, out, sizeof out); }

#define FAILS(call, status) (EQUAL(call, EREMOTEIO), EQUAL(out[0], status))
#define NOT_MADE(status) FAILS(try_create() ? 0 : errno, status)

static uint32_t pdn(struct ibv_pd *pd)
{
	struct mlx5dv_pd dv;

	OK(mlx5dv_init_obj(&(struct mlx5dv_obj){.pd = {pd, &dv}}, MLX5DV_OBJ_PD));
	return dv.pdn;
}

/* One UMEM has every ring and record, at these offsets. */
enum { RMP_RING = 0, CQ_RING = 0x1000, SQ_RING = 0x2000, RMP_RECORD = 0x3000, CQ_RECORD = 0x3040, QP_RECORD = 0x3080, UMEM_SIZE = 0x4000 };
enum { LOG_LEN = 2, LEN = 1 << LOG_LEN, USER = 0x1234 };

static uint8_t *memory;
static struct mlx5dv_devx_umem *umem;
static struct mlx5dv_devx_uar *uar;
static struct mlx5dv_devx_obj *cq_object, *rmp_object, *qp_object;
static uint32_t cqn;
static struct direct_sq sq;
static struct direct_cq cq;

static void describe_cq(void)
{
	if (!memory) {
		memory = mmap(NULL, UMEM_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		CHECK(umem = mlx5dv_devx_umem_reg(ctx, memory, UMEM_SIZE, IBV_ACCESS_LOCAL_WRITE));
		CHECK(uar = mlx5dv_devx_alloc_uar(ctx, MLX5DV_UAR_ALLOC_TYPE_BF));
	}
	start(CREATE_CQ, 0);
	put(16 + 4, umem->umem_id);
	put(16 + 12, LOG_LEN << 24 | uar->page_id);
	put64(16 + 56, CQ_RECORD);
	put64(80, CQ_RING);
	put(88, umem->umem_id);
}

static void make_cq(void)
{
	describe_cq();
	put(16, 1 << 17); /* ignore overruns */
	memset(memory + CQ_RING, 0xff, LEN * 64);
	CHECK(cq_object = try_create());
	cqn = get(8);
	cq = (struct direct_cq){(void *)(memory + CQ_RING), LEN};
}

/* make_qp makes one in a's PD, with a cyclic RMP. */
static void make_qp(void)
{
	make_end(&a);
	make_end(&b);
	make_cq();
	start(CREATE_RMP, 0);
	put(80, 1 << 28);
	put(80 + 8, pdn(a.pd));
	put64(80 + 16, RMP_RECORD);
	put(80 + 32, 5 << 16 | LOG_LEN);
	put(80 + 40, umem->umem_id);
	put(80 + 44, umem->umem_id);
	CHECK(rmp_object = try_create());

	start(CREATE_QP, 0);
	put(QPC + 4, pdn(a.pd));
	put(QPC + 8, LOG_LEN << 11);
	put(QPC + 12, uar->page_id);
	put(QPC + 16, USER);
	put(QPC + 124, cqn);
	put(QPC + 156, cqn);
	put64(QPC + 160, QP_RECORD);
	put(QPC + 172, 1 << 24 | get(8));
	put(QPC + 228, umem->umem_id);
	put64(256, SQ_RING);
	put(264, umem->umem_id);
	CHECK(qp_object = try_create());
	sq = (struct direct_sq){memory + SQ_RING, LEN, 0, get(8), (__be32 *)(memory + QP_RECORD) + 1, uar->reg_addr};
}

/* connect_by_devx brings up the QP of an object, or else that of b. */
static void connect_by_devx(struct mlx5dv_devx_obj *o, uint32_t qpn, uint32_t peer)
{
	struct ibv_ah_attr av = own_address();

	for (int opcode = RST2INIT; opcode <= RTR2RTS; opcode++) {
		start(opcode, qpn);
		put(QPC + 8, IBV_MTU_1024 << 29);
		put(QPC + 20, peer);
		put(PATH + 4, av.is_global << 23 | av.dlid);
		put(PATH + 8, 18u << 27 | av.grh.sgid_index << 16 | 64);
		memcpy(in + PATH + 16, &av.grh.dgid, 16);
		put(PATH + 36, 1 << 16);
		put(QPC + 112, 7 << 16 | 7 << 13);
		put(QPC + 144, 7 << 13);
		put(QPC + 148, 1 << 24);
		OK(o ? try_modify(o) : mlx5dv_devx_qp_modify(b.qp, in, sizeof in, out, sizeof out));
	}
}

static void make_connected_qp(void)
{
	make_qp();
	move_to(&b, IBV_QPS_RESET);
	connect_by_devx(qp_object, sq.qpn, b.qp->qp_num);
	connect_by_devx(NULL, b.qp->qp_num, sq.qpn);
}

static void destroy_objects(void)
{
	OK(mlx5dv_devx_obj_destroy(qp_object));
	OK(mlx5dv_devx_obj_destroy(rmp_object));
	OK(mlx5dv_devx_obj_destroy(cq_object));
	OK(mlx5dv_devx_umem_dereg(umem));
}

/* b is a QP of the verbs, so this shows that both kinds share their numbers. */
CASE(devx_queues_carry_messages, "devx")
{
	struct mlx5dv_qp dv = {};

	make_connected_qp();
	OK(mlx5dv_init_obj(&(struct mlx5dv_obj){.qp = {b.qp, &dv}}, MLX5DV_OBJ_QP));
	struct direct_sq theirs = {dv.sq.buf, dv.sq.wqe_cnt, 0, b.qp->qp_num, &dv.dbrec[MLX5_SND_DBR], dv.bf.reg};

	for (int i = 0; i < 3 * LEN; i++) {
		struct mlx5_wqe_data_seg data;
		struct mlx5_cqe64 *cqe;

		mlx5dv_set_data_seg((void *)(memory + RMP_RING + i % LEN * 32 + 16), 100, a.mr->lkey, (uintptr_t)a.buf);
		__atomic_store_n((__be32 *)(memory + RMP_RECORD), htobe32(i + 1), __ATOMIC_RELEASE);
		memset(b.buf, i, 50);
		mlx5dv_set_data_seg(&data, 50, b.mr->lkey, (uintptr_t)b.buf);
		post_direct(&theirs, MLX5_OPCODE_SEND, &data, 2);
		cqe = next_cqe(&cq);
		EQUAL(mlx5dv_get_cqe_opcode(cqe), MLX5_CQE_RESP_SEND);
		EQUAL(be32toh(cqe->srqn_uidx), USER);
		EQUAL(be16toh(cqe->wqe_counter), i);
		OK(memcmp(a.buf, b.buf, 50));
	}
	start(QUERY_QP, sq.qpn);
	OK(mlx5dv_devx_obj_query(qp_object, in, sizeof in, out, sizeof out));
	EQUAL(get(QPC) >> 28, IBV_QPS_RTS);
	EQUAL(get(QPC + 20), b.qp->qp_num);
	EQUAL(get(QPC + 148) & 0xffffff, 3 * LEN);
	destroy_objects();
}

static uint64_t next_cookie(struct mlx5dv_devx_event_channel *channel)
{
	struct mlx5dv_devx_async_event_hdr event;

	EQUAL(poll(&(struct pollfd){channel->fd, POLLIN}, 1, PATIENCE * 1000), 1);
	EQUAL(mlx5dv_devx_get_event(channel, &event, sizeof event), sizeof event);
	return event.cookie;
}

CASE(devx_events, "devx")
{
	struct mlx5dv_devx_event_channel *channel = mlx5dv_devx_create_event_channel(ctx, MLX5DV_DEVX_CREATE_EVENT_CHANNEL_FLAGS_OMIT_EV_DATA);
	uint16_t completion = 0, last_wqe = 0x13;

	CHECK(channel);
	REFUSED(mlx5dv_devx_create_event_channel(ctx, 0), EOPNOTSUPP);
	make_connected_qp();
	OK(mlx5dv_devx_subscribe_devx_event(channel, cq_object, 2, &completion, 111));
	OK(mlx5dv_devx_subscribe_devx_event(channel, qp_object, 2, &last_wqe, 222));
	for (uint64_t i = 0; i < 6; i++) {
		uint64_t word = i % 4 << 28 | i;

		((volatile __be32 *)(memory + CQ_RECORD))[1] = htobe32(word);
		__sync_synchronize();
		*(volatile __be64 *)(uar->base_addr + MLX5_CQ_DOORBELL) = htobe64(word << 32 | cqn);
		post_direct(&sq, MLX5_OPCODE_NOP, NULL, 1);
		EQUAL(next_cookie(channel), 111);
		EXPECT_CQE(&cq, REQ);
	}
	start(TO_ERR, sq.qpn);
	OK(try_modify(qp_object));
	EQUAL(next_cookie(channel), 222);
	CHECK(!readable(channel->fd) && !readable(ctx->async_fd));
	destroy_objects();
}

CASE(devx_refusals, "devx")
{
	make_qp();
	start(CREATE_FLOW_TABLE, 0);
	NOT_MADE(BAD_OPCODE);
	FAILS(mlx5dv_devx_general_cmd(ctx, in, sizeof in, out, sizeof out), BAD_OPCODE);
	describe_cq();
	FAILS(mlx5dv_devx_obj_create(ctx, in, 64, out, sizeof out) ? 0 : errno, BAD_INPUT_LENGTH);
	put64(80, UMEM_SIZE - 64);
	NOT_MADE(BAD_PARAMETER);
	put(88, 0x7000);
	NOT_MADE(BAD_RESOURCE);
	start(RTR2RTS, sq.qpn);
	FAILS(try_modify(qp_object), BAD_QP_STATE);
	FAILS(try_modify(cq_object), BAD_OPCODE);
	start(TO_ERR, b.qp->qp_num);
	EQUAL(try_modify(qp_object), EINVAL);
	EQUAL(mlx5dv_devx_obj_destroy(cq_object), EBUSY);
	EQUAL(mlx5dv_devx_umem_dereg(umem), EBUSY);
	REFUSED(mlx5dv_devx_umem_reg(ctx, (void *)4096, 4096, 0), EFAULT);
	destroy_objects();
}

enum { IOVA = 0x7000, TAG = 0x5a, PIECE = 4096 };

/* indirect makes a key of two pieces, which each have a key and an address. */
static uint32_t indirect(struct mlx5dv_devx_obj **o, struct end *e, uint32_t key, void *first, void *second)
{
	start(CREATE_MKEY, 0);
	put(16, 0x7c00 | 3 << 8);
	put(16 + 4, 0xffffff00 | TAG);
	put(16 + 12, pdn(e->pd));
	put64(16 + 16, IOVA);
	put64(16 + 24, 2 * PIECE);
	put(16 + 56, 12);
	put(96, 2);
	for (int i = 0; i < 2; i++) {
		put(SIZE + 16 * i + 4, key);
		put64(SIZE + 16 * i + 8, (uintptr_t)(i ? second : first));
	}
	CHECK(*o = try_create());
	return get(8) << 8 | TAG;
}

static void write_through(uint32_t key, uint64_t addr, uint32_t length)
{
	struct request r = request(IBV_WR_RDMA_WRITE, length);

	r.wr.wr.rdma.rkey = key;
	r.wr.wr.rdma.remote_addr = addr;
	post(&a, &r);
}

CASE(indirect_key_joins_its_pieces, "devx")
{
	struct mlx5dv_devx_obj *remote, *local;

	make_pair();
	uint32_t key = indirect(&remote, &b, b.mr->lkey, b.buf + 9 * PIECE, b.buf);

	write_through(key, IOVA + PIECE - 100, 300);
	EXPECT(&a, 1, SUCCESS);
	OK(memcmp(b.buf + 10 * PIECE - 100, a.buf, 100));
	OK(memcmp(b.buf, a.buf + 100, 200));

	struct request r = request(IBV_WR_RDMA_WRITE, 2 * PIECE);

	r.sge[0] = (struct ibv_sge){IOVA, 2 * PIECE, indirect(&local, &a, a.mr->lkey, a.buf + 77, a.buf)};
	post(&a, &r);
	EXPECT(&a, 1, SUCCESS);
	OK(memcmp(b.buf, a.buf + 77, PIECE));
	OK(memcmp(b.buf + PIECE, a.buf, PIECE));
	OK(mlx5dv_devx_obj_destroy(local));

	OK(mlx5dv_devx_obj_destroy(remote));
	write_through(key, IOVA, 8);
	EXPECT(&a, 1, REM_ACCESS_ERR);
}

CASE(indirect_key_keeps_the_regions_bounds, "devx")
{
	struct mlx5dv_devx_obj *o;

	make_pair();
	struct ibv_mr *part = region(b.pd, b.buf + 100, 100, IBV_ACCESS_LOCAL_WRITE);
	uint32_t key = indirect(&o, &b, part->lkey, b.buf, b.buf);

	write_through(key, IOVA + 100, 100);
	EXPECT(&a, 1, SUCCESS);
	write_through(key, IOVA + 99, 8);
	EXPECT(&a, 1, REM_ACCESS_ERR);
	CHECK(is_zero(b.buf, 100));
	OK(mlx5dv_devx_obj_destroy(o));
}

CASE(no_devx_is_no_error, "no_devx")
{
	struct mlx5dv_context_attr attr = {.flags = MLX5DV_CONTEXT_FLAGS_DEVX};

	REFUSED(mlx5dv_open_device(ctx->device, &attr), EOPNOTSUPP);
	start(0x100, 0);
	EQUAL(mlx5dv_devx_general_cmd(ctx, in, sizeof in, out, sizeof out), EPROTONOSUPPORT);
	make_pair();
	exchange();
}
