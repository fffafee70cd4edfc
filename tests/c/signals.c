/* Checks that signals act on a program as they do on Linux. The argument names one case. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(x) do { if (!(x)) { fprintf(stderr, "line %d: %s: %s\n", __LINE__, #x, strerror(errno)); exit(1); } } while (0)
#define INTERRUPTED(x) CHECK((x) == -1 && errno == EINTR)

enum { IN_WINDOW = 800 }; /* a descriptor number on which gsiwd traps write */

static _Atomic int ticks;
static void tick(int sig) { ticks++; }

static void handle(int sig) { CHECK(!sigaction(sig, &(struct sigaction){ .sa_handler = tick }, NULL)); }

static void start_timer(int microseconds)
{
	CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){ { 0, microseconds }, { 0, microseconds } }, NULL));
}

static void await_success(pid_t child)
{
	int status;
	while (waitpid(child, &status, 0) < 0)
		CHECK(errno == EINTR);
	CHECK(status == 0);
}

/* work makes calls that never wait on Linux, and so never fail with EINTR. */
static void *work(void *unused)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct ibv_context *context = list && *list ? ibv_open_device(*list) : NULL;
	struct ibv_cq *cq = context ? ibv_create_cq(context, 8, NULL, ibv_create_comp_channel(context), 0) : NULL;
	struct rdma_event_channel *channel = rdma_create_event_channel();
	CHECK(cq && channel && dup2(open("/dev/null", O_WRONLY), IN_WINDOW) == IN_WINDOW);
	while (ticks < 300) {
		struct rdma_cm_id *id;
		struct stat st;
		CHECK(!ibv_req_notify_cq(cq, 0) && !stat("/", &st) && !close(open("/etc/passwd", O_RDONLY)));
		CHECK(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) && !rdma_destroy_id(id));
		CHECK(write(IN_WINDOW, "x", 1) == 1 && !chdir("/"));
		handle(SIGUSR1);
	}
	return NULL;
}

static void *wait_then_work(void *unused)
{
	while (!ticks)
		usleep(1000);
	return work(NULL);
}

/* The threads are older and younger than the handler, and the child inherits it. */
static void storm(void)
{
	pthread_t older, younger;
	sigset_t alarm;
	CHECK(!pthread_create(&older, NULL, wait_then_work, NULL));
	handle(SIGALRM);
	pid_t child = fork();
	start_timer(1000);
	if (child == 0)
		_exit(work(NULL) != NULL);
	CHECK(!pthread_create(&younger, NULL, work, NULL));
	CHECK(!sigemptyset(&alarm) && !sigaddset(&alarm, SIGALRM) && !pthread_sigmask(SIG_BLOCK, &alarm, NULL));
	CHECK(!pthread_join(older, NULL) && !pthread_join(younger, NULL));
	await_success(child);
}

static void blocking(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_event *event;
	static char data[4096];
	struct iovec part = { data, sizeof data };
	struct msghdr message = { .msg_iov = &part, .msg_iovlen = 1 };
	int ends[2];
	CHECK(channel && !mkfifo("fifo", 0600) && !socketpair(AF_UNIX, SOCK_DGRAM, 0, ends));
	CHECK(dup2(ends[0], IN_WINDOW) == IN_WINDOW);
	while (send(IN_WINDOW, data, sizeof data, MSG_DONTWAIT) > 0)
		;
	handle(SIGALRM);
	start_timer(20000);
	INTERRUPTED(read(ends[0], data, 1));
	INTERRUPTED(open("fifo", O_RDONLY));
	INTERRUPTED(open(realpath("fifo", NULL), O_WRONLY));
	INTERRUPTED(write(IN_WINDOW, data, sizeof data));
	INTERRUPTED(sendmsg(IN_WINDOW, &message, 0));
	INTERRUPTED(recvmsg(IN_WINDOW, &message, 0));
	INTERRUPTED(rdma_get_cm_event(channel, &event));
}

static pid_t exit_soon(void)
{
	pid_t child = fork();
	if (child == 0)
		_exit(usleep(50000));
	return child;
}

static void sigchld(void)
{
	struct sigaction now;
	int ends[2];
	handle(SIGCHLD);
	CHECK(!sigaction(SIGCHLD, NULL, &now) && !(now.sa_flags & SA_RESTART) && !pipe(ends));
	while (!ticks) {
		exit_soon();
		INTERRUPTED(read(ends[0], &now, 1));
	}
}

/* Linux wakes a traced thread even for a signal that it ignores. */
static void ignored(void)
{
	struct epoll_event event;
	handle(SIGINT);
	pid_t child = exit_soon();
	CHECK(epoll_wait(epoll_create1(0), &event, 1, 1000) == 0);
	await_success(child);
}

static void job_control(void)
{
	int status, ends[2];
	char byte;
	handle(SIGINT);
	CHECK(!pipe2(ends, O_NONBLOCK));
	pid_t child = fork();
	if (child == 0)
		_exit(raise(SIGSTOP) || write(ends[1], "x", 1) != 1 || pause() != -1);
	CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status) && WSTOPSIG(status) == SIGSTOP);
	usleep(50000);
	CHECK(read(ends[0], &byte, 1) == -1 && !kill(child, SIGCONT));
	CHECK(waitpid(child, &status, WCONTINUED) == child && WIFCONTINUED(status) && !kill(child, SIGTERM));
	CHECK(waitpid(child, &status, 0) == child && WIFSIGNALED(status) && WTERMSIG(status) == SIGTERM);
}

static void *idle(void *unused)
{
	while (pause())
		;
	return NULL;
}

/* debugged runs until a debugger has been, or the file "go" exists. */
static void debugged(void)
{
	pthread_t other;
	handle(SIGINT);
	CHECK(!pthread_create(&other, NULL, idle, NULL) && mkdir("ready", 0700) == 0);
	while (access("go", F_OK))
		usleep(1000);
}

static void leak(void)
{
	handle(SIGINT);
	for (int i = 0; i < 10; i++)
		CHECK(strdup("leaked"));
}

/* Prints the handlers to which SA_RESTART was added. */
static void flags(void)
{
	for (const int *sig = (int[]){ SIGALRM, SIGCHLD, 0 }; *sig; sig++) {
		struct sigaction now;
		handle(*sig);
		CHECK(!sigaction(*sig, NULL, &now));
		printf("%s:%d ", sigabbrev_np(*sig), !!(now.sa_flags & SA_RESTART));
	}
	puts("");
}

/* Prints the number of each signal that comes, until it is 41. */
static void count(void)
{
	sigset_t all;
	int sig = 0;
	CHECK(!sigfillset(&all) && !sigprocmask(SIG_BLOCK, &all, NULL) && dprintf(1, "ready") > 0);
	while (sig != 41)
		CHECK(!sigwait(&all, &sig) && dprintf(1, " %d", sig) > 0);
	puts("");
}

int main(int argc, char **argv)
{
	static const struct { const char *name; void (*run)(void); } cases[] = {
		{ "storm", storm }, { "blocking", blocking }, { "sigchld", sigchld }, { "ignored", ignored },
		{ "job-control", job_control }, { "debugged", debugged }, { "leak", leak }, { "flags", flags }, { "count", count },
	};
	setlinebuf(stdout);
	for (size_t i = 0; argc == 2 && i < sizeof cases / sizeof *cases; i++)
		if (!strcmp(argv[1], cases[i].name)) {
			cases[i].run();
			return puts("done") < 0;
		}
	return 2;
}
