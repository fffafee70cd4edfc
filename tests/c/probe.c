/*
 * probe CLIENT_ADDR SERVER_ADDR STEP...
 *
 * Holds both ends of an rdma_cm connection, carries out the steps, and prints
 * what it sees. The client's QP is made first. See steps[] for the steps.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { DEPTH = 128, SLOT = 3000, PORT = 7471, PATIENCE_MS = 60000, QUIET_MS = 100 };

#define MUST(ok) \
	do { \
		if (!(ok)) { \
			fprintf(stderr, "line %d: %s: %s\n", __LINE__, #ok, strerror(errno)); \
			exit(1); \
		} \
	} while (0)

/* A request's wr_id is its kind and its number, counted from 1 on each queue. */
enum kind { SEND, WRITE, READ, RECV };
static const char *const kinds[] = { "send", "write", "read", "recv" };

struct end {
	const char *name;
	struct sockaddr_in addr;
	struct rdma_cm_id *id;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_srq *srq;
	struct ibv_mr *mr;
	uint32_t sent, posted, messages;
	pthread_t reader;
	struct {
		unsigned char out[DEPTH][SLOT], in[DEPTH][SLOT], target[SLOT];
	} memory;
};

static struct end client = { .name = "client" }, server = { .name = "server" };
static struct rdma_event_channel *cm;
static struct rdma_cm_id *listener;
static int use_srq, ack_timeout = 14, rnr_retry = 7;
static long stopwatch;

static const char *const statuses[] = {
	"SUCCESS", "LOC_LEN_ERR", "LOC_QP_OP_ERR", "LOC_EEC_OP_ERR", "LOC_PROT_ERR", "WR_FLUSH_ERR",
	"MW_BIND_ERR", "BAD_RESP_ERR", "LOC_ACCESS_ERR", "REM_INV_REQ_ERR", "REM_ACCESS_ERR", "REM_OP_ERR",
	"RETRY_EXC_ERR", "RNR_RETRY_EXC_ERR", "LOC_RDD_VIOL_ERR", "REM_INV_RD_REQ_ERR", "REM_ABORT_ERR",
	"INV_EECN_ERR", "INV_EEC_STATE_ERR", "FATAL_ERR", "RESP_TIMEOUT_ERR", "GENERAL_ERR",
};

static long now_ms(void)
{
	struct timespec t;

	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1000 + t.tv_nsec / 1000000;
}

static int readable(int fd, int ms)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, ms) == 1;
}

static struct rdma_cm_event next_cm_event(void)
{
	struct rdma_cm_event *event, copy;

	MUST(readable(cm->fd, PATIENCE_MS) && !rdma_get_cm_event(cm, &event));
	copy = *event;
	rdma_ack_cm_event(event);
	return copy;
}

static struct rdma_cm_id *expect_cm_event(enum rdma_cm_event_type type)
{
	struct rdma_cm_event event = next_cm_event();

	if (event.event != type) {
		printf("%s, status %d\n", rdma_event_str(event.event), event.status);
		exit(1);
	}
	return event.id;
}

static void make_queues(struct end *e)
{
	struct ibv_qp_init_attr attr = {
		.qp_type = IBV_QPT_RC, .sq_sig_all = 1, .cap = { DEPTH, DEPTH, 1, 1 },
	};
	struct ibv_context *device = e->id->verbs;
	uint8_t timeout = ack_timeout;

	MUST(e->pd = ibv_alloc_pd(device));
	MUST(e->channel = ibv_create_comp_channel(device));
	MUST(e->cq = attr.send_cq = attr.recv_cq = ibv_create_cq(device, 2 * DEPTH, NULL, e->channel, 0));
	MUST(e->mr = ibv_reg_mr(e->pd, &e->memory, sizeof e->memory,
				IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ));
	if (use_srq)
		MUST(e->srq = attr.srq = ibv_create_srq(e->pd, &(struct ibv_srq_init_attr){ .attr = { DEPTH, 1 } }));
	MUST(!rdma_set_option(e->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, sizeof timeout));
	MUST(!rdma_create_qp(e->id, e->pd, &attr));
	e->sent = e->posted = e->messages = 0;
}

