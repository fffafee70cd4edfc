/* What Linux's drivers settle, where the specification does not or they differ. */
#include "rig.h"

/* These are newer than some verbs.h. */
enum { FLUSH_GLOBAL = 1 << 8, FLUSH_PERSISTENT = 1 << 9, WITH_FLUSH = 1 << 11, WC_FLUSH = 8, FLUSH_SINCE = 45 };
enum { GLOBAL = 1, RANGE = 0, WHOLE_REGION = 1 };

static bool has_flush(void)
{
	struct ibv_device_attr_ex attr;

	OK(ibv_query_device_ex(ctx, NULL, &attr));
	return attr.device_cap_flags_ex & 1ull << 38;
}

static bool is_rxe(void) { return !strncmp(ctx->device->name, "rxe", 3); }

CASE(flush_rights, "")
{
	make_pair();
	EQUAL(has_flush(), is_rxe());
	if (has_flush())
		region(a.pd, a.buf, 100, FLUSH_GLOBAL);
	else
		REFUSED(ibv_reg_mr_iova2(a.pd, a.buf, 100, (uintptr_t)a.buf, FLUSH_GLOBAL), EOPNOTSUPP);
	REFUSED(ibv_reg_mr_iova2(a.pd, a.buf, 100, (uintptr_t)a.buf, FLUSH_PERSISTENT), has_flush() ? EINVAL : EOPNOTSUPP);
}

static void post_flush(struct ibv_mr *mr, size_t length, int level)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a.qp);
	void (*wr_flush)(struct ibv_qp_ex *, uint32_t, uint64_t, size_t, uint8_t, uint8_t);

	memcpy(&wr_flush, &qp->wr_atomic_write + 1, sizeof(wr_flush));
	ibv_wr_start(qp);
	qp->wr_id = 1;
	qp->wr_flags = IBV_SEND_SIGNALED;
	wr_flush(qp, mr->rkey, (uintptr_t)b.buf, length, GLOBAL, level);
	OK(ibv_wr_complete(qp));
}

CASE(flush, "wr_api")
{
	open_device();
	if (!has_flush() || rdma_core_version() < FLUSH_SINCE)
		return;
	opt.send_ops = WITH_FLUSH;
	opt.qp_access |= FLUSH_GLOBAL;
	make_pair();
	struct ibv_mr *mr = region(b.pd, b.buf, 100, FLUSH_GLOBAL);

	post_flush(mr, 100, RANGE);
	EQUAL(EXPECT(&a, 1, SUCCESS).opcode, WC_FLUSH);
	post_flush(mr, 101, WHOLE_REGION);
	EXPECT(&a, 1, SUCCESS);
	post_flush(mr, 101, RANGE);
	EXPECT(&a, 1, REM_ACCESS_ERR);
}

/* The key of the buffer is first used by the response. */
CASE(an_atomic_with_a_bad_lkey_has_acted, "atomics")
{
	make_pair();
	struct request r = request(IBV_WR_ATOMIC_FETCH_AND_ADD, 8);

	r.wr.wr.atomic.remote_addr = (uintptr_t)b.buf;
	r.wr.wr.atomic.rkey = b.mr->rkey;
	r.wr.wr.atomic.compare_add = 1;
	r.sge[0].lkey += 0x5000;
	post(&a, &r);
	EXPECT(&a, 1, LOC_PROT_ERR);
	EQUAL(*(uint64_t *)b.buf, 1);
}

/* rxe drops the datagram and keeps the receive. Cards fail the receive. */
CASE(datagram_too_long, "ud")
{
	opt.type = IBV_QPT_UD;
	make_pair();
	post_recv(&b, 3, GRH_SIZE + 16);
	post_send(1, 17);
	EXPECT(&a, 1, SUCCESS);
	if (!is_rxe()) {
		EXPECT(&b, 3, LOC_LEN_ERR);
		return;
	}
	post_send(2, 16);
	EXPECT(&a, 2, SUCCESS);
	EQUAL(EXPECT(&b, 3, SUCCESS).byte_len, GRH_SIZE + 16);
}
