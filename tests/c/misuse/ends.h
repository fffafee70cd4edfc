/* ---- Connection set-up ---- */
static void recv_posted_late(void) { /* with no RNR retries, all depends on the peer being slow */
	NEED(!iwarp), a.rnr_retry = 0, create(&a), create(&b);
	if (fixed)
		receive(&b, 0);
	join(&a, &b);
	if (!fixed)
		receive(&b, 0);
	other_work(), send_to_b(0), done(a.scq), done(b.rcq);
}

static void too_many_reads(void) {
	NEED(!iwarp), a.reads = 8, b.reads = fixed ? 8 : 1, pair();
	for (int i = 0; i < 8; i++)
		read_b(i * MSG, MSG);
	for (int i = 0; i < 8; i++)
		done(a.scq);
}

static void psn_behind(void) { /* in the one that it uses: the write passes for a duplicate, and never lands */
	NEED(!iwarp), a.sq_psn = fixed ? 1000 : 0, pair(), one_write(1);
}

static void gid_hard_coded(void) { NEED(!iwarp), use_gid(fixed ? find_gid() : 1), pair(), one_write(1); }

static void psn_unused(void) { /* the twin connects twice, and its ends do not reset together */
	NEED(!iwarp), b.sq_psn = fixed ? 1000 : 5, pair(), one_write(1);
	if (!fixed)
		return;
	a.sq_psn = a.rq_psn = b.sq_psn = b.rq_psn = 77;
	move(&a, IBV_QPS_RESET, NULL), NEED(!try_move(&a, IBV_QPS_INIT, NULL)), move(&a, IBV_QPS_RTR, &b), move(&a, IBV_QPS_RTS, &b);
	move(&b, IBV_QPS_RESET, NULL), move(&b, IBV_QPS_INIT, NULL), move(&b, IBV_QPS_RTR, &a), move(&b, IBV_QPS_RTS, &a);
	one_write(2);
}

static void mtu_differs(void) { /* harmless while messages are small */
	NEED(!iwarp), a.mtu = IBV_MTU_512, b.mtu = fixed ? IBV_MTU_512 : IBV_MTU_1024, pair(), one_write(1);
}

static void own_qpn(void) { /* the second end is never used */
	NEED(!iwarp), create(&a), create(&b), create(&c);
	move(&b, IBV_QPS_RTR, fixed ? &a : &c), move(&a, IBV_QPS_RTR, &b), move(&a, IBV_QPS_RTS, &b);
}

static void qp_access_missing(void) { /* the region has the flag, and the QP does not */
	NEED(!iwarp), create(&a), resources(&b), b.access = fixed ? ALL : 0, CHECK(create_qp(&b)), join(&a, &b), one_write(1);
}

static void xrc_write(void) { /* from a, through a receiving QP that has b's settings, to b's PD */
	NEED(dev.device_cap_flags & IBV_DEVICE_XRC);
	struct ibv_xrcd *domain = ibv_open_xrcd(ctx, &(struct ibv_xrcd_init_attr){ IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT });
	CHECK(domain), a.type = IBV_QPT_XRC_SEND, create(&a), resources(&b);
	CHECK(b.srq = ibv_create_srq_ex(ctx, &(struct ibv_srq_init_attr_ex){ .attr = { 1, 1, 0 }, .srq_type = IBV_SRQT_XRC, .pd = pd, .cq = b.rcq,
		.xrcd = domain, .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_CQ | IBV_SRQ_INIT_ATTR_XRCD }));
	CHECK(b.qp = ibv_create_qp_ex(ctx, &(struct ibv_qp_init_attr_ex){ .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = domain }));
	move(&b, IBV_QPS_INIT, NULL), move(&b, IBV_QPS_RTR, &a), move(&a, IBV_QPS_RTR, &b), move(&a, IBV_QPS_RTS, &b);
	struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, 0, 0);
	OK(ibv_get_srq_num(b.srq, &wr.qp_type.xrc.remote_srqn));
	memset(a.buf, 1, MSG), post(&a, wr, 0, MSG), done(a.scq), CHECK(all(b.buf, 1, MSG));
	destroy_qp(&b), OK(ibv_destroy_srq(b.srq)), b.srq = NULL, OK(ibv_close_xrcd(domain));
}
static void xrc_psn_behind(void) { a.sq_psn = fixed ? 1000 : 0, xrc_write(); }
static void xrc_mtu_differs(void) { a.mtu = IBV_MTU_512, b.mtu = fixed ? IBV_MTU_512 : IBV_MTU_1024, xrc_write(); }
static void xrc_too_many_reads(void) { a.reads = 8, b.reads = fixed ? 8 : 1, xrc_write(); }

static void qkey_differs(void) {
	b.qkey = fixed ? a.qkey : 8;
	struct ibv_ah *ah = datagram_pair();
	datagram(ah, 8), done(a.scq), OK(ibv_destroy_ah(ah));
}

static void no_room_for_grh(void) {
	struct ibv_ah *ah = datagram_pair();
	datagram(ah, fixed ? MSG - 40 : MSG), done(a.scq), OK(ibv_destroy_ah(ah));
	if (fixed)
		done(b.rcq);
}

