/* Checks, from inside, what a program sees of the fake kernel in kernel_test.go.
 * The argument names one scenario. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(x) do { if (!(x)) { fprintf(stderr, "line %d: %s (errno %d)\n", __LINE__, #x, errno); exit(1); } } while (0)
#define FAILS(x, e) CHECK((x) == -1 && errno == (e))
#define VERBS_IOCTL 0xc0181b01

enum { COUNT, OPEN_FILES, REGISTER, STORE, CHECK_RANGE, NEW_PIPE, IS_PIPE, STALL, RESUME, POST, GET_EVENT, LINE, WATCH };
struct command { uint64_t op, arg, addr, len; };

static int dev, cm;

static long run(int fd, int op, long arg, void *addr, size_t len)
{
	struct command c = { op, arg, (uintptr_t)addr, len };
	return write(fd, &c, sizeof c);
}

static long cmd(int fd, int op) { return run(fd, op, 0, NULL, 0); }

static long by_ioctl(int fd, int op)
{
	struct command c = { .op = op };
	return ioctl(fd, VERBS_IOCTL, &c) ? -1 : (long)c.op;
}

static int open_dev(void) { return open("/dev/infiniband/uverbs0", O_RDWR | O_CLOEXEC); }
static int open_cm(void) { return open("/dev/infiniband/rdma_cm", O_RDWR | O_CLOEXEC); }

/* other_files counts the open files besides dev and cm. An open catches up with every close. */
static long other_files(void)
{
	int fd = open_cm();
	long n = cmd(fd, OPEN_FILES) - 3;
	close(fd);
	return n;
}

static void await_success(pid_t child)
{
	int status;
	CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void device(void)
{
	struct stat st;
	struct statx stx;
	CHECK(fstat(dev, &st) == 0 && S_ISCHR(st.st_mode) && st.st_rdev == makedev(231, 192));
	CHECK(statx(cm, "", AT_EMPTY_PATH, STATX_TYPE, &stx) == 0 && stx.stx_rdev_minor == 260);
	CHECK(fcntl(dev, F_GETFD) == FD_CLOEXEC);
	CHECK(!strcmp(mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED, dev, 0), "ring"));
	CHECK(cmd(dev, COUNT) == 1 && by_ioctl(dev, COUNT) == 2);
	FAILS(cmd(dev, 99), EOPNOTSUPP);
	FAILS(write(dev, mmap(NULL, 32, PROT_NONE, MAP_SHARED, dev, 1L << 56), 32), EFAULT);
	FAILS(ioctl(dev, VERBS_IOCTL, 8), EFAULT);
	FAILS(open("/dev/infiniband/uverbs1", O_RDWR), ENOENT);

	int events = cmd(dev, NEW_PIPE);
	char text[8] = "";
	CHECK(read(events, text, sizeof text) == 5 && !strcmp(text, "event"));
	CHECK(run(dev, IS_PIPE, events, NULL, 0) == 1 && run(dev, IS_PIPE, 2, NULL, 0) == 0);
	FAILS(run(dev, IS_PIPE, 99, NULL, 0), EBADF);

	char *pages = mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(mprotect(pages + (1 << 19), 1 << 16, PROT_READ) == 0);
	CHECK(run(dev, CHECK_RANGE, 0, pages, 1 << 20) == 0);
	FAILS(run(dev, CHECK_RANGE, 1, pages, 1 << 20), EFAULT);
}

static void descriptors(void)
{
	CHECK(cmd(dup(dev), COUNT) == 1 && cmd(fcntl(cm, F_DUPFD_CLOEXEC, 3), COUNT) == 2);

	/* Outside the window only the ioctl works, and a write does no harm. */
	CHECK(dup2(dev, 50) == 50 && by_ioctl(50, COUNT) == 3);
	CHECK(cmd(50, COUNT) == -1);

	/* The program's own descriptors in the window are left alone. */
	int ends[2], slot = open_dev();
	char byte;
	CHECK(pipe(ends) == 0 && dup2(ends[1], slot) == slot && open_dev() != slot);
	CHECK(write(slot, "x", 1) == 1 && read(ends[0], &byte, 1) == 1);

	struct rlimit limit;
	CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
	limit.rlim_cur = 64;
	CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0 && cmd(open_dev(), COUNT) == 4);
	CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur == 64);

	limit.rlim_cur = limit.rlim_max = 1024;
	CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
	int opened = 0;
	while (open_cm() >= 0)
		opened++;
	CHECK(errno == EMFILE && opened > 240);
}