/* Binding fails while the address's device is away, so keep at it. */
static struct rdma_cm_id *bound_id(struct sockaddr_in *addr)
{
	struct rdma_cm_id *id;

	for (long start = now_ms();; usleep(5000)) {
		MUST(!rdma_create_id(cm, &id, NULL, RDMA_PS_TCP));
		if (!rdma_bind_addr(id, (struct sockaddr *)addr))
			return id;
		MUST(now_ms() - start < PATIENCE_MS && !rdma_destroy_id(id));
	}
}

static void do_connect(struct end *e, int n)
{
	struct rdma_conn_param param = {
		.responder_resources = 4, .initiator_depth = 4, .retry_count = 7, .rnr_retry_count = rnr_retry,
	};

	listener = bound_id(&server.addr);
	MUST(!rdma_listen(listener, 1));
	client.id = bound_id(&client.addr);
	MUST(!rdma_resolve_addr(client.id, NULL, (struct sockaddr *)&server.addr, PATIENCE_MS));
	expect_cm_event(RDMA_CM_EVENT_ADDR_RESOLVED);
	MUST(!rdma_resolve_route(client.id, PATIENCE_MS));
	expect_cm_event(RDMA_CM_EVENT_ROUTE_RESOLVED);
	make_queues(&client);
	MUST(!rdma_connect(client.id, &param));
	server.id = expect_cm_event(RDMA_CM_EVENT_CONNECT_REQUEST);
	make_queues(&server);
	MUST(!rdma_accept(server.id, &param));
	expect_cm_event(RDMA_CM_EVENT_ESTABLISHED);
	expect_cm_event(RDMA_CM_EVENT_ESTABLISHED);
}

static void destroy(struct end *e)
{
	MUST(!ibv_destroy_qp(e->id->qp));
	e->id->qp = NULL;
	MUST(!e->srq || !ibv_destroy_srq(e->srq));
	MUST(!ibv_destroy_cq(e->cq) && !ibv_destroy_comp_channel(e->channel));
	MUST(!ibv_dereg_mr(e->mr) && !ibv_dealloc_pd(e->pd));
	MUST(!rdma_destroy_id(e->id));
}

static void do_close(struct end *e, int n)
{
	destroy(&client);
	destroy(&server);
	MUST(!rdma_destroy_id(listener));
	puts("closed");
}

static unsigned char pattern(uint32_t number, int i)
{
	return number * 31 + i + i / 256;
}

static void post(struct end *e, enum kind kind, enum ibv_wr_opcode opcode)
{
	struct end *peer = e == &client ? &server : &client;
	unsigned char *data = e->memory.out[++e->sent % DEPTH];
	struct ibv_send_wr *bad, wr = {
		.wr_id = (uint64_t)kind << 32 | e->sent, .opcode = opcode, .num_sge = 1,
		.sg_list = &(struct ibv_sge){ (uintptr_t)data, SLOT, e->mr->lkey },
		.wr.rdma = { (uintptr_t)peer->memory.target, peer->mr->rkey },
	};

	e->messages += kind == SEND;
	for (int i = 0; i < SLOT; i++)
		data[i] = pattern(e->messages, i);
	MUST(!(errno = ibv_post_send(e->id->qp, &wr, &bad)));
}

static void do_send(struct end *e, int n)
{
	while (n--)
		post(e, SEND, IBV_WR_SEND);
}

static void do_write(struct end *e, int n)
{
	while (n--)
		post(e, WRITE, IBV_WR_RDMA_WRITE);
}

static void do_read(struct end *e, int n)
{
	while (n--)
		post(e, READ, IBV_WR_RDMA_READ);
}

static void do_recv(struct end *e, int n)
{
	while (n--) {
		unsigned char *data = e->memory.in[++e->posted % DEPTH];
		struct ibv_recv_wr *bad, wr = {
			.wr_id = (uint64_t)RECV << 32 | e->posted, .num_sge = 1,
			.sg_list = &(struct ibv_sge){ (uintptr_t)data, SLOT, e->mr->lkey },
		};

		MUST(!(errno = e->srq ? ibv_post_srq_recv(e->srq, &wr, &bad) : ibv_post_recv(e->id->qp, &wr, &bad)));
	}
}

