/* Each operation moves the right bytes, and completes as it should. */
#include "rig.h"

#include <sys/wait.h>

enum { IMM = 0x01020304, LARGE = BUF_SIZE - 4093 };

static void check_arrived(size_t length)
{
	OK(memcmp(a.buf, b.buf, length));
	CHECK(is_zero(b.buf + length, BUF_SIZE - length));
}

static void check_send(uint32_t length)
{
	struct ibv_wc wc;

	post_recv(&b, 2, BUF_SIZE);
	post_send(1, length);
	EQUAL(EXPECT(&a, 1, SUCCESS).opcode, IBV_WC_SEND);
	wc = EXPECT(&b, 2, SUCCESS);
	EQUAL(wc.opcode, IBV_WC_RECV);
	EQUAL(wc.byte_len, length);
	EQUAL(wc.wc_flags & IBV_WC_WITH_IMM, 0);
	check_arrived(length);
}

static void check_imm(enum ibv_wr_opcode opcode, enum ibv_wc_opcode received, uint32_t length)
{
	struct request r = request(opcode, length);
	struct ibv_wc wc;

	r.wr.imm_data = htonl(IMM);
	post_recv(&b, 2, BUF_SIZE);
	post(&a, &r);
	EXPECT(&a, 1, SUCCESS);
	wc = EXPECT(&b, 2, SUCCESS);
	EQUAL(wc.opcode, received);
	EQUAL(wc.byte_len, length);
	CHECK(wc.wc_flags & IBV_WC_WITH_IMM);
	EQUAL(ntohl(wc.imm_data), IMM);
	check_arrived(length);
}

static const uint32_t lengths[] = {0, 1, 1023, 1024, 1025, 4096, LARGE};
#define EACH_LENGTH(n) for (const uint32_t *n = lengths; n < lengths + sizeof(lengths) / sizeof(*n); n++)

CASE(send, "")
{
	make_pair();
	EACH_LENGTH(n)
		check_send(*n);
}

CASE(send_imm, "send_imm")
{
	make_pair();
	EACH_LENGTH(n)
		check_imm(IBV_WR_SEND_WITH_IMM, IBV_WC_RECV, *n);
}

CASE(write_imm, "write_imm")
{
	make_pair();
	EACH_LENGTH(n)
		check_imm(IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WC_RECV_RDMA_WITH_IMM, *n);
}

CASE(write, "")
{
	make_pair();
	EACH_LENGTH(n) {
		struct request r = request(IBV_WR_RDMA_WRITE, *n);

		post(&a, &r);
		EQUAL(EXPECT(&a, 1, SUCCESS).opcode, IBV_WC_RDMA_WRITE);
		settle();
		check_arrived(*n);
	}
	EXPECT_EMPTY(&b);
}

CASE(read, "")
{
	make_pair();
	memcpy(b.buf, a.buf, BUF_SIZE);
	memset(a.buf, 0, BUF_SIZE);
	EACH_LENGTH(n) {
		struct request r = request(IBV_WR_RDMA_READ, *n);
		struct ibv_wc wc;

		post(&a, &r);
		wc = EXPECT(&a, 1, SUCCESS);
		EQUAL(wc.opcode, IBV_WC_RDMA_READ);
		EQUAL(wc.byte_len, *n);
		OK(memcmp(a.buf, b.buf, *n));
		CHECK(is_zero(a.buf + *n, BUF_SIZE - *n));
	}
}

CASE(more_reads_than_the_depth, "")
{
	make_pair();
	for (int i = 0; i < opt.depth; i++) {
		struct request r = request(IBV_WR_RDMA_READ, 5000);

		r.wr.wr_id = i;
		r.sge[0].addr += i * 5000;
		post(&a, &r);
	}
	for (int i = 0; i < opt.depth; i++)
		EXPECT(&a, i, SUCCESS);
	CHECK(is_zero(a.buf, opt.depth * 5000));
}

