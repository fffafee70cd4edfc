/* ---- Queues ---- */
static void never_signalled(void) { /* the receiver's progress is taken to free the sender's slots */
	pair();
	for (int i = 1; i <= 20 * DEPTH; i++) {
		int signal = fixed && i % (DEPTH / 2) == 0;
		receive(&b, 0);
		post(&a, (struct ibv_send_wr){ .opcode = IBV_WR_SEND, .send_flags = signal ? IBV_SEND_SIGNALED : 0 }, 0, MSG);
		done(b.rcq);
		if (signal)
			done(a.scq);
	}
}

static void cq_too_small(void) { /* a burst, or a flush, of the posted receives would overrun it */
	b.depth = 256, b.cqe = fixed ? 256 : 8, pair();
	for (int i = 0; i < 256; i++)
		receive(&b, i * MSG);
	for (int i = 0; i < 32; i++)
		send_to_b(0), done(a.scq), done(b.rcq);
}

static void cq_unpolled(void) { /* the sends have finished, and their completions pile up */
	a.cqe = fixed ? 7 : 5, pair();
	for (int i = 0; i < 7; i++)
		receive(&b, 0), send_to_b(0), done(b.rcq);
	for (int i = 0; i < 7; i++)
		done(a.scq);
}

static void cq_too_small_for_srq(void) {
	NEED(dev.max_srq), CHECK(b.srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 512, 1 } }));
	b.cqe = fixed ? 256 : 8, pair();
	for (int i = 0; i < 256; i++)
		receive(&b, i * MSG);
	send_to_b(0), done(a.scq), done(b.rcq);
}

static void sends_beyond_depth(void) { /* rings are rounded up */
	a.depth = fixed ? 12 : 9, pair();
	for (int i = 0; i < 12; i++)
		write_b(i * MSG, MSG);
	for (int i = 0; i < 12; i++)
		done(a.scq);
}

static void recvs_beyond_depth(void) {
	b.depth = fixed ? 12 : 9, pair();
	for (int i = 0; i < 12; i++)
		receive(&b, i * MSG);
	send_to_b(0), done(a.scq), done(b.rcq);
}

static void inline_unasked(void) {
	a.inline_size = fixed ? 8 : 0, pair(), post(&a, request(IBV_WR_RDMA_WRITE, 0, IBV_SEND_INLINE), 0, 8), done(a.scq);
}

static void inline_hard_coded(void) {
	a.inline_size = 220, resources(&a), create(&b);
	while (!create_qp(&a))
		CHECK(fixed && a.inline_size), a.inline_size /= 2;
	join(&a, &b), one_write(1);
}

/* ---- Events ---- */
static void take_event(int ack) {
	struct ibv_cq *cq;
	void *context;
	OK(ibv_get_cq_event(channel, &cq, &context));
	if (ack)
		ibv_ack_cq_events(cq, 1);
}
static int event_comes(void) { return poll(&(struct pollfd){ .fd = channel->fd, .events = POLLIN }, 1, fixed ? -1 : 900) > 0; }
static void arm_without_repoll(void) { /* the message arrives between the empty poll and the arming */
	struct ibv_wc wc;
	b.events = 1, pair(), receive(&b, 0);
	CHECK(!ibv_poll_cq(b.rcq, 1, &wc));
	send_to_b(0), done(a.scq), other_work();
	OK(ibv_req_notify_cq(b.rcq, 0));
	if (fixed && ibv_poll_cq(b.rcq, 1, &wc))
		return;
	if (event_comes()) /* the timeout hides the stall */
		take_event(1);
	done(b.rcq);
}

static void event_not_acked(void) { /* ibv_destroy_cq then waits for ever, on any device */
	b.events = 1, pair(), receive(&b, 0), OK(ibv_req_notify_cq(b.rcq, 0));
	send_to_b(0), done(a.scq), take_event(fixed), done(b.rcq);
	if (!fixed)
		give_up_soon();
}

static void not_rearmed(void) { /* it waits through epoll */
	int set = epoll_create1(0);
	b.events = 1, pair(), receive(&b, 0), receive(&b, MSG), OK(ibv_req_notify_cq(b.rcq, 0));
	OK(epoll_ctl(set, EPOLL_CTL_ADD, channel->fd, &(struct epoll_event){ .events = EPOLLIN }));
	send_to_b(0), done(a.scq), take_event(1), done(b.rcq);
	if (fixed)
		OK(ibv_req_notify_cq(b.rcq, 0));
	send_to_b(0), done(a.scq);
	if (epoll_wait(set, &(struct epoll_event){ 0 }, 1, fixed ? -1 : 900) > 0)
		take_event(1);
	done(b.rcq);
}

static void one_poll_for_each_event(void) { /* but one event may stand for several completions */
	b.events = 1, pair(), receive(&b, 0), receive(&b, MSG), OK(ibv_req_notify_cq(b.rcq, 0));
	send_to_b(0), send_to_b(0), done(a.scq), done(a.scq), other_work();
	take_event(1), OK(ibv_req_notify_cq(b.rcq, 0)), done(b.rcq);
	if (!fixed && event_comes())
		take_event(1);
	done(b.rcq);
}