static struct ibv_wc next_completion(struct end *e)
{
	struct ibv_wc wc;
	int got;

	for (long start = now_ms(); !(got = ibv_poll_cq(e->cq, 1, &wc)); usleep(200))
		MUST(now_ms() - start < PATIENCE_MS);
	MUST(got == 1);
	if (wc.wr_id >> 32 == RECV && wc.status == IBV_WC_SUCCESS) {
		uint32_t number = wc.wr_id;

		MUST(wc.byte_len == SLOT);
		for (int i = 0; i < SLOT; i++)
			MUST(e->memory.in[number % DEPTH][i] == pattern(number, i));
	}
	return wc;
}

/* Prints n completions, folding each run of consecutive requests with one status. */
static void do_poll(struct end *e, int n)
{
	struct ibv_wc first = next_completion(e), last = first;

	for (;;) {
		struct ibv_wc wc = --n ? next_completion(e) : (struct ibv_wc){ 0 };

		if (wc.wr_id == last.wr_id + 1 && wc.status == last.status) {
			last = wc;
			continue;
		}
		printf("%s %s %u", e->name, kinds[first.wr_id >> 32], (uint32_t)first.wr_id);
		if (last.wr_id != first.wr_id)
			printf("-%u", (uint32_t)last.wr_id);
		printf(" %s\n", statuses[first.status]);
		if (!n)
			return;
		first = last = wc;
	}
}

static void do_quiet(struct end *e, int n)
{
	struct ibv_wc wc;

	usleep(QUIET_MS * 1000);
	if (ibv_poll_cq(e->cq, 1, &wc))
		printf("%s has a further completion: %s\n", e->name, statuses[wc.status]);
}

static void do_arm(struct end *e, int n)
{
	MUST(!ibv_req_notify_cq(e->cq, 0));
}

static void do_woken(struct end *e, int n)
{
	struct ibv_cq *cq;
	void *context;

	MUST(readable(e->channel->fd, PATIENCE_MS) && !ibv_get_cq_event(e->channel, &cq, &context));
	ibv_ack_cq_events(cq, 1);
	printf("%s woken\n", e->name);
}

static void *read_event(void *arg)
{
	struct end *e = arg;
	struct ibv_async_event event;
	char *text;

	do {
		MUST(!ibv_get_async_event(e->id->verbs, &event));
		ibv_ack_async_event(&event);
	} while (event.event_type == IBV_EVENT_COMM_EST);
	int of_port = event.event_type == IBV_EVENT_PORT_ERR || event.event_type == IBV_EVENT_PORT_ACTIVE;
	MUST(asprintf(&text, of_port ? "%s on port %d" : "%s", ibv_event_type_str(event.event_type),
		      event.element.port_num) > 0);
	return text;
}

static void do_watch(struct end *e, int n)
{
	MUST(!pthread_create(&e->reader, NULL, read_event, e));
}

static void do_seen(struct end *e, int n)
{
	struct timespec limit = { .tv_sec = time(NULL) + PATIENCE_MS / 1000 };
	void *text;

	MUST(!(errno = pthread_timedjoin_np(e->reader, &text, &limit)));
	printf("%s event: %s\n", e->name, (char *)text);
	free(text);
}

static void do_event(struct end *e, int n)
{
	do_watch(e, n);
	do_seen(e, n);
}

static void do_calm(struct end *e, int n)
{
	if (readable(e->id->verbs->async_fd, 0))
		do_event(e, n);
}

/* Prints the next n rdma_cm events of one end; the listener's count as the server's. */
static void do_cm(struct end *e, int n)
{
	const char *of_connection = NULL, *of_listener = NULL;

	while (n) {
		struct rdma_cm_event event = next_cm_event();

		if ((event.id == client.id) != (e == &client))
			continue;
		*(event.id == listener ? &of_listener : &of_connection) = rdma_event_str(event.event);
		n--;
	}
	if (of_connection)
		printf("%s %s\n", e->name, of_connection);
	if (of_listener)
		printf("listener %s\n", of_listener);
}

