/*
 * Puts the first device to hard or careless use.
 *
 *	load [-c] MODE N
 *
 * -c connects through rdma_cm. The modes are listed at the end.
 */
#include "verbs/rig.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/time.h>
#include <time.h>

enum { WINDOW = 8, SLOT = 6000 };

const char *case_name;

/* hold tells the test that the program is in the state that it wants, and waits for SIGUSR1. */
static void hold(void)
{
	sigset_t go;
	int which;

	sigemptyset(&go);
	sigaddset(&go, SIGUSR1);
	OK(sigprocmask(SIG_BLOCK, &go, NULL));
	puts("ready");
	OK(sigwait(&go, &which));
}

/* forget_end frees what tear_down leaves to the end of the process. */
static void forget_end(struct end *e)
{
	if (e->id) {
		struct rdma_event_channel *channel = e->id->channel;

		OK(rdma_destroy_id(e->id));
		rdma_destroy_event_channel(channel);
	}
	OK(munmap(e->buf, BUF_SIZE));
	*e = (struct end){};
}

/* A queue's requests are numbered from 0, and must complete in that order. */
struct tally {
	long posted, completed;
	bool flushed;
};

/* reap takes a completion, if there is one. After a flush only flushes may follow. */
static bool reap(struct end *e, struct tally *t)
{
	struct ibv_wc wc;
	int n = ibv_poll_cq(e->cq, 1, &wc);

	if (n == 0)
		return false;
	EQUAL(n, 1);
	EQUAL(wc.wr_id, t->completed);
	t->flushed |= wc.status != IBV_WC_SUCCESS;
	EQUAL(wc.status, t->flushed ? IBV_WC_WR_FLUSH_ERR : IBV_WC_SUCCESS);
	if (e == &b && !t->flushed)
		OK(memcmp(b.buf + t->completed % WINDOW * SLOT, a.buf + t->completed % SLOT, SLOT));
	t->completed++;
	return true;
}

/* offer posts the next message and its receive, unless the provider refuses. */
static bool offer(struct tally *sends, struct tally *recvs)
{
	struct ibv_sge into = piece(&b, recvs->posted % WINDOW * SLOT, SLOT);
	struct request r = request(IBV_WR_SEND, SLOT);

	if (try_recv(&b, recvs->posted, &into, 1))
		return false;
	recvs->posted++;
	r.wr.wr_id = sends->posted;
	r.sge[0] = piece(&a, sends->posted % SLOT, SLOT);
	if (try_post(&a, &r))
		return false;
	sends->posted++;
	return true;
}

/* stream sends n messages, and reports false if the device flushed or refused any. */
static bool stream(long n)
{
	struct tally sends = {}, recvs = {};
	time_t progress = time(NULL);

	for (bool well = true;;) {
		while (well && sends.posted < n && sends.posted < WINDOW + sends.completed && recvs.posted < WINDOW + recvs.completed)
			well = offer(&sends, &recvs);
		if (sends.completed == sends.posted && recvs.completed == recvs.posted)
			return well;
		if (reap(&a, &sends) || reap(&b, &recvs))
			progress = time(NULL);
		else if (time(NULL) - progress <= PATIENCE)
			usleep(50);
		else
			fail(HERE, "%ld of %ld sends and %ld of %ld receives completed",
			     sends.completed, sends.posted, recvs.completed, recvs.posted);
		well = well && !sends.flushed && !recvs.flushed;
	}
}

static void rounds(long n)
{
	for (long i = 0; i < n; i++) {
		make_pair();
		CHECK(stream(50));
		tear_down();
		forget_end(&a);
		forget_end(&b);
		if (i == 0)
			puts("ready");
	}
}

static volatile sig_atomic_t alarms;

static void on_alarm(int signal) { alarms++; }

static void signals(long n)
{
	OK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm, .sa_flags = SA_RESTART}, NULL));
	OK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL));
	while (alarms < n)
		rounds(1);
}

static void until_reset(long n)
{
	make_pair();
	CHECK(!stream(n));
	EXPECT_EVENT(DEVICE_FATAL, NULL);
	tear_down();
}

