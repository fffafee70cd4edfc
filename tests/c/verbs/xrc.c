/* XRC. a sends; b and c each have a PD, a CQ and an SRQ in the domain of one receiving QP. */
#include "rig.h"

#include <fcntl.h>
#include <sys/wait.h>

static struct end c;
static struct ibv_xrcd *xrcd;
static struct ibv_qp *target;

static struct ibv_xrcd *open_domain(int fd, int flags)
{
	struct ibv_xrcd_init_attr attr = {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, fd, flags};

	return ibv_open_xrcd(ctx, &attr);
}

static struct ibv_qp *create_target(struct ibv_xrcd *in)
{
	struct ibv_qp_init_attr_ex attr = {.qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = in};
	struct ibv_qp *qp = ibv_create_qp_ex(ctx, &attr);

	CHECK(qp);
	return qp;
}

static struct ibv_qp *open_target(struct ibv_xrcd *in, uint32_t qpn)
{
	struct ibv_qp_open_attr attr = {
		.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
		.qp_num = qpn, .xrcd = in, .qp_type = IBV_QPT_XRC_RECV,
	};

	return ibv_open_qp(ctx, &attr);
}

static void make_receiver(struct end *e, struct ibv_xrcd *in)
{
	make_end(e);
	destroy_qp(e);

	struct ibv_srq_init_attr_ex attr = {
		.attr = {.max_wr = 8, .max_sge = 1}, .srq_type = IBV_SRQT_XRC, .pd = e->pd, .cq = e->cq, .xrcd = in,
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_CQ | IBV_SRQ_INIT_ATTR_XRCD,
	};
	CHECK(e->srq = ibv_create_srq_ex(ctx, &attr));
}

/* Each half is given the attributes of RC, as programs do. */
static void connect_to(struct ibv_qp *qp)
{
	opt.type = IBV_QPT_XRC_SEND;
	make_end(&a);
	opt.type = IBV_QPT_RC;
	b.qp = qp;
	connect_qps();
	b.qp = NULL;
}

static void make_trio(void)
{
	open_device();
	CHECK(device.device_cap_flags & IBV_DEVICE_XRC);
	CHECK(xrcd = open_domain(-1, O_CREAT));
	make_receiver(&b, xrcd);
	make_receiver(&c, xrcd);
	connect_to(target = create_target(xrcd));
}

static struct request request_to(struct end *to, enum ibv_wr_opcode opcode, uint32_t length)
{
	struct request r = request(opcode, length);

	OK(ibv_get_srq_num(to->srq, &r.wr.qp_type.xrc.remote_srqn));
	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		r.wr.wr.atomic.remote_addr = (uintptr_t)to->buf;
		r.wr.wr.atomic.rkey = to->mr->rkey;
	} else {
		r.wr.wr.rdma.remote_addr = (uintptr_t)to->buf;
		r.wr.wr.rdma.rkey = to->mr->rkey;
	}
	return r;
}

static void send_to(struct end *to, uint32_t length)
{
	struct request r = request_to(to, IBV_WR_SEND, length);

	post_recv(to, 7, length);
	post(&a, &r);
	EXPECT(&a, 1, SUCCESS);
	EQUAL(EXPECT(to, 7, SUCCESS).byte_len, length);
	CHECK(!memcmp(to->buf, a.buf, length) && !to->buf[length]);
}

CASE(xrc_sends_go_to_the_srq_they_name, "xrc")
{
	make_trio();
	send_to(&b, 5000);
	CHECK(is_zero(c.buf, 5000));
	send_to(&c, 70000);
	EXPECT_EMPTY(&b);
}

