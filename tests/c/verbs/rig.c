#include "rig.h"

#include <dlfcn.h>
#include <poll.h>
#include <stdarg.h>
#include <time.h>

enum { MAX_EXTRAS = 16, RD_ATOMIC = 4, FIRST_PSN = 0xfffff0 /* wraps soon */ };

struct options opt = {
	.type = IBV_QPT_RC, .depth = 16, .cqe = 1024, .sge = 4, .max_inline = 64,
	.qp_access = REMOTE_RW | IBV_ACCESS_REMOTE_ATOMIC,
	.timeout = 18, .retry_count = 7, .rnr_retry = 7, .min_rnr_timer = 1,
};
struct end a, b;
struct ibv_context *ctx;
struct ibv_device_attr device;

static struct ibv_mr *regions[MAX_EXTRAS];
static struct ibv_mw *windows[MAX_EXTRAS];
static int num_regions, num_windows;

void fail(struct place at, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	printf("FAIL %s %s:%d: ", case_name, at.file, at.line);
	vprintf(format, args);
	putchar('\n');
	_exit(1);
}

void check_equal(struct place at, const char *what, long long got, long long want)
{
	if (got != want)
		fail(at, "%s is %lld, want %lld", what, got, want);
}

void open_device(void)
{
	if (opt.cm) {
		struct ibv_context **list = rdma_get_devices(NULL);

		CHECK(list && (ctx = list[0]));
	} else {
		struct ibv_device **list = ibv_get_device_list(NULL);

		CHECK(list && list[0] && (ctx = ibv_open_device(list[0])));
	}
	OK(ibv_query_device(ctx, &device));
}

bool is_iwarp(void) { return ctx->device->transport_type == IBV_TRANSPORT_IWARP; }

int rdma_core_version(void)
{
	Dl_info library;
	int version;

	CHECK(dladdr(dlsym(RTLD_NEXT, "ibv_wc_status_str"), &library));
	EQUAL(sscanf(basename(realpath(library.dli_fname, NULL)), "libibverbs.so.1.%*d.%d", &version), 1);
	return version;
}

struct ibv_mr *region(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	CHECK(num_regions < MAX_EXTRAS && (regions[num_regions] = ibv_reg_mr(pd, addr, length, access)));
	return regions[num_regions++];
}

struct ibv_mw *window(struct ibv_pd *pd, enum ibv_mw_type type)
{
	CHECK(num_windows < MAX_EXTRAS && (windows[num_windows] = ibv_alloc_mw(pd, type)));
	return windows[num_windows++];
}

void forget(void *object)
{
	for (int i = 0; i < MAX_EXTRAS; i++) {
		if (regions[i] == object)
			regions[i] = NULL;
		if (windows[i] == object)
			windows[i] = NULL;
	}
}

static void make_buffer(struct end *e)
{
	int access = IBV_ACCESS_LOCAL_WRITE | REMOTE_RW | IBV_ACCESS_MW_BIND;

	if (device.atomic_cap != IBV_ATOMIC_NONE)
		access |= IBV_ACCESS_REMOTE_ATOMIC;
	e->buf = mmap(NULL, BUF_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(e->buf != MAP_FAILED);
	for (int i = 0; e == &a && i < BUF_SIZE; i++)
		e->buf[i] = 1 + i % 251;
	e->mr = region(e->pd, e->buf, BUF_SIZE, access);
}

static void make_cq(struct end *e)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = opt.cqe, .wc_flags = IBV_WC_EX_WITH_BYTE_LEN,
	};

	CHECK(attr.channel = e->channel = ibv_create_comp_channel(ctx));
	if (opt.extended_cq) {
		CHECK(e->cq_ex = ibv_create_cq_ex(ctx, &attr));
		e->cq = ibv_cq_ex_to_cq(e->cq_ex);
	} else {
		CHECK(e->cq = ibv_create_cq(ctx, opt.cqe, NULL, e->channel, 0));
	}
}

static void make_resources(struct end *e)
{
	struct ibv_srq_init_attr srq = {.attr = {.max_wr = opt.depth, .max_sge = opt.sge}};

	CHECK(e->pd = ibv_alloc_pd(ctx));
	make_buffer(e);
	make_cq(e);
	if (opt.srq && e == &b)
		CHECK(e->srq = ibv_create_srq(e->pd, &srq));
}

