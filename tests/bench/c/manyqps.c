/*
 * manyqps QPS SIZE WRITES makes QPs that are connected to themselves, has them take turns at
 * that many writes, and destroys them. The writes cycle through the same memory, however many
 * QPs there are. It prints the milliseconds of each of the three steps.
 */
#include <string.h>

#include "self.h"

enum { SLOTS = 1000, WINDOW = 16 };

int main(int argc, char **argv)
{
	if (argc != 4)
		errx(2, "usage: manyqps QPS SIZE WRITES");
	size_t count = atol(argv[1]), size = atol(argv[2]), writes = atol(argv[3]), bytes = 2 * SLOTS * size;
	char *memory = memset(MADE(malloc(bytes)), 1, bytes);
	struct ibv_qp **qps = MADE(calloc(count, sizeof *qps));

	open_device();
	struct ibv_mr *mr = MADE(ibv_reg_mr(pd, memory, bytes, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
	struct ibv_cq *cq = MADE(ibv_create_cq(ctx, 4 * WINDOW, NULL, NULL, 0));

	double start = now();
	for (size_t i = 0; i < count; i++) {
		qps[i] = new_qp(cq, WINDOW);
		connect_to(qps[i], qps[i]);
	}
	double made = now();
	for (size_t i = 0; i < writes + WINDOW; i++) {
		uintptr_t slot = (uintptr_t)memory + i % SLOTS * 2 * size;
		struct ibv_sge sge = {slot, size, mr->lkey};
		struct ibv_send_wr *bad, wr = {
			.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED,
			.wr.rdma = {slot + size, mr->rkey},
		};

		if (i >= WINDOW)
			await(cq);
		if (i < writes)
			OK(ibv_post_send(qps[i % count], &wr, &bad));
	}
	double used = now();
	for (size_t i = 0; i < count; i++)
		OK(ibv_destroy_qp(qps[i]));
	printf("%.2f %.2f %.2f\n", (made - start) / 1e3, (used - made) / 1e3, (now() - used) / 1e3);
}
