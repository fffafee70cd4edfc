/* What the programs of misuse.c share: up to four ends, on port 1 of the first device. */
enum { PORT = 1, BUF = 1 << 20, MSG = 256, DEPTH = 16 };
enum { ALL = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ };

/* One end of a connection. A program changes the settings that it is about, and then calls pair(). */
struct end {
	int cqe, depth, inline_size, access, reads, rnr_retry, sq_psn, rq_psn, events;
	enum ibv_qp_type type;
	uint32_t qkey;
	struct ibv_srq *srq;
	struct rdma_cm_id *id; /* on iWARP */
	enum ibv_mtu mtu;
	struct ibv_qp *qp;
	struct ibv_cq *scq, *rcq;
	struct ibv_mr *mr;
	uint8_t *buf;
};
static struct end a, b, c, d;
static struct ibv_context *ctx;
static struct ibv_pd *pd;
static struct ibv_comp_channel *channel;
static struct ibv_device_attr dev;
static struct ibv_port_attr port;
static struct ibv_ah_attr self = { .grh.hop_limit = 64, .is_global = 1, .port_num = PORT };
static int fixed, iwarp;

static void check(int good, const char *function, int line) {
	if (!good)
		fprintf(stderr, "failed in %s at line %d\n", function, line), exit(1);
}
#define CHECK(cond) check(!!(cond), __func__, __LINE__)
#define NEED(cond) ((cond) ? (void)0 : exit(77))
#define OK(call) CHECK(!(call))

static void other_work(void) { usleep(50000); } /* long enough for an idle NIC to finish */
static int all(const uint8_t *p, int value, size_t len) { return p[0] == value && !memcmp(p, p + 1, len - 1); }
static uint8_t *map(void *at) {
	void *p = mmap(at, BUF, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED_NOREPLACE : 0), -1, 0);
	CHECK(p != MAP_FAILED);
	return p;
}
static void reg(struct end *e) { CHECK(e->mr = ibv_reg_mr(pd, e->buf, BUF, e->access)); }
static void dereg(struct end *e) { OK(ibv_dereg_mr(e->mr)), e->mr = NULL; }
static void destroy_qp(struct end *e) { OK(ibv_destroy_qp(e->qp)), e->qp = NULL; }

static int find_gid(void) { /* the first IPv4 RoCEv2 one, on RoCE */
	struct ibv_gid_entry e;
	if (iwarp || port.link_layer == IBV_LINK_LAYER_INFINIBAND)
		return 0;
	for (int i = 0; i < port.gid_tbl_len; i++)
		if (!ibv_query_gid_ex(ctx, PORT, i, &e, 0) && e.gid_type == IBV_GID_TYPE_ROCE_V2 &&
		    !memcmp(e.gid.raw, "\0\0\0\0\0\0\0\0\0\0\xff\xff", 12))
			return i;
	exit(77);
}
static void use_gid(int index) { self.grh.sgid_index = index, OK(ibv_query_gid(ctx, PORT, index, &self.grh.dgid)); }

static void open_device(void) {
	struct ibv_device **list = ibv_get_device_list(NULL);
	CHECK(list && *list), iwarp = (*list)->transport_type == IBV_TRANSPORT_IWARP;
	CHECK(ctx = iwarp ? *rdma_get_devices(NULL) : ibv_open_device(*list)), ibv_free_device_list(list);
	OK(ibv_query_device(ctx, &dev)), OK(ibv_query_port(ctx, PORT, &port)), self.dlid = port.lid;
	CHECK(pd = ibv_alloc_pd(ctx)), CHECK(channel = ibv_create_comp_channel(ctx)), use_gid(find_gid());
	a = b = c = d = (struct end){ .cqe = 2 * DEPTH, .depth = DEPTH, .access = ALL, .reads = 4, .rnr_retry = 7,
				      .sq_psn = 1000, .rq_psn = 1000, .mtu = port.active_mtu, .type = IBV_QPT_RC, .qkey = 7 };
}