static uint64_t atomic(enum ibv_wr_opcode opcode, enum ibv_wc_opcode done, uint64_t compare_add, uint64_t swap)
{
	struct request r = request(opcode, 8);

	r.wr.wr.atomic.compare_add = compare_add;
	r.wr.wr.atomic.swap = swap;
	post(&a, &r);
	EQUAL(EXPECT(&a, 1, SUCCESS).opcode, done);
	return *(uint64_t *)a.buf;
}

CASE(atomics, "atomics")
{
	const uint64_t value = 0x0102030405060708;

	make_pair();
	EQUAL(atomic(IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WC_COMP_SWAP, 0, value), 0);
	EQUAL(atomic(IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WC_COMP_SWAP, 1, 2), value);
	EQUAL(atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WC_FETCH_ADD, 0xff, 0), value);
	EQUAL(*(uint64_t *)b.buf, value + 0xff);
}

static void gather_3_5_9(struct ibv_sge *sges)
{
	sges[0] = piece(&a, 300, 3);
	sges[1] = piece(&a, 200, 5);
	sges[2] = piece(&a, 100, 9);
}

static void check_3_5_9(void)
{
	EXPECT(&a, 1, SUCCESS);
	EQUAL(EXPECT(&b, 2, SUCCESS).byte_len, 17);
	OK(memcmp(b.buf, a.buf + 300, 3) || memcmp(b.buf + 3, a.buf + 200, 5) || memcmp(b.buf + 8, a.buf + 100, 9));
}

CASE(gather_and_scatter, "")
{
	struct request r;

	make_pair();
	struct ibv_sge scatter[] = {piece(&b, 0, 7), piece(&b, 8000, 2000), piece(&b, 4000, 3000)};

	r = request(IBV_WR_SEND, 1500);
	r.sge[1] = piece(&a, 1500, 1);
	r.sge[2] = piece(&a, 1501, 0);
	r.sge[3] = piece(&a, 1501, 1499);
	r.wr.num_sge = 4;
	OK(try_recv(&b, 2, scatter, 3));
	post(&a, &r);
	EXPECT(&a, 1, SUCCESS);
	EQUAL(EXPECT(&b, 2, SUCCESS).byte_len, 3000);
	OK(memcmp(b.buf, a.buf, 7) || memcmp(b.buf + 8000, a.buf + 7, 2000) || memcmp(b.buf + 4000, a.buf + 2007, 993));
	CHECK(is_zero(b.buf + 7, 3993) && is_zero(b.buf + 4993, 3007));
}

CASE(inline_list, "")
{
	struct request r;

	make_pair();
	r = request(IBV_WR_SEND, 0);
	gather_3_5_9(r.sge);
	r.wr.num_sge = 3;
	r.wr.send_flags |= IBV_SEND_INLINE;
	post_recv(&b, 2, 100);
	post(&a, &r);
	check_3_5_9();
}

CASE(inline_is_copied_at_once, "")
{
	make_pair();
	for (int n = 1; n <= opt.max_inline; n++) {
		struct request r = request(IBV_WR_RDMA_WRITE, n);
		uint8_t unregistered[n];

		r.sge[0] = (struct ibv_sge){(uintptr_t)memcpy(unregistered, a.buf, n), n, 0};
		r.wr.send_flags |= IBV_SEND_INLINE;
		post(&a, &r);
		explicit_bzero(unregistered, n);
		EXPECT(&a, 1, SUCCESS);
		settle();
		OK(memcmp(a.buf, b.buf, n));
		CHECK(!b.buf[n]);
	}
}

