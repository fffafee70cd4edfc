/* Run on each node, this passes a count once round them all over rdma_cm, and node0 checks it. */
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define CHECK(x) do { if (!(x)) { perror(#x); exit(1); } } while (0)

static int count;

static struct rdma_cm_id *endpoint(const char *host)
{
	struct rdma_addrinfo *at, hints = { .ai_flags = host ? 0 : RAI_PASSIVE, .ai_port_space = RDMA_PS_TCP };
	struct ibv_qp_init_attr attr = { .cap = { 1, 1, 1, 1 }, .sq_sig_all = 1 };
	struct rdma_cm_id *id;
	CHECK(!rdma_getaddrinfo(host ? host : "0.0.0.0", "7000", &hints, &at) && !rdma_create_ep(&id, at, NULL, &attr));
	return id;
}

static void receive(struct rdma_cm_id *listener)
{
	struct rdma_cm_id *id;
	struct ibv_mr *mr;
	struct ibv_wc wc;
	CHECK(!rdma_get_request(listener, &id) && (mr = rdma_reg_msgs(id, &count, sizeof count)));
	CHECK(!rdma_post_recv(id, NULL, &count, sizeof count, mr) && !rdma_accept(id, NULL));
	CHECK(rdma_get_recv_comp(id, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
}

static void pass_on(const char *next)
{
	struct rdma_cm_id *id = endpoint(next);
	struct ibv_mr *mr = rdma_reg_msgs(id, &count, sizeof count);
	struct ibv_wc wc;
	count++;
	CHECK(mr && !rdma_connect(id, NULL) && !rdma_post_send(id, NULL, &count, sizeof count, mr, 0));
	CHECK(rdma_get_send_comp(id, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
}

int main(void)
{
	int self, nodes = 1;
	char next[16];
	CHECK(sscanf(getenv("GSIWD_NODE"), "node%d", &self) == 1);
	for (const char *c = getenv("GSIWD_NODES"); *c; c++)
		nodes += *c == ',';
	snprintf(next, sizeof next, "node%d", (self + 1) % nodes);

	/* A directory with a node's name says that it listens. */
	struct rdma_cm_id *listener = endpoint(NULL);
	CHECK(!rdma_listen(listener, 1) && !mkdir(getenv("GSIWD_NODE"), 0700));
	if (self != 0)
		receive(listener);
	while (access(next, F_OK))
		usleep(1000);
	pass_on(next);
	if (self == 0)
		receive(listener);
	CHECK(count == (self == 0 ? nodes : self + 1));
	return 0;
}