static void close_device(void) {
	struct end *ends[] = { &a, &b, &c, &d };
	for (int i = 0; i < 4; i++)
		if (ends[i]->qp)
			destroy_qp(ends[i]);
	for (int i = 0; i < 4; i++) {
		if (ends[i]->scq)
			OK(ibv_destroy_cq(ends[i]->scq)), OK(ibv_destroy_cq(ends[i]->rcq));
		if (ends[i]->mr)
			dereg(ends[i]);
	}
	if (b.srq)
		OK(ibv_destroy_srq(b.srq));
	OK(ibv_destroy_comp_channel(channel)), OK(ibv_dealloc_pd(pd)), OK(iwarp ? 0 : ibv_close_device(ctx));
}

static int try_move(struct end *e, enum ibv_qp_state state, const struct end *peer) {
	static const int masks[IBV_QPS_ERR + 1] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC };
	static const int ud_masks[IBV_QPS_ERR + 1] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, [IBV_QPS_RTS] = IBV_QP_SQ_PSN };
	struct ibv_qp_attr attr = { .qp_state = state, .qkey = e->qkey, .port_num = PORT, .ah_attr = self, .path_mtu = e->mtu,
		.qp_access_flags = e->access & ~IBV_ACCESS_RELAXED_ORDERING, .dest_qp_num = peer ? peer->qp->qp_num : 0,
		.sq_psn = e->sq_psn, .rq_psn = e->rq_psn, .max_rd_atomic = e->reads, .max_dest_rd_atomic = e->reads,
		.min_rnr_timer = 12, .timeout = 14, .retry_cnt = 7, .rnr_retry = e->rnr_retry };
	return ibv_modify_qp(e->qp, &attr, IBV_QP_STATE | (e->type == IBV_QPT_UD ? ud_masks : masks)[state]);
}
#define move(e, state, peer) OK(try_move(e, state, peer))
static int create_qp(struct end *e) {
	struct ibv_qp_init_attr init = { .send_cq = e->scq, .recv_cq = e->rcq, .srq = e->srq, .qp_type = e->type,
					 .cap = { e->depth, e->depth, 1, 1, e->inline_size } };
	if ((e->qp = ibv_create_qp(pd, &init)))
		move(e, IBV_QPS_INIT, NULL);
	return !!e->qp;
}
static void resources(struct end *e) {
	e->buf = map(NULL), reg(e);
	CHECK(e->scq = ibv_create_cq(ctx, e->cqe, NULL, NULL, 0));
	CHECK(e->rcq = ibv_create_cq(ctx, e->cqe, NULL, e->events ? channel : NULL, 0));
}
static void create(struct end *e) { resources(e), CHECK(create_qp(e)); }

