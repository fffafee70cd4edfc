/* How the two ends of peer.c find each other. */
#include "peer.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { RESOLVE_MS = 30000, READS_OUTSTANDING = 4, PSN_LIMIT = 1 << 24 };

void fail(const char *format, ...)
{
	va_list args;
	va_start(args, format);
	vfprintf(stderr, format, args);
	va_end(args);
	fputc('\n', stderr);
	exit(1);
}

static void exchange(struct end *e, const void *ours, void *theirs, ssize_t size)
{
	MUST(send(e->socket, ours, size, MSG_NOSIGNAL) == size);
	if (recv(e->socket, theirs, size, MSG_WAITALL) != size)
		fail("the other end has gone");
}

void barrier(struct end *e)
{
	char token = 0;
	exchange(e, &token, &token, 1);
}

static void open_socket(struct end *e, const struct addrinfo *server)
{
	int fd = socket(server->ai_family, SOCK_STREAM, 0), on = 1;
	MUST(fd >= 0 && !setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)));
	if (!e->server) {
		MUST(!connect(fd, server->ai_addr, server->ai_addrlen));
		e->socket = fd;
		return;
	}
	MUST(!bind(fd, server->ai_addr, server->ai_addrlen) && !listen(fd, 1));
	puts("listening");
	MUST((e->socket = accept(fd, NULL, NULL)) >= 0);
}

/* Binds an id to the socket's local address, and so to the device that has it. */
static void bind_id(struct end *e)
{
	struct sockaddr_in6 local; /* sockaddr_in has its port in the same place */
	socklen_t size = sizeof(local);
	MUST(!getsockname(e->socket, (struct sockaddr *)&local, &size));
	local.sin6_port = 0;
	MUST(!rdma_create_id(NULL, &e->id, NULL, RDMA_PS_TCP));
	MUST(!rdma_bind_addr(e->id, (struct sockaddr *)&local) && e->id->verbs);
}

static int remote_access(struct end *e)
{
	return IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | (is_iwarp(e) ? 0 : IBV_ACCESS_REMOTE_ATOMIC);
}

/* Registers the buffer, and returns the attributes for a QP beside it. */
static struct ibv_qp_init_attr allocate(struct end *e, enum ibv_qp_type type)
{
	struct ibv_pd *pd = ibv_alloc_pd(e->id->verbs);
	struct ibv_cq *cq = ibv_create_cq(e->id->verbs, 2 * QUEUE_DEPTH, NULL, NULL, 0);
	MUST(pd && cq && (e->buffer = calloc(1, BUFFER_SIZE)));
	MUST(e->mr = ibv_reg_mr(pd, e->buffer, BUFFER_SIZE, IBV_ACCESS_LOCAL_WRITE | remote_access(e)));
	return (struct ibv_qp_init_attr){
		.qp_type = type, .send_cq = cq, .recv_cq = cq, .sq_sig_all = 1,
		.cap = { .max_send_wr = QUEUE_DEPTH, .max_recv_wr = QUEUE_DEPTH, .max_send_sge = 1, .max_recv_sge = 1 },
	};
}

/* The cards travel as private data, which is thereby tested too. */
static void connect_rc(struct end *e, const struct addrinfo *server)
{
	if (e->server)
		MUST(!rdma_listen(e->id, 1));
	in_port_t port = rdma_get_src_port(e->id);
	exchange(e, &port, &port, sizeof(port));
	if (e->server) {
		MUST(!rdma_get_request(e->id, &e->id));
		MUST(e->id->event->param.conn.private_data_len >= sizeof(e->other));
		memcpy(&e->other, e->id->event->param.conn.private_data, sizeof(e->other));
	} else {
		((struct sockaddr_in *)server->ai_addr)->sin_port = port;
		MUST(!rdma_resolve_addr(e->id, NULL, server->ai_addr, RESOLVE_MS));
		MUST(!rdma_resolve_route(e->id, RESOLVE_MS));
	}

	struct ibv_qp_init_attr init = allocate(e, IBV_QPT_RC);
	MUST(!rdma_create_qp(e->id, e->mr->pd, &init));
	e->qp = e->id->qp;
	struct card ours = { .address = (uintptr_t)e->buffer, .rkey = e->mr->rkey };
	struct rdma_conn_param param = {
		.private_data = &ours, .private_data_len = sizeof(ours),
		.responder_resources = READS_OUTSTANDING, .initiator_depth = READS_OUTSTANDING,
		.retry_count = 7, .rnr_retry_count = 7,
	};
	if (e->server) {
		MUST(!rdma_accept(e->id, &param));
		return;
	}
	MUST(!rdma_connect(e->id, &param));
	MUST(e->id->event->param.conn.private_data_len >= sizeof(e->other));
	memcpy(&e->other, e->id->event->param.conn.private_data, sizeof(e->other));
}

static int gid_index(struct end *e, const union ibv_gid *wanted)
{
	union ibv_gid gid;
	for (int i = 0; !ibv_query_gid(e->id->verbs, e->id->port_num, i, &gid); i++)
		if (!memcmp(&gid, wanted, sizeof(gid)))
			return i;
	fail("the device has no GID for our address");
}

static void connect_by_hand(struct end *e, enum ibv_qp_type type)
{
	struct ibv_qp_init_attr init = allocate(e, type);
	MUST(e->qp = ibv_create_qp(e->mr->pd, &init));
	struct card ours = {
		.address = (uintptr_t)e->buffer, .rkey = e->mr->rkey, .qpn = e->qp->qp_num,
		.psn = PSN_LIMIT - 3, /* about to wrap */
		.gid = e->id->route.addr.addr.ibaddr.sgid,
	};
	exchange(e, &ours, &e->other, sizeof(ours));

	bool ud = type == IBV_QPT_UD;
	struct ibv_qp_attr attr = {
		.port_num = e->id->port_num, .qkey = QKEY, .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
		.path_mtu = IBV_MTU_1024, .dest_qp_num = e->other.qpn, .sq_psn = ours.psn, .rq_psn = e->other.psn,
		.ah_attr = {
			.is_global = 1, .port_num = e->id->port_num,
			.grh = { .dgid = e->other.gid, .sgid_index = gid_index(e, &ours.gid), .hop_limit = 64 },
		},
	};
	attr.qp_state = IBV_QPS_INIT;
	MUST(!ibv_modify_qp(e->qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
					  (ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS)));
	attr.qp_state = IBV_QPS_RTR;
	MUST(!ibv_modify_qp(e->qp, &attr, IBV_QP_STATE |
					  (ud ? 0 : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)));
	attr.qp_state = IBV_QPS_RTS;
	MUST(!ibv_modify_qp(e->qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN));
	if (ud)
		MUST(e->ah = ibv_create_ah(e->mr->pd, &attr.ah_attr));
}

void meet(struct end *e, enum ibv_qp_type type, const char *host, const char *port)
{
	struct addrinfo *server, hints = { .ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM };
	MUST(!getaddrinfo(host, port, &hints, &server));
	open_socket(e, server);
	bind_id(e);
	if (type == IBV_QPT_RC)
		connect_rc(e, server);
	else
		connect_by_hand(e, type);
	freeaddrinfo(server);
}