static void do_state(struct end *e, int n)
{
	static const char *const states[] = { "RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR" };
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	MUST(!ibv_query_qp(e->id->qp, &attr, IBV_QP_STATE, &init));
	printf("%s QP %s\n", e->name, states[attr.qp_state]);
}

static void do_drain(struct end *e, int n)
{
	MUST(!ibv_modify_qp(e->id->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE));
}

static void do_port(struct end *e, int n)
{
	struct ibv_port_attr attr;

	MUST(!ibv_query_port(e->id->verbs, 1, &attr));
	printf("%s port %s\n", e->name, ibv_port_state_str(attr.state));
}

static void do_gid(struct end *e, int n)
{
	struct ibv_gid_entry entry;
	int err = ibv_query_gid_ex(e->id->verbs, 1, n, &entry, 0);
	int own = !err && !memcmp(entry.gid.raw + 12, &e->addr.sin_addr, 4);

	printf("%s GID %d: %s\n", e->name, n, err ? strerrorname_np(err) : own ? "its address" : "another address");
}

static void do_alloc(struct end *e, int n)
{
	struct ibv_pd *pd = ibv_alloc_pd(e->id->verbs);

	printf("%s alloc_pd: %s\n", e->name, pd ? "ok" : strerrorname_np(errno));
	MUST(!pd || !ibv_dealloc_pd(pd));
}

static void do_list(struct end *e, int n)
{
	struct ibv_device **list = ibv_get_device_list(&n);

	MUST(list);
	printf("%d listed\n", n);
	ibv_free_device_list(list);
}

static void do_start(struct end *e, int n)
{
	stopwatch = now_ms();
}

/* Only a lower bound holds on a loaded machine. */
static void do_took(struct end *e, int n)
{
	if (now_ms() - stopwatch < n)
		printf("took only %ld ms\n", now_ms() - stopwatch);
}

static void do_srq(struct end *e, int n) { use_srq = 1; }
static void do_timeout(struct end *e, int n) { ack_timeout = n; }
static void do_rnr_retry(struct end *e, int n) { rnr_retry = n; }

/* A step is "[server] NAME [N]", or a shell command that starts with "gsiwd". */
static const struct {
	const char *name;
	void (*run)(struct end *, int n);
} steps[] = {
	{ "srq", do_srq }, { "timeout", do_timeout }, { "rnr-retry", do_rnr_retry }, /* before connect */
	{ "connect", do_connect }, { "close", do_close }, { "drain", do_drain },
	{ "send", do_send }, { "write", do_write }, { "read", do_read }, { "recv", do_recv },
	{ "poll", do_poll }, { "quiet", do_quiet }, { "arm", do_arm }, { "woken", do_woken },
	{ "event", do_event }, { "watch", do_watch }, { "seen", do_seen }, { "calm", do_calm }, { "cm", do_cm },
	{ "state", do_state }, { "port", do_port }, { "gid", do_gid }, { "alloc", do_alloc }, { "list", do_list },
	{ "start", do_start }, { "took", do_took },
};

static void run_step(const char *text)
{
	struct end *e = &client;
	char name[32];
	int n = 1;

	if (!strncmp(text, "gsiwd ", 6)) {
		FILE *output = popen(text, "r");

		MUST(output);
		while (fgetc(output) != EOF)
			;
		MUST(!pclose(output));
		return;
	}
	if (!strncmp(text, "server ", 7)) {
		e = &server;
		text += 7;
	}
	MUST(sscanf(text, "%31s %d", name, &n) >= 1);
	for (size_t i = 0; i < sizeof steps / sizeof *steps; i++)
		if (!strcmp(name, steps[i].name))
			return steps[i].run(e, n);
	MUST(!"a known step");
}

int main(int argc, char **argv)
{
	setlinebuf(stdout);
	client.addr.sin_family = server.addr.sin_family = AF_INET;
	server.addr.sin_port = htons(PORT);
	MUST(argc > 3 && inet_aton(argv[1], &client.addr.sin_addr) && inet_aton(argv[2], &server.addr.sin_addr));
	MUST(cm = rdma_create_event_channel());
	for (int i = 3; i < argc; i++)
		run_step(argv[i]);
	return 0;
}
