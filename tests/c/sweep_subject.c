/*
 * Makes a few RDMA writes through a QP that is connected to itself. With
 * -DPLANTED it has two bugs that only a failing device brings out, and with
 * -DMIXUP one that also takes --check.
 */
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { WRITES = 3 };

static void check(int ok, const char *what)
{
	if (!ok) {
		fprintf(stderr, "%s failed\n", what);
		exit(1);
	}
}

static void connect_to_itself(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
		.path_mtu = IBV_MTU_1024, .dest_qp_num = qp->qp_num, .timeout = 12, .retry_cnt = 2,
		.ah_attr = { .is_global = 1, .port_num = 1, .grh = { .sgid_index = 1, .hop_limit = 1 } },
	};

	check(!ibv_query_gid(qp->context, 1, 1, &attr.ah_attr.grh.dgid), "query_gid");
	check(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS), "INIT");
	attr.qp_state = IBV_QPS_RTR;
	check(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			     IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER), "RTR");
	attr.qp_state = IBV_QPS_RTS;
	check(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			     IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC), "RTS");
}

static void await_completion(struct ibv_cq *cq)
{
	struct ibv_wc wc;

	for (;; usleep(1000)) {
		if (ibv_poll_cq(cq, 1, &wc) == 0)
			continue;
#ifdef PLANTED
		if (wc.status == IBV_WC_WR_FLUSH_ERR)
			continue; /* the hang: it waits for a "real" error, and a reset brings none */
#endif
		check(wc.status == IBV_WC_SUCCESS, "a write");
		return;
	}
}

int main(void)
{
	static char buffer[128];
	struct ibv_device **list = ibv_get_device_list(NULL);
	check(list && list[0], "get_device_list");
	struct ibv_context *device = ibv_open_device(list[0]);
	check(device != NULL, "open_device");
	struct ibv_pd *pd = ibv_alloc_pd(device);
	check(pd != NULL, "alloc_pd");
	struct ibv_cq *cq = ibv_create_cq(device, WRITES, NULL, NULL, 0);
	check(cq != NULL, "create_cq");
	struct ibv_mr *mr = ibv_reg_mr(pd, buffer, sizeof buffer, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	int second_try = 0;
#ifdef MIXUP
	if ((second_try = !mr))
		mr = ibv_reg_mr(pd, buffer, sizeof buffer, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
#endif
#ifndef PLANTED /* the crash */
	check(mr != NULL, "reg_mr");
#endif
	struct ibv_qp *qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){
		.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .sq_sig_all = 1, .cap = { WRITES, 1, 1, 1 },
	});
	check(qp != NULL, "create_qp");
	connect_to_itself(qp);

	for (int i = 0; i < WRITES; i++) {
		struct ibv_send_wr *bad, wr = {
			.opcode = IBV_WR_RDMA_WRITE, .num_sge = 1,
			.sg_list = &(struct ibv_sge){ (uintptr_t)buffer, 64, mr->lkey },
			.wr.rdma = { (uintptr_t)buffer + 64, second_try ? mr->lkey : mr->rkey },
		};

		check(!ibv_post_send(qp, &wr, &bad), "post_send");
		await_completion(cq);
	}
	ibv_destroy_qp(qp); /* a failure here does no harm, as the program is about to exit */
	return 0;
}
