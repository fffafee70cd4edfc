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

CASE(huge_send_queue, "")
{
	make_end(&a);
	struct ibv_qp_init_attr attr = {.send_cq = a.cq, .recv_cq = a.cq, .cap = {1u << 31, 1, 1, 1}, .qp_type = IBV_QPT_RC};

	REFUSED(ibv_create_qp(a.pd, &attr), EINVAL);
}
