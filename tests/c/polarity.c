/* Cases for c/verbs.c that probe the rings of irdma and zxdh. */
#include "verbs/rig.h"

enum { MAX_SGE = 32, STRIDE = 64 };

static bool is_zxdh(void) { return device.vendor_id == 0x1cf2; }

static struct ibv_wc exchange_request(struct ibv_send_wr *wr, struct ibv_sge *scatter, int n)
{
	struct ibv_send_wr *bad;

	memset(b.buf, 0, MAX_SGE * STRIDE);
	OK(try_recv(&b, 2, scatter, n));
	OK(ibv_post_send(a.qp, wr, &bad));
	EXPECT(&a, 1, SUCCESS);
	return EXPECT(&b, 2, SUCCESS);
}

static void check_imm(const struct ibv_wc *wc, const struct ibv_send_wr *wr)
{
	EQUAL(!!(wc->wc_flags & IBV_WC_WITH_IMM), wr->opcode != IBV_WR_SEND);
	CHECK(wr->opcode == IBV_WR_SEND || wc->imm_data == wr->imm_data);
}

/* WQEs of every length meet the padding and the end of the ring, and immediates that of the CQ. */
static void check_lists(int header)
{
	opt.sge = device.max_sge;
	opt.cqe = 4;
	make_pair();
	for (int i = 0; i < 600; i++) {
		struct request r = request(i % 7 % 2 && !is_iwarp() ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND, 0);
		struct ibv_sge gather[MAX_SGE], scatter[MAX_SGE];
		int n = 1 + i % opt.sge;
		struct ibv_wc wc;

		for (int j = 0; j < n; j++) {
			gather[j] = piece(&a, i + j * STRIDE, 3);
			scatter[j] = j ? piece(&b, header + j * STRIDE, 3) : piece(&b, 0, header + 3);
		}
		r.wr.sg_list = gather;
		r.wr.num_sge = n;
		r.wr.imm_data = i;
		wc = exchange_request(&r.wr, scatter, n);
		EQUAL(wc.byte_len, header + 3 * n);
		check_imm(&wc, &r.wr);
		for (int j = 0; j < n; j++)
			OK(memcmp(b.buf + header + j * STRIDE, a.buf + i + j * STRIDE, 3));
	}
}

CASE(lists_of_every_length, "") { check_lists(0); }

CASE(ud_lists_of_every_length, "ud")
{
	opt.type = IBV_QPT_UD;
	check_lists(GRH_SIZE);
}

static void check_inline(int header)
{
	opt.max_inline = is_zxdh() ? 217 : 101;
	make_pair();
	for (int i = 0; i < 3 * opt.max_inline; i++) {
		int n = i % (opt.max_inline + 1);
		bool imm = i > opt.max_inline && n <= 210 && !is_iwarp();
		struct request r = request(imm ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND, n);
		struct ibv_sge buffer = piece(&b, 0, 1024);
		struct ibv_wc wc;

		r.wr.sg_list = r.sge;
		r.wr.send_flags |= IBV_SEND_INLINE;
		r.wr.imm_data = ~i;
		wc = exchange_request(&r.wr, &buffer, 1);
		EQUAL(wc.byte_len, header + n);
		check_imm(&wc, &r.wr);
		OK(memcmp(b.buf + header, a.buf, n));
	}
}

CASE(inline_of_every_length, "") { check_inline(0); }

CASE(ud_inline_of_every_length, "ud")
{
	opt.type = IBV_QPT_UD;
	check_inline(GRH_SIZE);
}

