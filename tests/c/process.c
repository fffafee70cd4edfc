/* Uses the first device in the way that the argument names, and then prints "done". */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(x) do { if (!(x)) { fprintf(stderr, "line %d: %s: %s\n", __LINE__, #x, strerror(errno)); exit(1); } } while (0)

static struct ibv_context *context;
static struct ibv_cq *cq;
static struct ibv_qp *qp;
static struct ibv_mr *mr;
static struct { int from, to; } words;

static struct ibv_context *open_device(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	CHECK(list && list[0]);
	struct ibv_context *opened = ibv_open_device(list[0]);
	ibv_free_device_list(list);
	return opened;
}

/* set_up makes a queue pair that is connected to itself. Nothing is ever destroyed. */
static void set_up(void)
{
	struct ibv_pd *pd;
	CHECK((context = open_device()) && (pd = ibv_alloc_pd(context)));
	CHECK(mr = ibv_reg_mr(pd, &words, sizeof words, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
	CHECK(cq = ibv_create_cq(context, 4, NULL, NULL, 0));
	struct ibv_qp_init_attr init = { .send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1 }, .qp_type = IBV_QPT_RC, .sq_sig_all = 1 };
	CHECK(qp = ibv_create_qp(pd, &init));

	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
		.path_mtu = IBV_MTU_1024, .dest_qp_num = qp->qp_num, .timeout = 14, .retry_cnt = 7,
		.ah_attr = { .is_global = 1, .port_num = 1, .grh = { .sgid_index = 1, .hop_limit = 1 } },
	};
	CHECK(!ibv_query_gid(context, 1, 1, &attr.ah_attr.grh.dgid));
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
					IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
					IBV_QP_MAX_QP_RD_ATOMIC));
}

static void complete(void)
{
	struct ibv_wc wc;
	int n;
	while ((n = ibv_poll_cq(cq, 1, &wc)) == 0)
		usleep(100);
	CHECK(n == 1 && wc.status == IBV_WC_SUCCESS);
}

static void transfer(void)
{
	struct ibv_sge sge = { (uintptr_t)&words.from, sizeof words.from, mr->lkey };
	struct ibv_send_wr *bad, wr = {
		.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .wr.rdma = { (uintptr_t)&words.to, mr->rkey },
	};
	words.from++;
	CHECK(!ibv_post_send(qp, &wr, &bad));
	complete();
	CHECK(words.to == words.from);
}

static void transfer_between_closed_pages(void)
{
	int *page = mmap(NULL, 8, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *own = ibv_reg_mr(qp->pd, page, 8, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	CHECK(own);
	struct ibv_sge sge = { (uintptr_t)page, 4, own->lkey };
	struct ibv_send_wr *bad, wr = { .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .wr.rdma = { sge.addr + 4, own->rkey } };
	page[0] = 7;
	CHECK(!mprotect(page, 8, PROT_NONE) && !ibv_post_send(qp, &wr, &bad));
	complete();
	CHECK(!mprotect(page, 8, PROT_READ) && page[1] == 7);
}

static void on_signal(int sig) { (void)sig; }

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "";
	int transfers = 1;
	setlinebuf(stdout);

	if (!strcmp(mode, "daemon")) { /* starts once the file "go" exists, and prints to "log" */
		CHECK(daemon(1, 0) == 0 && freopen("log", "w", stdout));
		while (access("go", F_OK))
			usleep(1000);
	} else if (!strcmp(mode, "signals")) {
		struct sigaction sa = { .sa_handler = on_signal, .sa_flags = SA_RESTART };
		struct itimerval timer = { { 0, 1000 }, { 0, 1000 } };
		CHECK(!sigaction(SIGALRM, &sa, NULL) && !setitimer(ITIMER_REAL, &timer, NULL));
		transfers = 500;
	} else if (!strcmp(mode, "many")) {
		for (int i = 0; i < 200; i++)
			CHECK(open_device());
	} else if (!strcmp(mode, "crowded")) {
		for (int i = 0; i < 1100; i++)
			CHECK(open("/dev/null", O_RDONLY) >= 0);
	} else if (!strcmp(mode, "channels")) {
		for (int i = 0; i < 1000; i++)
			CHECK(rdma_create_event_channel());
	} else if (!strcmp(mode, "setuid")) {
		CHECK(!setgid(1) && !setuid(1));
	}

	set_up();
	while (transfers--)
		transfer();

	if (!strcmp(mode, "exec")) {
		CHECK(!execl(argv[0], argv[0], NULL));
	} else if (!strcmp(mode, "fork")) { /* the parent's memory is the registered one, and its QP outlives the child */
		int status;
		if (fork() == 0)
			_exit(0);
		CHECK(wait(&status) > 0 && system("true") == 0);
		transfer();
	} else if (!strcmp(mode, "rings")) {
		for (int i = 0; i < 300; i++) {
			struct ibv_cq *spare = ibv_create_cq(context, 64, NULL, NULL, 0);
			CHECK(spare && !ibv_destroy_cq(spare));
		}
	} else if (!strcmp(mode, "mprotect")) {
		transfer_between_closed_pages();
	} else if (!strcmp(mode, "shared")) { /* registers a file in the directory argv[2] */
		int fd = open(argv[2], O_TMPFILE | O_RDWR, 0600);
		CHECK(fd >= 0 && !ftruncate(fd, 8));
		void *file = mmap(NULL, 8, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
		CHECK(ibv_reg_mr(qp->pd, file, 8, IBV_ACCESS_REMOTE_READ) && ibv_reg_mr(qp->pd, file, 8, IBV_ACCESS_LOCAL_WRITE));
	} else if (!strcmp(mode, "spin")) { /* waits for a completion that never comes */
		printf("spinning %d\n", getpid());
		complete();
	}
	puts("done");
	return 0;
}
