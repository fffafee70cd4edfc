/* What becomes of the memory of another process, which this one forks. */
#include "rig.h"

#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

/* The child's page is here in each of its images. */
#define CHILD_PAGE ((uint8_t *)0x200000000)
enum { CHILD_LENGTH = 4096 };

static struct {
	pid_t pid;
	int socket;
	uint32_t key;
} child;

static void map_child_page(void)
{
	CHECK(mmap(CHILD_PAGE, CHILD_LENGTH, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == CHILD_PAGE);
}

/* report_page sends a key, waits for the parent to finish, and exits with the page's first byte. */
static void report_page(uint32_t key)
{
	EQUAL(write(STDIN_FILENO, &key, sizeof(key)), sizeof(key));
	OK(read(STDIN_FILENO, &key, 1));
	_exit(*CHILD_PAGE);
}

__attribute__((constructor)) static void be_next_image(void)
{
	if (getenv("CHILD_KEY")) {
		map_child_page();
		report_page(atol(getenv("CHILD_KEY")));
	}
}

/* start_child forks a process that registers its page in pd, or without one in a context of its own. */
static void start_child(struct ibv_pd *pd, bool exec)
{
	int ends[2];

	OK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	if ((child.pid = fork()) == 0) {
		char *variable;

		CHECK(dup2(ends[1], STDIN_FILENO) == STDIN_FILENO && close(ends[0]) == 0);
		map_child_page();
		pd = pd ?: ibv_alloc_pd(ibv_open_device(ctx->device));
		uint32_t key = region(pd, CHILD_PAGE, CHILD_LENGTH, IBV_ACCESS_LOCAL_WRITE | REMOTE_RW)->rkey;
		if (!exec)
			report_page(key);
		CHECK(asprintf(&variable, "CHILD_KEY=%u", key) > 0 && putenv(variable) == 0);
		OK(execl("/proc/self/exe", "next image", NULL));
	}
	OK(close(ends[1]));
	child.socket = ends[0];
	EQUAL(read(child.socket, &child.key, sizeof(child.key)), sizeof(child.key));
}

/* end_child returns the first byte of its page. */
static int end_child(void)
{
	int status;

	OK(close(child.socket));
	CHECK(waitpid(child.pid, &status, 0) == child.pid && WIFEXITED(status));
	return WEXITSTATUS(status);
}

static void write_to_child(void)
{
	struct request r = request(IBV_WR_RDMA_WRITE, 8);

	r.wr.wr.rdma.remote_addr = (uintptr_t)CHILD_PAGE;
	r.wr.wr.rdma.rkey = child.key;
	post(&a, &r);
}

CASE(key_of_another_program_as_target, "")
{
	make_pair();
	start_child(NULL, false);
	write_to_child();
	EXPECT_STATE(&a, ERR);
	EQUAL(end_child(), 0);
}

CASE(key_of_another_program_as_source, "")
{
	make_pair();
	start_child(NULL, false);
	struct request r = request(IBV_WR_RDMA_WRITE, 8);

	r.sge[0] = (struct ibv_sge){(uintptr_t)CHILD_PAGE, 8, child.key};
	post(&a, &r);
	EXPECT(&a, 1, LOC_PROT_ERR);
	EQUAL(end_child(), 0);
}

CASE(memory_of_a_stopped_process, "")
{
	make_pair();
	start_child(b.pd, false);
	OK(kill(child.pid, SIGSTOP));
	EQUAL(waitpid(child.pid, NULL, WUNTRACED), child.pid);
	write_to_child();
	EXPECT(&a, 1, SUCCESS);
	settle();
	OK(kill(child.pid, SIGCONT));
	EQUAL(end_child(), a.buf[0]);
	b.pd = NULL; /* it keeps the child's region */
}

CASE(no_write_after_exit, "")
{
	make_pair();
	start_child(b.pd, false);
	map_child_page();
	end_child();
	write_to_child();
	EXPECT_STATE(&a, ERR);
	EQUAL(*CHILD_PAGE, 0);
	b.pd = NULL;
}

CASE(no_write_after_exec, "")
{
	make_pair();
	start_child(b.pd, true);
	write_to_child();
	EXPECT_STATE(&a, ERR);
	EQUAL(end_child(), 0);
	b.pd = NULL;
}