CASE(fence, "")
{
	struct request read, send;

	make_pair();
	memset(b.buf + BUF_SIZE / 2, 0x5a, BUF_SIZE / 2);
	read = request(IBV_WR_RDMA_READ, BUF_SIZE / 2);
	read.wr.wr.rdma.remote_addr += BUF_SIZE / 2;
	send = request(IBV_WR_SEND, 1);
	send.wr.wr_id = 2;
	send.wr.send_flags |= IBV_SEND_FENCE;
	send.sge[0] = piece(&a, BUF_SIZE / 2 - 1, 1);
	send.wr.sg_list = send.sge;
	read.wr.next = &send.wr;
	post_recv(&b, 3, 1);
	post(&a, &read);
	EXPECT(&a, 1, SUCCESS);
	EXPECT(&a, 2, SUCCESS);
	EXPECT(&b, 3, SUCCESS);
	EQUAL(b.buf[0], 0x5a);
}

CASE(signal_all, "")
{
	struct request r;

	opt.signal_all = true;
	make_pair();
	r = request(IBV_WR_RDMA_WRITE, 8);
	r.wr.send_flags = 0;
	post(&a, &r);
	EXPECT(&a, 1, SUCCESS);
}

/* Every ring wraps several times, and only each third request is signalled. */
CASE(selective_signalling_across_wraps, "")
{
	opt.cqe = 7;
	make_pair();
	for (int id = 0; id < 1500; id += 3) {
		for (int i = id; i < id + 3; i++) {
			struct request r = request(IBV_WR_SEND, 1 + i % 61);

			r.wr.wr_id = i;
			r.wr.send_flags = (i == id + 2 ? IBV_SEND_SIGNALED : 0) | (i % 2 ? IBV_SEND_INLINE : 0);
			post_recv(&b, i, 64);
			post(&a, &r);
		}
		EXPECT(&a, id + 2, SUCCESS);
		for (int i = id; i < id + 3; i++)
			EQUAL(EXPECT(&b, i, SUCCESS).byte_len, 1 + i % 61);
	}
	EXPECT_EMPTY(&a);
}

static struct ibv_qp_ex *start_wr(uint64_t send_ops, int flags)
{
	struct ibv_qp_ex *qp;

	opt.send_ops = send_ops;
	make_pair();
	CHECK(qp = ibv_qp_to_qp_ex(a.qp));
	ibv_wr_start(qp);
	qp->wr_id = 1;
	qp->wr_flags = IBV_SEND_SIGNALED | flags;
	return qp;
}

CASE(wr_sge_list, "wr_api")
{
	struct ibv_qp_ex *qp = start_wr(IBV_QP_EX_WITH_SEND, 0);
	struct ibv_sge sges[3];

	gather_3_5_9(sges);
	post_recv(&b, 2, 100);
	ibv_wr_send(qp);
	ibv_wr_set_sge_list(qp, 3, sges);
	OK(ibv_wr_complete(qp));
	check_3_5_9();
}

/* The manual says that the setter makes a request inline, with no need for the flag. */
CASE(wr_inline, "wr_api")
{
	struct ibv_qp_ex *qp = start_wr(IBV_QP_EX_WITH_SEND, 0);

	post_recv(&b, 2, 100);
	ibv_wr_send(qp);
	ibv_wr_set_inline_data(qp, a.buf, 17);
	OK(ibv_wr_complete(qp));
	EXPECT(&a, 1, SUCCESS);
	EQUAL(EXPECT(&b, 2, SUCCESS).byte_len, 17);
	check_arrived(17);
}

CASE(wr_inline_list, "wr_api")
{
	struct ibv_qp_ex *qp = start_wr(IBV_QP_EX_WITH_SEND, IBV_SEND_INLINE);
	struct ibv_data_buf list[] = {{a.buf + 300, 3}, {a.buf + 200, 5}, {a.buf + 100, 9}};

	post_recv(&b, 2, 100);
	ibv_wr_send(qp);
	ibv_wr_set_inline_data_list(qp, 3, list);
	OK(ibv_wr_complete(qp));
	/* That provider used to record no length, which no device can repair. */
	if (!strncmp(ctx->device->name, "rxe", 3) && rdma_core_version() < 64)
		EQUAL(EXPECT(&b, 2, SUCCESS).byte_len, 0);
	else
		check_3_5_9();
}

