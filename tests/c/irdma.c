/* Cases for c/verbs.c that show bugs of the irdma provider, and the releases that mend them. */
#include "verbs/rig.h"

CASE(write_with_immediate, "")
{
	make_pair();
	struct request r = request(IBV_WR_RDMA_WRITE_WITH_IMM, 8);

	post_recv(&b, 2, 8);
	post(&a, &r);
	EQUAL(EXPECT(&b, 2, SUCCESS).opcode, IBV_WC_RECV_RDMA_WITH_IMM);
}

CASE(receive_without_a_buffer, "")
{
	struct ibv_wc wc;

	make_pair();
	exchange();
	memset(b.buf, 0, 8);
	OK(try_recv(&b, 2, NULL, 0));
	post_send(1, 8);
	wc = next_wc(HERE, &b);
	CHECK(is_zero(b.buf, 8));
	EQUAL(wc.status, IBV_WC_LOC_LEN_ERR);
}

CASE(cq_attributes_are_left_alone, "")
{
	struct ibv_cq_init_attr_ex attr = {.cqe = 10};
	struct ibv_cq_ex *cq = ibv_create_cq_ex(ctx, &attr);

	CHECK(cq);
	EQUAL(attr.cqe, 10);
	OK(ibv_destroy_cq(ibv_cq_ex_to_cq(cq)));
}

/* The provider cuts the length to 31 bits. */
CASE(an_sge_of_2_gib, "")
{
	const size_t size = 1ul << 31;
	struct ibv_port_attr port;
	void *memory = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	make_pair();
	OK(ibv_query_port(ctx, 1, &port));
	EQUAL(port.max_msg_sz, size - 1);
	struct ibv_mr *mr = ibv_reg_mr(a.pd, memory, size, 0);
	struct request r = request(IBV_WR_RDMA_WRITE, 8);

	CHECK(mr);
	r.sge[0] = (struct ibv_sge){(uintptr_t)memory, size, mr->lkey};
	post(&a, &r);
	EXPECT(&a, 1, SUCCESS);
	/* Two halves do reach the device. */
	r.sge[0].length = size / 2;
	r.sge[1] = r.sge[0];
	r.wr.num_sge = 2;
	post(&a, &r);
	EXPECT(&a, 1, LOC_LEN_ERR);
	OK(ibv_dereg_mr(mr));
}

CASE(huge_send_queue, "")
{
	make_end(&a);
	struct ibv_qp_init_attr attr = {.send_cq = a.cq, .recv_cq = a.cq, .cap = {1u << 31, 1, 1, 1}, .qp_type = IBV_QPT_RC};

	REFUSED(ibv_create_qp(a.pd, &attr), EINVAL);
}
