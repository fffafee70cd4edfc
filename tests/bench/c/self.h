/* What the programs share that connect QPs within one process. */
#include <err.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { PORT = 1 };

#define MADE(call) ({ __auto_type made = (call); if (!made) err(1, "%s", #call); made; })
#define OK(call) ((call) ? errx(1, "%s failed", #call) : (void)0)

static struct ibv_context *ctx;
static struct ibv_pd *pd;
static struct ibv_global_route route = {.hop_limit = 1};

/* Opens the first device. Its IPv4 address has GID index 3 in a card's table, and otherwise 1. */
static inline void open_device(void)
{
	ctx = MADE(ibv_open_device(MADE(*MADE(ibv_get_device_list(NULL)))));
	pd = MADE(ibv_alloc_pd(ctx));
	for (int index = 3; index > 0 && !route.dgid.global.interface_id; index -= 2) {
		route.sgid_index = index;
		ibv_query_gid(ctx, PORT, index, &route.dgid);
	}
}

static inline struct ibv_qp *new_qp(struct ibv_cq *cq, int depth)
{
	struct ibv_qp_init_attr init = {.send_cq = cq, .recv_cq = cq, .cap = {depth, depth, 1, 1}, .qp_type = IBV_QPT_RC};

	return MADE(ibv_create_qp(pd, &init));
}

static inline void connect_to(struct ibv_qp *qp, struct ibv_qp *peer)
{
	struct ibv_qp_attr a = {
		.port_num = PORT, .qp_access_flags = IBV_ACCESS_REMOTE_WRITE, .path_mtu = IBV_MTU_4096, .dest_qp_num = peer->qp_num,
		.timeout = 18, .retry_cnt = 7, .rnr_retry = 7, .min_rnr_timer = 1,
		.ah_attr = {.is_global = 1, .port_num = PORT, .grh = route},
	};

	a.qp_state = IBV_QPS_INIT;
	OK(ibv_modify_qp(qp, &a, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	a.qp_state = IBV_QPS_RTR;
	OK(ibv_modify_qp(qp, &a, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				 IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	a.qp_state = IBV_QPS_RTS;
	OK(ibv_modify_qp(qp, &a, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				 IBV_QP_MAX_QP_RD_ATOMIC));
}

static inline struct ibv_wc await(struct ibv_cq *cq)
{
	struct ibv_wc wc;

	while (!ibv_poll_cq(cq, 1, &wc))
		;
	OK(wc.status);
	return wc;
}

/* In microseconds. */
static inline double now(void)
{
	struct timespec t;

	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1e6 + t.tv_nsec / 1e3;
}
