/* Queues that a program drives itself, as UCX does. Offsets are written out, from the card's manual. */
#pragma once

#include "../verbs/rig.h"

#include <infiniband/mlx5dv.h>

struct direct_sq {
	uint8_t *blocks;
	uint32_t len, head, qpn;
	volatile __be32 *record;
	volatile uint64_t *doorbell;
};

struct direct_cq {
	struct mlx5_cqe64 *cqes;
	uint32_t len, next;
};

/* post_direct posts a signalled WQE of so many 16-byte units, whose segments after the first are given. */
void post_direct(struct direct_sq *sq, uint8_t opcode, const void *segments, int units);
/* next_cqe waits for one, and leaves the consumer's record alone. */
struct mlx5_cqe64 *next_cqe(struct direct_cq *cq);

#define EXPECT_CQE(cq, kind) EQUAL(mlx5dv_get_cqe_opcode(next_cqe(cq)), MLX5_CQE_##kind)
