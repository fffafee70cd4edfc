/*
 * SRD through the efa provider, between two QPs in domains of their own.
 * It prints how many of a list of sends were overtaken, and then "ok".
 */
#include <errno.h>
#include <infiniband/efadv.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define EQUAL(got, want) equal(__LINE__, #got, got, want)
#define CHECK(x) EQUAL(!!(x), 1)

enum { QKEY = 0x1234, DEPTH = 64, SLOT = 8928, SIZE = DEPTH * SLOT, UNKNOWN_HANDLE = 0xffff };

struct end {
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_qp_ex *qpx;
	struct ibv_mr *mr;
	struct ibv_ah *ah;
	char buf[SIZE];
};

static struct ibv_context *ctx;
static struct ibv_comp_channel *channel;
static struct end a, b;
static int can_write = 1; /* the provider of rdma-core 44 cannot */

static void equal(int line, const char *what, long got, long want)
{
	if (got != want) {
		printf("FAIL line %d: %s is %ld, want %ld (%s)\n", line, what, got, want, strerror(errno));
		exit(1);
	}
}

static void start(struct end *e)
{
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = QKEY, .rnr_retry = 1};

	EQUAL(ibv_modify_qp(e->qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY), 0);
	attr.qp_state = IBV_QPS_RTR;
	EQUAL(ibv_modify_qp(e->qp, &attr, IBV_QP_STATE | IBV_QP_PATH_MTU), EOPNOTSUPP);
	EQUAL(ibv_modify_qp(e->qp, &attr, IBV_QP_STATE), 0);
	attr.qp_state = IBV_QPS_RTS;
	EQUAL(ibv_modify_qp(e->qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_RNR_RETRY), 0);
}

static void make_end(struct end *e)
{
	struct efadv_qp_init_attr srd = {.driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD};
	struct ibv_qp_init_attr_ex attr = {
		.qp_type = IBV_QPT_DRIVER, .cap = {DEPTH, DEPTH, 2, 2, 32}, .sq_sig_all = 1,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.send_ops_flags = IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM,
	};

	CHECK(attr.pd = e->pd = ibv_alloc_pd(ctx));
	CHECK(attr.send_cq = attr.recv_cq = e->cq = ibv_create_cq(ctx, 2 * DEPTH, NULL, e == &b ? channel : NULL, 0));
	if (!(e->qp = efadv_create_qp_ex(ctx, &attr, &srd, sizeof(srd)))) {
		can_write = 0;
		attr.send_ops_flags &= ~IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
		CHECK(e->qp = efadv_create_qp_ex(ctx, &attr, &srd, sizeof(srd)));
	}
	e->qpx = ibv_qp_to_qp_ex(e->qp);
	CHECK(!ibv_reg_mr(e->pd, e->buf, SIZE, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_ATOMIC));
	CHECK(e->mr = ibv_reg_mr(e->pd, e->buf, SIZE, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE));
	start(e);
}

static void make_handle(struct end *e)
{
	struct ibv_ah_attr attr = {.is_global = 1, .port_num = 1};

	EQUAL(ibv_query_gid(ctx, 1, 0, &attr.grh.dgid), 0);
	CHECK(e->ah = ibv_create_ah(e->pd, &attr));
}

static void receive(int slot, uint32_t length)
{
	uintptr_t addr = (uintptr_t)b.buf + slot * SLOT;
	struct ibv_sge sges[] = {{addr, length / 2, b.mr->lkey}, {addr + length / 2, length / 2, b.mr->lkey}};
	struct ibv_recv_wr wr = {.wr_id = slot, .sg_list = sges, .num_sge = 2}, *bad;

	EQUAL(ibv_post_recv(b.qp, &wr, &bad), 0);
}

/* post has a use its slot. A send or write has the slot as its immediate. */
static void post(enum ibv_wr_opcode op, int slot, uint32_t length, uint32_t qpn, uint32_t rkey)
{
	ibv_wr_start(a.qpx);
	a.qpx->wr_id = slot;
	if (op == IBV_WR_SEND)
		ibv_wr_send_imm(a.qpx, slot);
	else if (op == IBV_WR_RDMA_READ)
		ibv_wr_rdma_read(a.qpx, rkey, (uintptr_t)b.buf);
	else
		ibv_wr_rdma_write_imm(a.qpx, rkey, (uintptr_t)b.buf, slot);
	ibv_wr_set_sge(a.qpx, a.mr->lkey, (uintptr_t)a.buf + slot * SLOT, length);
	ibv_wr_set_ud_addr(a.qpx, a.ah, qpn, QKEY);
	EQUAL(ibv_wr_complete(a.qpx), 0);
}

static void send_slot(int slot, uint32_t length) { post(IBV_WR_SEND, slot, length, b.qp->qp_num, 0); }

static struct ibv_wc next(struct end *e)
{
	struct ibv_wc wc;

	while (ibv_poll_cq(e->cq, 1, &wc) != 1)
		nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL);
	return wc;
}

static void fill(struct end *e)
{
	for (int i = 0; i < SIZE; i++)
		e->buf[i] = rand();
}