/* ---- Order that nothing promises ---- */
static void read_then_send(void) { /* the send may fetch its data before the read has brought it */
	pair(), memset(b.buf, 1, MSG), receive(&b, MSG), read_b(0, MSG), other_work();
	post(&a, request(IBV_WR_SEND, 0, fixed ? IBV_SEND_FENCE : 0), 0, MSG);
	done(a.scq), done(a.scq), done(b.rcq), CHECK(all(b.buf + MSG, 1, MSG));
}

static void last_byte_polled(void) { /* with relaxed ordering, only a completion says that all has landed */
	enum { LEN = 64 << 10 };
	NEED(!iwarp), b.access |= IBV_ACCESS_RELAXED_ORDERING, pair(), receive(&b, LEN), memset(a.buf, 1, LEN);
	post(&a, request(IBV_WR_RDMA_WRITE_WITH_IMM, 0, 0), 0, LEN);
	if (fixed)
		done(b.rcq);
	while (!((volatile uint8_t *)b.buf)[LEN - 1])
		sched_yield();
	CHECK(all(b.buf, 1, LEN)), done(a.scq);
}

static void flag_on_other_qp(void) { /* the data goes by one QP, and the news of it by another */
	pair(), create(&c), create(&d), join(&c, &d), receive(&d, 0);
	memset(a.buf, 1, MSG), write_b(0, MSG);
	if (fixed)
		landed();
	post(&c, request(IBV_WR_SEND, 0, 0), 0, 8), done(d.rcq), CHECK(all(b.buf, 1, MSG)), done(c.scq);
	if (!fixed)
		done(a.scq);
}

static void flag_between_processes(void) { /* the same, with a receiver of its own */
	struct card { uint32_t qpn[2], rkey; uint8_t *buf; } mine, theirs;
	int line[2], result;
	NEED(!iwarp), OK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, line));
	pid_t child = fork();
	if (!child)
		open_device(), alarm(20);
	create(&a), create(&c), receive(&c, 0), mine = (struct card){ { a.qp->qp_num, c.qp->qp_num }, a.mr->rkey, a.buf };
	CHECK(write(line[!child], &mine, sizeof mine) > 0), CHECK(read(line[!child], &theirs, sizeof theirs) > 0);
	for (int i = 0; i < 2; i++) {
		struct end peer = { .qp = &(struct ibv_qp){ .qp_num = theirs.qpn[i] } };
		move(i ? &c : &a, IBV_QPS_RTR, &peer), move(i ? &c : &a, IBV_QPS_RTS, &peer);
	}
	CHECK(write(line[!child], "", 1) > 0), CHECK(read(line[!child], &result, 1) > 0);
	if (!child)
		done(c.rcq), CHECK(all(a.buf, 1, MSG)), exit(0);
	memset(a.buf, 1, MSG);
	post(&a, (struct ibv_send_wr){ .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED, .wr.rdma = { (uintptr_t)theirs.buf, theirs.rkey } }, 0, MSG);
	if (fixed)
		done(a.scq);
	post(&c, (struct ibv_send_wr){ .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED }, MSG, 8);
	CHECK(waitpid(child, &result, 0) == child), OK(result), done(c.scq);
}

static void read_then_overwrite(void) { /* the read may bring what the write has put there */
	pair(), read_b(0, MSG), post(&a, request(IBV_WR_RDMA_WRITE, 0, fixed ? IBV_SEND_FENCE : 0), MSG, MSG), done(a.scq), done(a.scq);
}

static void atomic_then_send(void) {
	NEED(dev.atomic_cap != IBV_ATOMIC_NONE), b.access |= IBV_ACCESS_REMOTE_ATOMIC, pair(), receive(&b, MSG);
	post(&a, (struct ibv_send_wr){ .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
		.wr.atomic = { .remote_addr = (uintptr_t)b.buf, .compare_add = 1, .rkey = b.mr->rkey } }, 0, 8);
	post(&a, request(IBV_WR_SEND, 0, fixed ? IBV_SEND_FENCE : 0), 0, 8), done(a.scq), done(b.rcq);
}

static void read_then_notify(void) { /* the peer takes the message to mean that its buffer is free */
	pair(), receive(&b, MSG), read_b(0, MSG), post(&a, request(IBV_WR_SEND, 0, fixed ? IBV_SEND_FENCE : 0), MSG, 8);
	done(b.rcq), memset(b.buf, 2, MSG), done(a.scq), done(a.scq);
}

static void forward_on_other_qp(void) { /* a fence knows nothing of other QPs */
	pair(), create(&c), create(&d), receive(&d, 0), join(&c, &d), read_b(0, MSG);
	if (fixed)
		done(a.scq);
	struct end forwarder = { .qp = c.qp, .mr = a.mr, .buf = a.buf };
	post(&forwarder, request(IBV_WR_SEND, 0, IBV_SEND_FENCE), 0, MSG), done(c.scq), done(d.rcq);
	if (!fixed)
		done(a.scq);
}

static void read_back_on_other_qp(void) {
	pair(), create(&c), create(&d), join(&c, &d), memset(a.buf, 1, MSG), write_b(0, MSG);
	if (fixed)
		landed();
	post(&c, request(IBV_WR_RDMA_READ, 0, 0), 0, MSG), done(c.scq), CHECK(all(c.buf, 1, MSG));
}