static struct rdma_cm_id *await(struct rdma_cm_id *id, enum rdma_cm_event_type type) {
	struct rdma_cm_event *e;
	OK(rdma_get_cm_event(id->channel, &e)), CHECK(e->event == type), id = e->id, OK(rdma_ack_cm_event(e));
	return id;
}
static struct rdma_cm_id *new_id(void) { /* each has a channel of its own */
	struct rdma_cm_id *id;
	OK(rdma_create_id(rdma_create_event_channel(), &id, NULL, RDMA_PS_TCP));
	return id;
}
static struct sockaddr *own_address(void) {
	struct ifaddrs *i;
	OK(getifaddrs(&i));
	while (i && (!i->ifa_addr || i->ifa_addr->sa_family != AF_INET || i->ifa_flags & IFF_LOOPBACK))
		i = i->ifa_next;
	NEED(i);
	return i->ifa_addr;
}
static struct rdma_conn_param *terms(struct end *e) {
	static struct rdma_conn_param param;
	param = (struct rdma_conn_param){ .responder_resources = e->reads, .initiator_depth = e->reads, .qp_num = e->qp->qp_num };
	return &param;
}
static void join_by_cm(struct end *x, struct end *y) {
	struct rdma_cm_id *listener = new_id();
	OK(rdma_bind_addr(listener, own_address())), OK(rdma_listen(listener, 1)), x->id = new_id();
	OK(rdma_resolve_addr(x->id, NULL, rdma_get_local_addr(listener), 2000)), await(x->id, RDMA_CM_EVENT_ADDR_RESOLVED);
	OK(rdma_resolve_route(x->id, 2000)), await(x->id, RDMA_CM_EVENT_ROUTE_RESOLVED);
	OK(rdma_connect(x->id, terms(x))), y->id = await(listener, RDMA_CM_EVENT_CONNECT_REQUEST);
	OK(rdma_accept(y->id, terms(y))), await(y->id, RDMA_CM_EVENT_ESTABLISHED);
	await(x->id, RDMA_CM_EVENT_ESTABLISHED);
}
static void join(struct end *x, struct end *y) {
	if (iwarp)
		return join_by_cm(x, y);
	move(x, IBV_QPS_RTR, y), move(y, IBV_QPS_RTR, x), move(x, IBV_QPS_RTS, y), move(y, IBV_QPS_RTS, x);
}
static void pair(void) { create(&a), create(&b), join(&a, &b); }

/* Buffers are named by their offsets, which also serve as wr_id. */
static void receive(struct end *e, size_t at) {
	struct ibv_sge sge = { (uintptr_t)e->buf + at, MSG, e->mr->lkey };
	struct ibv_recv_wr wr = { .wr_id = at, .sg_list = &sge, .num_sge = 1 }, *bad;
	OK(e->srq ? ibv_post_srq_recv(e->srq, &wr, &bad) : ibv_post_recv(e->qp, &wr, &bad));
}
static void post(struct end *e, struct ibv_send_wr wr, size_t at, size_t len) {
	struct ibv_sge sge = { (uintptr_t)e->buf + at, len, e->mr->lkey };
	struct ibv_send_wr *bad;
	wr.wr_id = at, wr.sg_list = &sge, wr.num_sge = 1;
	OK(ibv_post_send(e->qp, &wr, &bad));
}
static struct ibv_send_wr request(enum ibv_wr_opcode op, size_t at_b, int flags) {
	return (struct ibv_send_wr){ .opcode = op, .send_flags = IBV_SEND_SIGNALED | flags,
				     .wr.rdma = { (uintptr_t)b.buf + at_b, b.mr->rkey } };
}
static void send_to_b(size_t at) { post(&a, request(IBV_WR_SEND, 0, 0), at, MSG); }
static void write_b(size_t at, size_t len) { post(&a, request(IBV_WR_RDMA_WRITE, at, 0), at, len); }
static void read_b(size_t at, size_t len) { post(&a, request(IBV_WR_RDMA_READ, at, 0), at, len); }
static void next(struct ibv_cq *cq, struct ibv_wc *wc) { /* the alarm bounds this */
	int n;
	while (!(n = ibv_poll_cq(cq, 1, wc)))
		sched_yield();
	CHECK(n == 1);
}
static size_t done_at(struct ibv_cq *cq, const char *function, int line) {
	struct ibv_wc wc;
	next(cq, &wc), check(wc.status == IBV_WC_SUCCESS, function, line);
	return wc.wr_id;
}
#define done(cq) done_at(cq, __func__, __LINE__)
static enum ibv_wc_status status(struct ibv_cq *cq) {
	struct ibv_wc wc;
	next(cq, &wc);
	return wc.status;
}
/* On iWARP a write completes before it has landed, and a read behind it does not. */
static void landed(void) {
	if (done(a.scq), iwarp)
		read_b(2 * MSG, 1), done(a.scq);
}
static void one_write(int value) { memset(a.buf, value, MSG), write_b(0, MSG), landed(), CHECK(all(b.buf, value, MSG)); }
static void give_up_soon(void) { alarm(2); } /* for a program that is about to hang */