static void messages(void)
{
	int overtaken = 0;

	fill(&a);
	for (int i = 0; i < DEPTH; i++)
		receive(i, SLOT);
	for (int i = 0; i < DEPTH; i++)
		send_slot(i, SLOT - i);
	for (int i = 0; i < DEPTH; i++) {
		struct ibv_wc wc = next(&b);

		EQUAL(wc.status, IBV_WC_SUCCESS);
		EQUAL(wc.src_qp, a.qp->qp_num);
		EQUAL(wc.slid, UNKNOWN_HANDLE);
		EQUAL(wc.byte_len, SLOT - wc.imm_data);
		CHECK(!memcmp(b.buf + wc.wr_id * SLOT, a.buf + wc.imm_data * SLOT, wc.byte_len));
		overtaken += wc.imm_data != i;
		EQUAL(next(&a).status, IBV_WC_SUCCESS);
	}
	printf("overtaken %d\n", overtaken);
}

static void reads_and_writes(void)
{
	struct efadv_ah_attr handle;
	struct ibv_wc wc;

	post(IBV_WR_RDMA_READ, 0, 8, b.qp->qp_num, b.mr->rkey);
	EQUAL(next(&a).vendor_err, 14); /* b has no handle for a */
	make_handle(&b);
	fill(&b);
	post(IBV_WR_RDMA_READ, 0, SIZE, b.qp->qp_num, b.mr->rkey);
	EQUAL(next(&a).status, IBV_WC_SUCCESS);
	CHECK(!memcmp(a.buf, b.buf, SIZE));
	if (!can_write)
		return;
	fill(&a);
	receive(0, 2);
	post(IBV_WR_RDMA_WRITE, 0, SIZE, b.qp->qp_num, b.mr->rkey);
	wc = next(&b);
	EQUAL(wc.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
	EQUAL(wc.byte_len, SIZE);
	EQUAL(efadv_query_ah(b.ah, &handle, sizeof(handle)), 0);
	EQUAL(wc.slid, handle.ahn);
	CHECK(!memcmp(a.buf, b.buf, SIZE));
	EQUAL(next(&a).opcode, IBV_WC_RDMA_WRITE);
}

static void errors_spare_other_requests(void)
{
	enum { BAD_ADDRESS = 7, BAD_DEST_QPN = 9, BAD_LENGTH = 6, RNR = 10 };
	const uint32_t want[] = {BAD_ADDRESS, BAD_DEST_QPN, BAD_LENGTH, RNR, 0};

	post(IBV_WR_RDMA_READ, 0, 8, b.qp->qp_num, b.mr->rkey + 1);
	post(IBV_WR_SEND, 1, 8, 999, 0);
	send_slot(2, SLOT + 1);
	send_slot(3, 8);
	post(IBV_WR_RDMA_READ, 4, 8, b.qp->qp_num, b.mr->rkey);
	for (int i = 0; i < 5; i++) {
		struct ibv_wc wc = next(&a);

		EQUAL(wc.vendor_err, want[wc.wr_id]);
	}
	receive(0, 8);
	send_slot(0, 9);
	EQUAL(next(&a).status, IBV_WC_REM_INV_REQ_ERR);
	EQUAL(next(&b).status, IBV_WC_LOC_LEN_ERR);
}

static void await_event(int ms, int want)
{
	struct ibv_cq *cq;
	void *context;

	EQUAL(poll(&(struct pollfd){channel->fd, POLLIN}, 1, ms), want);
	if (want) {
		EQUAL(ibv_get_cq_event(channel, &cq, &context), 0);
		ibv_ack_cq_events(cq, 1);
	}
}

/* The poll of an older completion overwrites the arm. */
static void events(void)
{
	while (poll(&(struct pollfd){channel->fd, POLLIN}, 1, 0))
		await_event(0, 1);
	for (int i = 0; i < 10; i++) {
		receive(0, 8);
		EQUAL(ibv_req_notify_cq(b.cq, 0), 0);
		if (i > 0)
			EQUAL(next(&b).status, IBV_WC_SUCCESS);
		send_slot(0, 8);
		await_event(10000, 1);
		EQUAL(next(&a).status, IBV_WC_SUCCESS);
	}
	EQUAL(next(&b).status, IBV_WC_SUCCESS);
}

/* a's context for b is stale afterwards. */
static void flush_and_reuse(void)
{
	receive(5, 8);
	EQUAL(ibv_modify_qp(b.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE), 0);
	EQUAL(next(&b).status, IBV_WC_WR_FLUSH_ERR);
	EQUAL(ibv_modify_qp(b.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, IBV_QP_STATE), 0);
	start(&b);
	receive(6, 8);
	send_slot(0, 8);
	EQUAL(next(&a).status, IBV_WC_SUCCESS);
	EQUAL(next(&b).wr_id, 6);
}

int main(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);

	CHECK(list && *list && (ctx = ibv_open_device(*list)));
	CHECK(channel = ibv_create_comp_channel(ctx));
	make_end(&a);
	make_end(&b);
	make_handle(&a);
	messages();
	reads_and_writes();
	errors_spare_other_requests();
	events();
	flush_and_reuse();
	puts("ok");
	return 0;
}