static void release(void)
{
	int fd = open_dev(), copy = dup(fd);
	void *ring = mmap(NULL, 1, PROT_READ, MAP_SHARED, fd, 0);
	CHECK(close(fd) == 0 && other_files() == 1);
	CHECK(close(copy) == 0 && other_files() == 1);
	CHECK(munmap(ring, 1) == 0 && other_files() == 0);

	int held[] = { open_dev(), open_cm() };
	pid_t child = fork();
	while (child == 0)
		pause();
	CHECK(close(held[0]) == 0 && close(held[1]) == 0 && other_files() == 2);
	CHECK(kill(child, SIGKILL) == 0 && wait(NULL) == child && other_files() == 0);

	/* A call that was blocked when its process died holds nothing. */
	for (int i = 0; i < 10; i++) {
		if ((child = fork()) == 0)
			_exit(cmd(open_cm(), GET_EVENT));
		usleep(10000);
		CHECK(kill(child, SIGKILL) == 0 && wait(NULL) == child && other_files() == 0);
	}

	/* A release also comes with no call to prompt it. */
	CHECK(close(open_dev()) == 0 && close(open_cm()) == 0);
	while (by_ioctl(dev, OPEN_FILES) != 2)
		usleep(1000);
}

/* target is at the same address in every image of this program. */
static char *map_target(void)
{
	char *at = (char *)0x20000000;
	CHECK(mmap(at, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == at);
	return at;
}

static void exec_(void)
{
	char *target = map_target();
	CHECK(run(dev, REGISTER, 0, target, 0) == getpid());
	FAILS(execl("/nonexistent", "x", NULL), ENOENT);
	CHECK(cmd(dev, STORE) == 1 && !strcmp(target, "DMA"));
	CHECK(execl("/proc/self/exe", "probe", "after-exec", NULL) == 0);
}

static void after_exec(void)
{
	char *target = map_target();
	FAILS(cmd(dev, STORE), ESRCH);
	CHECK(*target == 0 && other_files() == 0);
	CHECK(run(dev, REGISTER, 0, target, 0) == getpid() && cmd(dev, STORE) == 1 && *target == 'D');
}

static void fork_(void)
{
	char *target = map_target();
	pid_t child = fork();
	if (child == 0)
		_exit(run(dev, REGISTER, 0, target, 0) != getpid() || cmd(dev, STORE) != 1 || *target != 'D');
	await_success(child);
	FAILS(cmd(dev, STORE), ESRCH);
	CHECK(*target == 0);
}

static pthread_t main_thread;

static void *outlive_main(void *target)
{
	CHECK(pthread_join(main_thread, NULL) == 0);
	usleep(20000);
	CHECK(cmd(dev, STORE) == 1 && !strcmp(target, "DMA"));
	CHECK(run(open_dev(), CHECK_RANGE, 1, target, 4096) == 0);
	exit(0);
}

static void main_exits(void)
{
	pthread_t t;
	char *target = map_target();
	main_thread = pthread_self();
	CHECK(run(dev, REGISTER, 0, target, 0) == getpid() && pthread_create(&t, NULL, outlive_main, target) == 0);
	pthread_exit(NULL);
}

static void *get_event(void *unused) { return (void *)cmd(cm, GET_EVENT); }

static volatile sig_atomic_t signals;
static void on_signal(int sig) { signals++; }

static void tick(int flags, long microseconds)
{
	struct sigaction sa = { .sa_handler = on_signal, .sa_flags = flags };
	struct itimerval timer = { { 0, microseconds }, { 0, microseconds } };
	CHECK(sigaction(SIGALRM, &sa, NULL) == 0 && setitimer(ITIMER_REAL, &timer, NULL) == 0);
}

static void blocking(void)
{
	struct pollfd ready = { .fd = cm, .events = POLLIN };
	CHECK(fcntl(cm, F_SETFL, O_NONBLOCK) == 0 && poll(&ready, 1, 0) == 0);
	FAILS(cmd(cm, GET_EVENT), EAGAIN);
	CHECK(cmd(cm, POST) == 0 && poll(&ready, 1, 0) == 1 && cmd(cm, GET_EVENT) == 1 && poll(&ready, 1, 0) == 0);
	CHECK(fcntl(cm, F_SETFL, 0) == 0);

	pthread_t t;
	void *result;
	CHECK(pthread_create(&t, NULL, get_event, NULL) == 0);
	usleep(20000);
	CHECK(cmd(cm, POST) == 0 && pthread_join(t, &result) == 0 && (long)result == 2);

	CHECK(pthread_create(&t, NULL, get_event, NULL) == 0);
	usleep(20000);
	CHECK(pthread_cancel(t) == 0 && pthread_join(t, &result) == 0 && result == PTHREAD_CANCELED);
	CHECK(cmd(cm, POST) == 0 && cmd(cm, GET_EVENT) == 3);

	tick(0, 30000);
	FAILS(cmd(cm, GET_EVENT), EINTR);
}

enum { STORM = 500 };

static void *post_events(void *unused)
{
	for (int i = 1; i <= STORM; i++)
		CHECK(by_ioctl(dev, COUNT) == i && cmd(cm, POST) == 0);
	return NULL;
}

/* Under a hail of signals each command runs once, and each event comes once. */
static void storm(void)
{
	pthread_t t;
	tick(0, 500);
	CHECK(pthread_create(&t, NULL, post_events, NULL) == 0);
	for (long i = 1, event; i <= STORM; i++) {
		while ((event = cmd(cm, GET_EVENT)) == -1 && errno == EINTR)
			;
		CHECK(event == i);
	}
	CHECK(pthread_join(t, NULL) == 0 && signals > 0);
}

static void *stall_(void *unused) { return (void *)cmd(dev, STALL); }

static void stall(void)
{
	pthread_t t;
	CHECK(pthread_create(&t, NULL, stall_, NULL) == 0);
	usleep(20000);
	CHECK(access("/sys/class/infiniband/fake0", R_OK) == 0 && cmd(dev, RESUME) == 0 && pthread_join(t, NULL) == 0);
}

static void netlink(void)
{
	enum { REPLIES = 300 }; /* more than the socket holds */
	struct { struct nlmsghdr head; char body[4000]; } msg = { { .nlmsg_len = sizeof msg, .nlmsg_seq = 1 }, "hello" };
	struct sockaddr_nl self = { .nl_family = AF_NETLINK }, kernel = self;
	struct iovec parts[] = { { &msg.head, sizeof msg.head }, { msg.body, sizeof msg.body } };
	struct msghdr header = { .msg_name = &kernel, .msg_namelen = sizeof kernel, .msg_iov = parts, .msg_iovlen = 2 };
	socklen_t size = sizeof self;

	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_RDMA);
	CHECK(bind(fd, (void *)&self, size) == 0 && getsockname(fd, (void *)&self, &size) == 0);
	for (int i = 0; i < 200; i++)
		CHECK(close(socket(AF_NETLINK, SOCK_RAW, NETLINK_RDMA)) == 0);
	CHECK(sendmsg(fd, &header, 0) == sizeof msg);
	msg.head.nlmsg_seq = REPLIES;
	CHECK(sendto(fd, &msg, sizeof msg, 0, (void *)&kernel, sizeof kernel) == sizeof msg);
	for (int i = 0; i <= REPLIES; i++) {
		memset(&msg, 0, sizeof msg);
		CHECK(recv(fd, &msg, sizeof msg, 0) == sizeof msg && !strcmp(msg.body, "hello"));
		CHECK(msg.head.nlmsg_pid == self.nl_pid && msg.head.nlmsg_seq == (i ? REPLIES : 1));
	}
	FAILS(recv(fd, &msg, sizeof msg, MSG_DONTWAIT), EAGAIN);
}