static void async_event_not_acked(void) {
	struct ibv_async_event e;
	NEED(dev.max_srq), CHECK(b.srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { DEPTH, 1 } }));
	pair(), move(&b, IBV_QPS_ERR, NULL), OK(ibv_get_async_event(ctx, &e));
	if (fixed)
		ibv_ack_async_event(&e);
	else
		give_up_soon();
}

static void cm_event_not_acked(void) {
	struct rdma_cm_id *id = new_id();
	struct rdma_cm_event *e;
	OK(rdma_resolve_addr(id, NULL, own_address(), 2000)), OK(rdma_get_cm_event(id->channel, &e));
	if (fixed)
		OK(rdma_ack_cm_event(e));
	else
		give_up_soon();
	OK(rdma_destroy_id(id));
}

/* ---- Lifetimes ---- */
static void dereg_in_use(void) { /* harmless unless a late message comes */
	pair(), receive(&b, 0), receive(&b, MSG), send_to_b(0), done(a.scq), done(b.rcq);
	if (fixed)
		destroy_qp(&b);
	dereg(&b), other_work();
}

static void dereg_before_message(void) {
	pair(), receive(&b, 0);
	struct ibv_send_wr wr = request(IBV_WR_SEND, 0, 0);
	if (!fixed)
		dereg(&b);
	post(&a, wr, 0, MSG), done(b.rcq);
}

static void dereg_while_sending(void) {
	pair(), write_b(0, MSG);
	if (fixed)
		done(a.scq);
	dereg(&a);
	if (!fixed)
		status(a.scq);
}

static void peer_deregistered(void) { /* it does not wait to hear that the read is over */
	pair(), read_b(0, MSG);
	if (fixed)
		done(a.scq);
	dereg(&b);
	if (!fixed)
		status(a.scq);
}

static void window_freed(void) {
	struct ibv_mw *mw = ibv_alloc_mw(pd, IBV_MW_TYPE_1);
	NEED(mw), pair(), dereg(&b), b.access |= IBV_ACCESS_MW_BIND, reg(&b);
	OK(ibv_bind_mw(b.qp, mw, &(struct ibv_mw_bind){ .send_flags = IBV_SEND_SIGNALED,
		.bind_info = { b.mr, (uintptr_t)b.buf, MSG, IBV_ACCESS_REMOTE_READ } })), done(b.scq);
	struct ibv_send_wr wr = request(IBV_WR_RDMA_READ, 0, 0);
	wr.wr.rdma.rkey = mw->rkey, post(&a, wr, 0, MSG);
	if (fixed)
		done(a.scq);
	OK(ibv_dealloc_mw(mw));
	if (!fixed)
		status(a.scq);
}

static struct ibv_ah *datagram_pair(void) {
	struct ibv_ah *ah = iwarp ? NULL : ibv_create_ah(pd, &self);
	NEED(ah), a.type = b.type = IBV_QPT_UD, resources(&a), NEED(create_qp(&a)), create(&b), join(&a, &b), receive(&b, 0);
	return ah;
}
static void datagram(struct ibv_ah *ah, size_t len) {
	post(&a, (struct ibv_send_wr){ .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED, .wr.ud = { ah, b.qp->qp_num, a.qkey } }, 0, len);
}
static void ah_destroyed(void) {
	struct ibv_ah *ah = datagram_pair();
	datagram(ah, 8);
	if (fixed)
		done(a.scq);
	OK(ibv_destroy_ah(ah));
	if (!fixed)
		status(a.scq);
}

static void destroy_ignored(void) { /* the twin tries again */
	pair(), CHECK(ibv_destroy_cq(a.scq));
	if (!fixed)
		exit(0);
}

/* ---- What is undefined ---- */
static void error_opcode(void) { /* only wr_id, status, qp_num and vendor_err are defined in an error completion */
	struct ibv_wc wc;
	int receives = 1;
	pair(), receive(&b, MSG), move(&b, IBV_QPS_ERR, NULL);
	memset(&wc, 0, sizeof wc), next(b.rcq, &wc);
	if (fixed ? wc.wr_id == MSG : wc.opcode & IBV_WC_RECV)
		receives--;
	CHECK(!receives);
}

static void error_length(void) { /* it takes a flushed receive to be empty */
	struct ibv_wc wc = { 0 };
	pair(), receive(&b, 0), move(&b, IBV_QPS_ERR, NULL), next(b.rcq, &wc), CHECK(fixed ? wc.status : !wc.byte_len);
}

static void lkey_as_rkey(void) { /* most devices make the two equal */
	pair();
	struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, 0, 0);
	wr.wr.rdma.rkey = fixed ? b.mr->rkey : b.mr->lkey;
	post(&a, wr, 0, MSG), done(a.scq);
}

static void rkey_as_lkey(void) {
	pair(), a.mr->lkey = fixed ? a.mr->lkey : a.mr->rkey, write_b(0, MSG), done(a.scq);
}

static void atomic_misaligned(void) { /* no conforming device forgives this */
	NEED(dev.atomic_cap != IBV_ATOMIC_NONE);
	b.access |= IBV_ACCESS_REMOTE_ATOMIC, pair();
	post(&a, (struct ibv_send_wr){ .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .send_flags = IBV_SEND_SIGNALED,
		.wr.atomic = { .remote_addr = (uintptr_t)b.buf + (fixed ? 8 : 4), .compare_add = 1, .rkey = b.mr->rkey } }, 0, 8);
	done(a.scq);
}
