/* Both ends of rdma_cm connections in one thread, for the cases of cm.c. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(cond) \
	do { \
		if (!(cond)) { \
			fprintf(stderr, "%s:%d: %s (%m)\n", __func__, __LINE__, #cond); \
			exit(1); \
		} \
	} while (0)
#define OK(call) CHECK((call) == 0)
#define FAILS(call, err) CHECK((call) == -1 && errno == (err))
#define EXPECT(channel, type) expect(channel, RDMA_CM_EVENT_##type, __func__, __LINE__)

/* An event that has been acknowledged. */
struct event {
	struct rdma_cm_id *id;
	int status;
	struct rdma_conn_param conn;
	char data[256];
};

/* One end of a connection. */
struct end {
	struct rdma_event_channel *channel;
	struct rdma_cm_id *id;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	char buf[64];
};

static const char *device_addr;
static struct rdma_cm_id *listener;
static struct end client, server;

static struct event expect(struct rdma_event_channel *channel, enum rdma_cm_event_type type,
			   const char *func, int line)
{
	struct rdma_cm_event *e;

	OK(rdma_get_cm_event(channel, &e));
	if (e->event != type) {
		fprintf(stderr, "%s:%d: got %s with status %d, not %s\n", func, line,
			rdma_event_str(e->event), e->status, rdma_event_str(type));
		exit(1);
	}
	struct event copy = {e->id, e->status, e->param.conn};
	if (e->param.conn.private_data_len)
		memcpy(copy.data, e->param.conn.private_data, e->param.conn.private_data_len);
	OK(rdma_ack_cm_event(e));
	return copy;
}

static bool readable(struct rdma_event_channel *channel, int timeout_ms)
{
	return poll(&(struct pollfd){.fd = channel->fd, .events = POLLIN}, 1, timeout_ms) == 1;
}

/* The port is in network order. The result lasts until the next call. */
static struct sockaddr *address(const char *ip, in_port_t port)
{
	static struct sockaddr_in6 sa;
	struct addrinfo *info;

	OK(getaddrinfo(ip, NULL, &(struct addrinfo){.ai_flags = AI_NUMERICHOST}, &info));
	memcpy(&sa, info->ai_addr, info->ai_addrlen);
	freeaddrinfo(info);
	sa.sin6_port = port; /* where sin_port is too */
	return (struct sockaddr *)&sa;
}

static bool is_iwarp(struct rdma_cm_id *id)
{
	return id->verbs->device->transport_type == IBV_TRANSPORT_IWARP;
}

static bool is_driver(struct rdma_cm_id *id, const char *name)
{
	return !strncmp(id->verbs->device->name, name, strlen(name));
}

static struct rdma_cm_id *new_id(struct rdma_event_channel *channel)
{
	struct rdma_cm_id *id;

	OK(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	return id;
}

static void listen_on(const char *ip, int backlog)
{
	listener = new_id(server.channel);
	OK(rdma_bind_addr(listener, address(ip, 0)));
	OK(rdma_listen(listener, backlog));
}

static void resolve(struct rdma_cm_id *id, const char *ip, in_port_t port)
{
	OK(rdma_resolve_addr(id, NULL, address(ip, port), 2000));
	EXPECT(id->channel, ADDR_RESOLVED);
	OK(rdma_resolve_route(id, 2000));
	EXPECT(id->channel, ROUTE_RESOLVED);
}

/* With own, librdmacm is not told of the QP. */
static void create_qp(struct end *e, bool own)
{
	CHECK(e->cq = ibv_create_cq(e->id->verbs, 16, NULL, NULL, 0));
	struct ibv_qp_init_attr attr = {
		.send_cq = e->cq, .recv_cq = e->cq, .cap = {4, 4, 1, 1}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1,
	};
	if (own) {
		CHECK(e->qp = ibv_create_qp(e->id->pd, &attr));
	} else {
		OK(rdma_create_qp(e->id, NULL, &attr));
		e->qp = e->id->qp;
	}
	CHECK(e->mr = ibv_reg_mr(e->id->pd, e->buf, sizeof(e->buf), IBV_ACCESS_LOCAL_WRITE));
}

static void destroy(struct end *e)
{
	if (e->id->qp)
		rdma_destroy_qp(e->id);
	else
		OK(ibv_destroy_qp(e->qp));
	OK(ibv_dereg_mr(e->mr));
	OK(ibv_destroy_cq(e->cq));
	OK(rdma_destroy_id(e->id));
}

static void prepare_client(const char *ip, in_port_t port)
{
	client.id = new_id(client.channel);
	resolve(client.id, ip, port);
	create_qp(&client, false);
}

static void dial(const char *ip, in_port_t port, struct rdma_conn_param *param)
{
	prepare_client(ip, port);
	OK(rdma_connect(client.id, param));
}

static struct event take_request(void)
{
	struct event e = EXPECT(server.channel, CONNECT_REQUEST);

	server.id = e.id;
	create_qp(&server, false);
	return e;
}

/* Returns what the client is told. */
static struct event accept_request(struct rdma_conn_param *param)
{
	OK(rdma_accept(server.id, param));
	struct event e = EXPECT(client.channel, ESTABLISHED);
	EXPECT(server.channel, ESTABLISHED);
	return e;
}

static void connect_to(const char *ip)
{
	dial(ip, rdma_get_src_port(listener), NULL);
	take_request();
	accept_request(NULL);
}

static void post_recv(struct end *e)
{
	struct ibv_sge sge = {(uintptr_t)e->buf, sizeof(e->buf), e->mr->lkey};
	struct ibv_recv_wr wr = {.sg_list = &sge, .num_sge = 1}, *bad;

	OK(ibv_post_recv(e->qp, &wr, &bad));
}

static void post_send(struct end *e, const char *text)
{
	struct ibv_sge sge = {(uintptr_t)strcpy(e->buf, text), strlen(text) + 1, e->mr->lkey};
	struct ibv_send_wr wr = {.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND}, *bad;

	OK(ibv_post_send(e->qp, &wr, &bad));
}

static enum ibv_wc_status completion(struct end *e)
{
	struct ibv_wc wc;
	int n;

	while ((n = ibv_poll_cq(e->cq, 1, &wc)) == 0)
		usleep(200);
	CHECK(n == 1);
	return wc.status;
}

static void transfer(struct end *from, struct end *to, const char *text)
{
	post_recv(to);
	post_send(from, text);
	CHECK(completion(from) == IBV_WC_SUCCESS);
	CHECK(completion(to) == IBV_WC_SUCCESS);
	OK(strcmp(to->buf, text));
}

static struct ibv_qp_attr query(struct end *e)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;

	OK(ibv_query_qp(e->qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_TIMEOUT | IBV_QP_RNR_RETRY, &init));
	return attr;
}
