/*
 * idle COUNT makes that many RC QPs on the first device, prints "ready", and
 * sleeps. On RoCE each is in RTS, connected to itself.
 */
#include <err.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { PORT = 1, GID_INDEX = 1, DEPTH = 16 };

static void *made(void *object, const char *what)
{
	if (!object)
		err(1, "%s", what);
	return object;
}

static void move(struct ibv_qp *qp, struct ibv_qp_attr *attr, enum ibv_qp_state state, int mask)
{
	attr->qp_state = state;
	if ((errno = ibv_modify_qp(qp, attr, IBV_QP_STATE | mask)))
		err(1, "ibv_modify_qp");
}

static void connect_to_itself(struct ibv_qp *qp, union ibv_gid gid)
{
	struct ibv_qp_attr attr = {
		.port_num = PORT,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = qp->qp_num,
		.ah_attr = {.is_global = 1, .port_num = PORT, .grh = {.dgid = gid, .sgid_index = GID_INDEX, .hop_limit = 1}},
		.timeout = 14,
	};

	move(qp, &attr, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	move(qp, &attr, IBV_QPS_RTR,
	     IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
	move(qp, &attr, IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

int main(int argc, char **argv)
{
	if (argc != 2)
		errx(2, "usage: idle COUNT");
	struct ibv_device **devices = made(ibv_get_device_list(NULL), "ibv_get_device_list");
	struct ibv_context *ctx = made(ibv_open_device(made(devices[0], "no device")), "ibv_open_device");
	struct ibv_pd *pd = made(ibv_alloc_pd(ctx), "ibv_alloc_pd");
	struct ibv_cq *cq = made(ibv_create_cq(ctx, DEPTH, NULL, NULL, 0), "ibv_create_cq");
	bool roce = ctx->device->transport_type != IBV_TRANSPORT_IWARP;
	union ibv_gid gid;

	if (roce && ibv_query_gid(ctx, PORT, GID_INDEX, &gid))
		err(1, "ibv_query_gid");
	for (int n = atoi(argv[1]); n > 0; n--) {
		struct ibv_qp_init_attr init = {.send_cq = cq, .recv_cq = cq, .cap = {DEPTH, DEPTH, 1, 1}, .qp_type = IBV_QPT_RC};
		struct ibv_qp *qp = made(ibv_create_qp(pd, &init), "ibv_create_qp");

		if (roce)
			connect_to_itself(qp, gid);
	}
	puts("ready");
	fflush(stdout);
	pause();
}