/* The reads are answered after both have arrived, each from its own domain. */
CASE(xrc_keys_are_those_of_the_srq, "xrc")
{
	make_trio();
	memset(b.buf, 'b', 9000);
	memset(c.buf, 'c', 9000);
	struct request first = request_to(&b, IBV_WR_RDMA_READ, 9000), second = request_to(&c, IBV_WR_RDMA_READ, 9000);
	struct ibv_send_wr *bad;

	second.sge[0].addr += 9000;
	first.wr.sg_list = first.sge, second.wr.sg_list = second.sge, first.wr.next = &second.wr;
	OK(ibv_post_send(a.qp, &first.wr, &bad));
	EXPECT(&a, 1, SUCCESS);
	EXPECT(&a, 1, SUCCESS);
	CHECK(!memcmp(a.buf, b.buf, 9000) && !memcmp(a.buf + 9000, c.buf, 9000));

	struct request r = request_to(&c, IBV_WR_RDMA_WRITE_WITH_IMM, 3000);

	r.wr.imm_data = 42;
	post_recv(&c, 7, 0);
	post(&a, &r);
	EXPECT(&a, 1, SUCCESS);
	EQUAL(EXPECT(&c, 7, SUCCESS).imm_data, 42);
	CHECK(!memcmp(c.buf, b.buf, 3000) && c.buf[3000] == 'c');

	r = request_to(&c, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
	r.wr.wr.atomic.compare_add = 1;
	post(&a, &r);
	EXPECT(&a, 1, SUCCESS);
	EQUAL(c.buf[0], 'b' + 1);

	r = request_to(&c, IBV_WR_RDMA_WRITE, 8);
	OK(ibv_get_srq_num(b.srq, &r.wr.qp_type.xrc.remote_srqn));
	post(&a, &r);
	EXPECT(&a, 1, REM_ACCESS_ERR);
}

CASE(xrc_refuses_an_srq_of_another_domain, "xrc")
{
	static struct end stranger;

	make_trio();
	make_receiver(&stranger, open_domain(-1, O_CREAT));
	struct ibv_qp *second = open_target(xrcd, target->qp_num);
	struct request r = request_to(&stranger, IBV_WR_SEND, 8);

	post_recv(&stranger, 7, 8);
	post(&a, &r);
	EXPECT(&a, 1, REM_INV_REQ_ERR);
	EXPECT_EVENT(QP_REQ_ERR, target);
	EXPECT_EVENT(QP_REQ_ERR, second);
	EXPECT_EVENT(QP_LAST_WQE_REACHED, second);
	EXPECT_EMPTY(&stranger);
}

CASE(xrc_srq_limit, "xrc")
{
	make_trio();
	OK(ibv_modify_srq(c.srq, &(struct ibv_srq_attr){.srq_limit = 1}, IBV_SRQ_LIMIT));
	send_to(&c, 8);
	EXPECT_EVENT(SRQ_LIMIT_REACHED, c.srq);
}

CASE(xrc_domains_and_their_files, "xrc")
{
	int fd = memfd_create("xrcd", 0);
	struct ibv_xrcd *first, *second;

	open_device();
	REFUSED(open_domain(999, O_CREAT), EBADF);
	REFUSED(open_domain(fd, 0), EAGAIN);
	CHECK(first = open_domain(fd, O_CREAT | O_EXCL));
	REFUSED(open_domain(dup(fd), O_CREAT | O_EXCL), EINVAL);
	CHECK(second = open_domain(dup(fd), 0));

	struct ibv_qp *made = create_target(first), *opened;

	REFUSED(open_target(open_domain(-1, O_CREAT), made->qp_num), EINVAL);
	CHECK(opened = open_target(second, made->qp_num));
	EQUAL(ibv_close_xrcd(first), EBUSY);
	OK(ibv_destroy_qp(made));
	OK(ibv_close_xrcd(first));
	make_receiver(&b, second);
	EQUAL(ibv_destroy_cq(b.cq), EBUSY);
	OK(ibv_destroy_srq(b.srq));
	b.srq = NULL;

	uint32_t qpn = opened->qp_num;

	OK(ibv_destroy_qp(opened));
	REFUSED(open_target(second, qpn), EINVAL);
	OK(ibv_close_xrcd(second));
	REFUSED(open_domain(fd, 0), EAGAIN);
}

CASE(xrc_target_outlives_its_maker, "xrc")
{
	int fd = memfd_create("xrcd", 0), made[2], opened[2], status;
	uint32_t qpn;

	CHECK(!pipe(made) && !pipe(opened));
	if (!fork()) {
		open_device();
		qpn = create_target(open_domain(fd, O_CREAT))->qp_num;
		_exit(write(made[1], &qpn, 4) != 4 || read(opened[0], &qpn, 4) != 4);
	}
	open_device();
	CHECK(read(made[0], &qpn, 4) == 4 && (xrcd = open_domain(fd, 0)) && (target = open_target(xrcd, qpn)));
	make_receiver(&b, xrcd);
	connect_to(target);
	send_to(&b, 100);
	CHECK(write(opened[1], &qpn, 4) == 4 && wait(&status) > 0 && !status);
	for (int length = 200; length < 220; length++, usleep(1000))
		send_to(&b, length);
}