static void chdir_(void)
{
	const char *constant = "/sys/class/infiniband/fake0";
	CHECK(chdir(constant) == 0 && access("node_type", R_OK) == 0 && access(constant, R_OK) == 0);
	FAILS(chdir("/sys/class/infiniband/fake0/node_type"), ENOTDIR);
}

static void stack(void) { CHECK(run(dev, LINE, 0, NULL, 0) == __LINE__); }

static void sample(void)
{
	volatile char seen[4] = "";

	run(dev, WATCH, __LINE__ + 1, (void *)seen, 0);
	while (!seen[0]) {}
	run(dev, WATCH, __LINE__ + 1, (void *)seen + 1, 0);
	while (seen[1] != 'D') CHECK(usleep(20000) == 0);
}

/* doorbells N is for the benchmark. */
static void doorbells(long n)
{
	while (n--)
		CHECK(cmd(dev, COUNT) > 0);
}

int main(int argc, char **argv)
{
	static const struct { const char *name; void (*run)(void); } scenarios[] = {
		{ "device", device }, { "descriptors", descriptors }, { "release", release },
		{ "exec", exec_ }, { "after-exec", after_exec }, { "fork", fork_ }, { "main-exits", main_exits },
		{ "blocking", blocking }, { "storm", storm }, { "stall", stall },
		{ "netlink", netlink }, { "chdir", chdir_ }, { "stack", stack }, { "sample", sample },
	};
	CHECK(argc >= 2 && (dev = open_dev()) >= 0 && (cm = open_cm()) >= 0);
	if (argc == 3) {
		doorbells(atol(argv[2]));
		return 0;
	}
	for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++)
		if (!strcmp(argv[1], scenarios[i].name)) {
			scenarios[i].run();
			return 0;
		}
	CHECK(!"a known scenario");
}