void make_end(struct end *e)
{
	if (!opt.share || !e->pd)
		make_resources(e);

	struct ibv_qp_init_attr_ex attr = {
		.send_cq = e->cq, .recv_cq = e->cq, .srq = e->srq, .pd = e->pd,
		.cap = {opt.depth, opt.depth, opt.sge, opt.sge, opt.max_inline},
		.qp_type = opt.type, .sq_sig_all = opt.signal_all, .send_ops_flags = opt.send_ops,
		.comp_mask = IBV_QP_INIT_ATTR_PD | (opt.send_ops ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
	};
	if (e->id) {
		OK(rdma_create_qp_ex(e->id, &attr));
		e->qp = e->id->qp;
	} else {
		CHECK(e->qp = ibv_create_qp_ex(ctx, &attr));
	}
	e->cap = attr.cap;
}

struct ibv_ah_attr own_address(void)
{
	struct ibv_ah_attr av = {.is_global = 1, .port_num = 1, .grh = {.sgid_index = GID_INDEX, .hop_limit = 64}};
	struct ibv_port_attr port;

	OK(ibv_query_port(ctx, 1, &port));
	if (port.link_layer == IBV_LINK_LAYER_INFINIBAND)
		return (struct ibv_ah_attr){.dlid = port.lid, .port_num = 1};
	OK(ibv_query_gid(ctx, 1, GID_INDEX, &av.grh.dgid));
	return av;
}

static void bring_up(struct end *e, struct end *peer)
{
	struct ibv_qp_attr attr = {
		.port_num = 1, .qkey = QKEY, .qp_access_flags = opt.qp_access,
		.ah_attr = own_address(), .path_mtu = IBV_MTU_1024, .dest_qp_num = peer->qp->qp_num,
		.rq_psn = FIRST_PSN, .sq_psn = FIRST_PSN,
		.max_rd_atomic = RD_ATOMIC, .max_dest_rd_atomic = RD_ATOMIC,
		.timeout = opt.timeout, .retry_cnt = opt.retry_count,
		.rnr_retry = opt.rnr_retry, .min_rnr_timer = opt.min_rnr_timer,
	};
	int init = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
	int rtr = IBV_QP_STATE, rts = IBV_QP_STATE | IBV_QP_SQ_PSN;

	if (opt.type == IBV_QPT_UD) {
		init |= IBV_QP_QKEY;
		CHECK(e->ah || (e->ah = ibv_create_ah(e->pd, &attr.ah_attr)));
	} else {
		init |= IBV_QP_ACCESS_FLAGS;
		rtr |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	}
	if (opt.type == IBV_QPT_RC) {
		rtr |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
		rts |= IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
	}
	attr.qp_state = IBV_QPS_INIT;
	OK(ibv_modify_qp(e->qp, &attr, init));
	attr.qp_state = IBV_QPS_RTR;
	OK(ibv_modify_qp(e->qp, &attr, rtr));
	attr.qp_state = IBV_QPS_RTS;
	OK(ibv_modify_qp(e->qp, &attr, rts));
}

void connect_qps(void)
{
	bring_up(&a, &b);
	bring_up(&b, &a);
}

static struct rdma_cm_id *cm_event(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	OK(rdma_get_cm_event(channel, &event));
	if (event->event != type)
		fail(HERE, "got %s, want %s", rdma_event_str(event->event), rdma_event_str(type));
	id = event->id;
	OK(rdma_ack_cm_event(event));
	return id;
}

static void make_pair_by_cm(void)
{
	bool again = opt.share && a.id;
	struct rdma_event_channel *active = again ? a.id->channel : rdma_create_event_channel();
	struct rdma_event_channel *passive = again ? b.id->channel : rdma_create_event_channel();
	struct sockaddr_in addr = {.sin_family = AF_INET};
	struct rdma_conn_param param = {
		.responder_resources = RD_ATOMIC, .initiator_depth = RD_ATOMIC,
		.retry_count = opt.retry_count, .rnr_retry_count = opt.rnr_retry,
	};
	struct rdma_cm_id *listener;

	CHECK(active && passive);
	OK(rdma_create_id(passive, &listener, NULL, RDMA_PS_TCP));
	OK(rdma_bind_addr(listener, (struct sockaddr *)&addr));
	OK(rdma_listen(listener, 1));
	addr.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	addr.sin_port = rdma_get_src_port(listener);

	OK(rdma_create_id(active, &a.id, NULL, RDMA_PS_TCP));
	OK(rdma_resolve_addr(a.id, NULL, (struct sockaddr *)&addr, PATIENCE * 1000));
	cm_event(active, RDMA_CM_EVENT_ADDR_RESOLVED);
	OK(rdma_resolve_route(a.id, PATIENCE * 1000));
	cm_event(active, RDMA_CM_EVENT_ROUTE_RESOLVED);
	make_end(&a);
	OK(rdma_connect(a.id, &param));

	b.id = cm_event(passive, RDMA_CM_EVENT_CONNECT_REQUEST);
	make_end(&b);
	OK(rdma_accept(b.id, &param));
	cm_event(active, RDMA_CM_EVENT_ESTABLISHED);
	cm_event(passive, RDMA_CM_EVENT_ESTABLISHED);
	OK(rdma_destroy_id(listener));
}

void make_pair(void)
{
	if (opt.cm && opt.type == IBV_QPT_RC) {
		make_pair_by_cm();
		return;
	}
	make_end(&a);
	make_end(&b);
	connect_qps();
}

void move_to(struct end *e, enum ibv_qp_state state)
{
	OK(ibv_modify_qp(e->qp, &(struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE));
}

enum ibv_qp_state state_of(struct end *e)
{
	struct ibv_qp_attr attr;

	OK(ibv_query_qp(e->qp, &attr, IBV_QP_STATE, &(struct ibv_qp_init_attr){}));
	return attr.qp_state;
}

void destroy_qp(struct end *e)
{
	if (e->qp)
		OK(ibv_destroy_qp(e->qp));
	if (e->id)
		e->id->qp = NULL;
	e->qp = NULL;
}

static void free_end(struct end *e)
{
	if (e->ah)
		OK(ibv_destroy_ah(e->ah));
	if (e->srq)
		OK(ibv_destroy_srq(e->srq));
	if (e->cq)
		OK(ibv_destroy_cq(e->cq));
	if (e->channel)
		OK(ibv_destroy_comp_channel(e->channel));
	if (e->pd)
		OK(ibv_dealloc_pd(e->pd));
}

/* Whatever a case has done, everything can be destroyed, with no wait for an unread event. */
void tear_down(void)
{
	for (int i = 0; i < num_windows; i++)
		if (windows[i])
			OK(ibv_dealloc_mw(windows[i]));
	destroy_qp(&a);
	destroy_qp(&b);
	for (int i = 0; i < num_regions; i++)
		if (regions[i])
			OK(ibv_dereg_mr(regions[i]));
	free_end(&a);
	free_end(&b);
	num_regions = num_windows = 0;
}

struct ibv_sge piece(struct end *e, size_t offset, uint32_t length)
{
	return (struct ibv_sge){(uintptr_t)e->buf + offset, length, e->mr->lkey};
}

struct request request(enum ibv_wr_opcode opcode, uint32_t length)
{
	struct request r = {
		.wr = {.wr_id = 1, .opcode = opcode, .num_sge = length != 0, .send_flags = IBV_SEND_SIGNALED},
		.sge = {piece(&a, 0, length)},
	};

	if (opt.type == IBV_QPT_UD) {
		r.wr.wr.ud.ah = a.ah;
		r.wr.wr.ud.remote_qpn = b.qp->qp_num;
		r.wr.wr.ud.remote_qkey = QKEY;
	} else if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		r.wr.wr.atomic.remote_addr = (uintptr_t)b.buf;
		r.wr.wr.atomic.rkey = b.mr->rkey;
	} else {
		r.wr.wr.rdma.remote_addr = (uintptr_t)b.buf;
		r.wr.wr.rdma.rkey = b.mr->rkey;
	}
	return r;
}

int try_post(struct end *e, struct request *r)
{
	struct ibv_send_wr *bad;

	r->wr.sg_list = r->wr.num_sge ? r->sge : NULL;
	return ibv_post_send(e->qp, &r->wr, &bad);
}

int try_recv(struct end *e, uint64_t id, struct ibv_sge *sges, int n)
{
	struct ibv_recv_wr wr = {.wr_id = id, .sg_list = sges, .num_sge = n}, *bad;

	return e->srq ? ibv_post_srq_recv(e->srq, &wr, &bad) : ibv_post_recv(e->qp, &wr, &bad);
}

void post_send(uint64_t id, uint32_t length)
{
	struct request r = request(IBV_WR_SEND, length);

	r.wr.wr_id = id;
	post(&a, &r);
}

void post_recv(struct end *e, uint64_t id, uint32_t length)
{
	struct ibv_sge sge = piece(e, 0, length);

	OK(try_recv(e, id, &sge, 1));
}

/* keep_waiting leaves the processor to the device, until patience runs out. */
static void keep_waiting(struct place at, time_t start, const char *what)
{
	if (time(NULL) - start > PATIENCE)
		fail(at, "no %s came", what);
	usleep(50);
}

struct ibv_wc next_wc(struct place at, struct end *e)
{
	struct ibv_wc wc;
	int n;

	for (time_t start = time(NULL); !(n = ibv_poll_cq(e->cq, 1, &wc));)
		keep_waiting(at, start, "completion");
	check_equal(at, "ibv_poll_cq", n, 1);
	return wc;
}

static enum ibv_wc_status stand_ins[IBV_WC_GENERAL_ERR + 1];

void allow_status(const char *want_got)
{
	unsigned want, got;

	CHECK(sscanf(want_got, "%u:%u", &want, &got) == 2 && want <= IBV_WC_GENERAL_ERR);
	stand_ins[want] = got;
}

struct ibv_wc expect_wc(struct place at, struct end *e, uint64_t id, enum ibv_wc_status status)
{
	struct ibv_wc wc = next_wc(at, e);

	if (wc.status != IBV_WC_SUCCESS && wc.status == stand_ins[status])
		status = wc.status;
	if (wc.wr_id != id || wc.status != status)
		fail(at, "request %lu ended with \"%s\", want %lu with \"%s\"",
		     wc.wr_id, ibv_wc_status_str(wc.status), id, ibv_wc_status_str(status));
	if (e->qp)
		check_equal(at, "qp_num", wc.qp_num, e->qp->qp_num);
	return wc;
}

static bool readable_within(int fd, int seconds)
{
	return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, seconds * 1000) == 1;
}