/* deaf lets more events come than the channel's pipe holds, and reads them only when told. */
static void deaf(long n)
{
	make_pair();
	CHECK(fcntl(a.channel->fd, F_SETPIPE_SZ, 1) < n * 8);
	for (long i = 0; i < n; i++) {
		OK(ibv_req_notify_cq(a.cq, 0));
		exchange();
	}
	hold();
	for (long i = 0; i < n; i++)
		EXPECT_CQ_EVENT(&a);
	tear_down();
}

/* overrun leaves a CQ full, and the events about that unread. */
static void overrun(long n)
{
	opt.cqe = 1;
	opt.depth = n;
	make_pair();
	for (struct request r = request(IBV_WR_RDMA_WRITE, 8); n-- && try_post(&a, &r) == 0;)
		;
	EXPECT_STATE(&a, ERR);
	hold();
}

/* many_qps has n QPs at once on two CQs, and sends a message over each connection. */
static void many_qps(long n)
{
	long pairs = (n < device.max_qp ? n : device.max_qp) / 2;
	struct end (*ends)[2] = calloc(pairs, sizeof(*ends));

	opt.share = true;
	opt.depth = opt.sge = 1;
	for (long i = 0; i < pairs; i++) {
		make_pair();
		ends[i][0] = a;
		ends[i][1] = b;
	}
	for (long i = 0; i < pairs; i++) {
		a = ends[i][0];
		b = ends[i][1];
		exchange();
	}
	printf("%ld QPs\n", 2 * pairs);
	hold();
}

static void move_huge(enum ibv_wr_opcode opcode, struct ibv_mr *local, struct ibv_mr *remote)
{
	struct ibv_sge into = {(uintptr_t)remote->addr, remote->length, remote->lkey};
	struct request r = request(opcode, local->length);

	r.sge[0] = (struct ibv_sge){(uintptr_t)local->addr, local->length, local->lkey};
	r.wr.wr.rdma.remote_addr = into.addr;
	r.wr.wr.rdma.rkey = remote->rkey;
	if (opcode == IBV_WR_SEND)
		OK(try_recv(&b, 2, &into, 1));
	OK(ibv_req_notify_cq(a.cq, 0));
	post(&a, &r);
	OK(ibv_get_cq_event(a.channel, &(struct ibv_cq *){NULL}, &(void *){NULL}));
	ibv_ack_cq_events(a.cq, 1);
	EXPECT(&a, 1, SUCCESS);
	if (opcode == IBV_WR_SEND)
		EQUAL(EXPECT(&b, 2, SUCCESS).byte_len, local->length);
	settle();
	OK(memcmp(local->addr, remote->addr, local->length));
}

/* huge sends, writes and reads one message of n bytes. */
static void huge(long n)
{
	uint64_t *here = malloc(n), *there = malloc(n);

	make_pair();
	struct ibv_mr *local = region(a.pd, here, n, IBV_ACCESS_LOCAL_WRITE | REMOTE_RW);
	struct ibv_mr *remote = region(b.pd, there, n, IBV_ACCESS_LOCAL_WRITE | REMOTE_RW);

	for (long i = 0; i < n / 8; i++)
		here[i] = i;
	move_huge(IBV_WR_SEND, local, remote);
	memset(there, 0xff, n);
	move_huge(IBV_WR_RDMA_WRITE, local, remote);
	memset(here, 0xff, n);
	move_huge(IBV_WR_RDMA_READ, local, remote);
	tear_down();
}

static const struct {
	const char *name;
	void (*run)(long n);
} modes[] = {
	{"rounds", rounds},	      /* N times: connect, send checked messages, destroy everything */
	{"signals", signals},	      /* the same, until N signals have come at 1 kHz */
	{"until_reset", until_reset}, /* a reset must come within N messages */
	{"deaf", deaf},		      /* N unread events */
	{"overrun", overrun},	      /* N completions for the smallest CQ */
	{"many_qps", many_qps},
	{"huge", huge},
};

int main(int argc, char **argv)
{
	setlinebuf(stdout);
	opt.cm = getopt(argc, argv, "c") == 'c';
	case_name = argv[optind];
	for (size_t i = 0; argc == optind + 2 && i < sizeof(modes) / sizeof(modes[0]); i++) {
		if (!strcmp(case_name, modes[i].name)) {
			open_device();
			modes[i].run(atol(argv[optind + 1]));
			return 0;
		}
	}
	return 2;
}