/* Each doorbell overwrites the one before, and most of the QPs have long been idle. */
CASE(no_doorbell_is_lost, "roce")
{
	enum { QPS = 300 };
	static struct ibv_qp *qps[QPS];
	struct ibv_send_wr *bad;

	opt.type = IBV_QPT_UD;
	make_pair();
	struct ibv_qp_init_attr init = {.send_cq = a.cq, .recv_cq = a.cq, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_UD};
	struct request r = request(IBV_WR_SEND, 0);

	for (int i = 0; i < QPS; i++) {
		struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = 1};

		init.cap.max_send_wr = init.cap.max_recv_wr = 1;
		CHECK(qps[i] = ibv_create_qp(a.pd, &init));
		OK(ibv_modify_qp(qps[i], &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
		attr.qp_state = IBV_QPS_RTR;
		OK(ibv_modify_qp(qps[i], &attr, IBV_QP_STATE));
		attr.qp_state = IBV_QPS_RTS;
		OK(ibv_modify_qp(qps[i], &attr, IBV_QP_STATE | IBV_QP_SQ_PSN));
	}
	for (int step = 1; step < QPS; step += 7) {
		for (int i = 0; i < QPS; i += step)
			OK(ibv_post_send(qps[i], &r.wr, &bad));
		for (int i = 0; i < QPS; i += step)
			EQUAL(next_wc(HERE, &a).status, IBV_WC_SUCCESS);
	}
	EXPECT_EMPTY(&a);
	for (int i = 0; i < QPS; i++)
		OK(ibv_destroy_qp(qps[i]));
}

/* The provider stays on one flush CQE while the program takes it round the ring. */
CASE(receives_lap_a_flush, "")
{
	make_pair();
	post_recv(&b, 0, 8);
	move_to(&b, IBV_QPS_ERR);
	for (int id = 0, round = 0; round < 6; round++) {
		for (int end = id + 50 * round; id < end; id++) {
			post_recv(&b, id + 1, 8);
			EXPECT(&b, id, WR_FLUSH_ERR);
		}
		EXPECT(&b, id++, WR_FLUSH_ERR);
		post_recv(&b, id, 8);
	}
}

/* The program has not asked for the state, so the provider asks for no flushes. */
CASE(sends_lap_a_flush, "")
{
	make_pair();
	OK(system("gsiwd inject wc-error,status=rem_op_err >&2"));
	post_send(0, 8);
	EXPECT(&a, 0, REM_OP_ERR);
	post_send(1, 8);
	for (int id = 1, round = 0; round < 8; round++) {
		for (int end = id + 250 * round; id < end; id++) {
			post_send(id + 1, 8);
			EXPECT(&a, id, WR_FLUSH_ERR);
		}
		EXPECT(&a, id++, WR_FLUSH_ERR);
		post_send(id, 8);
	}
}

CASE(an_unpolled_flush_spares_the_next_life, "roce")
{
	make_pair();
	post_recv(&b, 7, 8);
	move_to(&b, IBV_QPS_ERR);
	move_to(&a, IBV_QPS_RESET);
	move_to(&b, IBV_QPS_RESET);
	connect_qps();
	exchange();
	EXPECT_EMPTY(&b);
}

CASE(zero_based_window, "zero_based")
{
	enum { START = 5 * 4096 + 72 };
	struct request bind = {.wr = {.wr_id = 5, .opcode = IBV_WR_BIND_MW, .send_flags = IBV_SEND_SIGNALED}};

	make_pair();
	struct request write = request(IBV_WR_RDMA_WRITE, 8);
	struct ibv_mr *mr = region(b.pd, b.buf + 4100, BUF_SIZE / 2, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);

	bind.wr.bind_mw.mw = window(b.pd, IBV_MW_TYPE_2);
	bind.wr.bind_mw.rkey = write.wr.wr.rdma.rkey = ibv_inc_rkey(bind.wr.bind_mw.mw->rkey);
	bind.wr.bind_mw.bind_info = (struct ibv_mw_bind_info){mr, (uintptr_t)b.buf + START, 64, REMOTE_RW | IBV_ACCESS_ZERO_BASED};
	post(&b, &bind);
	EXPECT(&b, 5, SUCCESS);
	write.wr.wr.rdma.remote_addr = 16;
	post(&a, &write);
	EXPECT(&a, 1, SUCCESS);
	OK(memcmp(b.buf + START + 16, a.buf, 8));
}

CASE(code_of_a_time_out, "roce")
{
	opt.timeout = 8;
	make_pair();
	move_to(&b, IBV_QPS_ERR);
	post_send(1, 8);
	EQUAL(EXPECT(&a, 1, RETRY_EXC_ERR).vendor_err, is_zxdh() ? 0x800f3 : 0x10008);
	EXPECT_EVENT(QP_FATAL, a.qp);
}

CASE(codes_of_a_short_receive, "roce")
{
	make_pair();
	post_recv(&b, 2, 7);
	post_send(1, 8);
	EQUAL(EXPECT(&b, 2, LOC_LEN_ERR).vendor_err, is_zxdh() ? 0x55 : 0x10006);
	EQUAL(EXPECT(&a, 1, REM_INV_REQ_ERR).vendor_err, is_zxdh() ? 0x700d0 : 0x1000a);
}

CASE(a_long_datagram_stops_the_qp, "ud")
{
	opt.type = IBV_QPT_UD;
	make_pair();
	post_recv(&a, 2, 100);
	post_send(1, 5000);
	EQUAL(next_wc(HERE, &a).vendor_err, is_zxdh() ? 0x20029 : 0x10006);
	EXPECT(&a, 2, WR_FLUSH_ERR);
	EXPECT_STATE(&a, ERR);
}
