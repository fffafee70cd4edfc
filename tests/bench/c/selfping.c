/*
 * One thread bounces a 64-byte send between two RC QPs, and so leaves the other cores to the
 * device. It prints the median and the 99th percentile of the one-way time, in microseconds.
 */
#include "self.h"

enum { ROUNDS = 20000, SIZE = 64, DEPTH = 64 };

static int ascending(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }

int main(void)
{
	static char buf[2][SIZE];
	static double took[ROUNDS];

	open_device();
	struct ibv_mr *mr = MADE(ibv_reg_mr(pd, buf, sizeof buf, IBV_ACCESS_LOCAL_WRITE));
	struct ibv_cq *cq = MADE(ibv_create_cq(ctx, 4 * DEPTH, NULL, NULL, 0));
	struct ibv_qp *qp[2] = {new_qp(cq, DEPTH), new_qp(cq, DEPTH)};

	connect_to(qp[0], qp[1]);
	connect_to(qp[1], qp[0]);
	for (int i = 0; i < ROUNDS; i++) {
		int from = i & 1, to = !from;
		struct ibv_sge out = {(uintptr_t)buf[from], SIZE, mr->lkey}, in = {(uintptr_t)buf[to], SIZE, mr->lkey};
		struct ibv_recv_wr recv = {.sg_list = &in, .num_sge = 1}, *bad_recv;
		struct ibv_send_wr send = {.sg_list = &out, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED}, *bad_send;

		buf[from][0] = i, buf[to][0] = ~i;
		OK(ibv_post_recv(qp[to], &recv, &bad_recv));
		double start = now();
		OK(ibv_post_send(qp[from], &send, &bad_send));
		for (int left = 2; left; left--)
			if (await(cq).opcode == IBV_WC_RECV)
				took[i] = now() - start;
		OK(buf[to][0] != (char)i);
	}
	qsort(took, ROUNDS, sizeof *took, ascending);
	printf("%.1f %.1f\n", took[ROUNDS / 2], took[ROUNDS * 99 / 100]);
}