bool readable(int fd) { return readable_within(fd, 0); }

struct ibv_async_event expect_event(struct place at, enum ibv_event_type type, void *element)
{
	struct ibv_async_event event;

	do {
		if (!readable_within(ctx->async_fd, PATIENCE))
			fail(at, "no event \"%s\" came", ibv_event_type_str(type));
		OK(ibv_get_async_event(ctx, &event));
		ibv_ack_async_event(&event);
	} while (event.event_type != type || event.element.qp != element);
	return event;
}

void expect_state(struct place at, struct end *e, enum ibv_qp_state state)
{
	for (time_t start = time(NULL); state_of(e) != state;)
		keep_waiting(at, start, "change of state");
}

void expect_cq_event(struct place at, struct end *e)
{
	struct ibv_cq *cq;
	void *context;

	if (!readable_within(e->channel->fd, PATIENCE))
		fail(at, "no completion event came");
	OK(ibv_get_cq_event(e->channel, &cq, &context));
	CHECK(cq == e->cq);
	ibv_ack_cq_events(cq, 1);
}

void exchange(void)
{
	post_recv(&b, 902, GRH_SIZE + 8);
	post_send(901, 8);
	EXPECT(&a, 901, SUCCESS);
	EXPECT(&b, 902, SUCCESS);
}

void settle(void)
{
	struct request r = request(IBV_WR_RDMA_READ, 1);

	r.wr.wr_id = 903;
	r.sge[0] = piece(&a, BUF_SIZE - 1, 1);
	post(&a, &r);
	EXPECT(&a, 903, SUCCESS);
}

bool is_zero(const uint8_t *p, size_t n)
{
	while (n--)
		if (*p++)
			return false;
	return true;
}