CASE(wr_abort, "wr_api")
{
	struct ibv_qp_ex *qp = start_wr(IBV_QP_EX_WITH_RDMA_WRITE, 0);

	ibv_wr_rdma_write(qp, b.mr->rkey, (uintptr_t)b.buf);
	ibv_wr_set_sge(qp, a.mr->lkey, (uintptr_t)a.buf, 8);
	ibv_wr_abort(qp);
	settle();
	check_arrived(0);
}

CASE(atomic_write, "wr_api atomic_write")
{
	struct ibv_qp_ex *qp = start_wr(IBV_QP_EX_WITH_ATOMIC_WRITE, 0);

	ibv_wr_atomic_write(qp, b.mr->rkey, (uintptr_t)b.buf, a.buf);
	OK(ibv_wr_complete(qp));
	EXPECT(&a, 1, SUCCESS);
	check_arrived(8);
}

CASE(uc, "uc")
{
	opt.type = IBV_QPT_UC;
	make_pair();
	check_send(3000);
	check_imm(IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WC_RECV_RDMA_WITH_IMM, 5000);
}

CASE(ud_and_its_reply, "ud")
{
	struct request r;
	struct ibv_wc wc;

	opt.type = IBV_QPT_UD;
	make_pair();
	post_recv(&b, 2, GRH_SIZE + 1024);
	post_send(1, 1024);
	EXPECT(&a, 1, SUCCESS);
	wc = EXPECT(&b, 2, SUCCESS);
	EQUAL(wc.byte_len, GRH_SIZE + 1024);
	EQUAL(wc.src_qp, a.qp->qp_num);
	EQUAL(!!(wc.wc_flags & IBV_WC_GRH), own_address().is_global);
	OK(memcmp(b.buf + GRH_SIZE, a.buf, 1024));

	OK(ibv_destroy_ah(b.ah));
	CHECK(b.ah = ibv_create_ah_from_wc(b.pd, &wc, (struct ibv_grh *)b.buf, 1));
	r = request(IBV_WR_SEND_WITH_IMM, 0);
	r.wr.imm_data = htonl(IMM);
	r.wr.wr.ud.ah = b.ah;
	r.wr.wr.ud.remote_qpn = wc.src_qp;
	post_recv(&a, 3, GRH_SIZE);
	post(&b, &r);
	EXPECT(&b, 1, SUCCESS);
	EQUAL(ntohl(EXPECT(&a, 3, SUCCESS).imm_data), IMM);
}

CASE(ud_drops_a_wrong_qkey, "ud")
{
	struct request r;

	opt.type = IBV_QPT_UD;
	make_pair();
	r = request(IBV_WR_SEND, 5);
	r.wr.wr.ud.remote_qkey++;
	post_recv(&b, 3, 100);
	post(&a, &r);
	post_send(2, 9);
	EXPECT(&a, 1, SUCCESS);
	EXPECT(&a, 2, SUCCESS);
	EQUAL(EXPECT(&b, 3, SUCCESS).byte_len, GRH_SIZE + 9);
}

/* The child keeps its own copy of registered memory, and its exit takes nothing from the parent. */
CASE(fork, "")
{
	int written[2], status;
	struct request r;
	pid_t child;

	make_pair();
	EQUAL(ibv_is_fork_initialized(), IBV_FORK_UNNEEDED);
	OK(pipe(written));
	CHECK((child = fork()) >= 0);
	if (child == 0)
		_exit(read(written[0], &status, 1) != 1 || !is_zero(b.buf, BUF_SIZE));
	r = request(IBV_WR_RDMA_WRITE, 5000);
	post(&a, &r);
	EXPECT(&a, 1, SUCCESS);
	settle();
	check_arrived(5000);
	EQUAL(write(written[1], "", 1), 1);
	EQUAL(waitpid(child, &status, 0), child);
	OK(status);
	exchange();
}
