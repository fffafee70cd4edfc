/*
 * Checks the verbs of the first device, through its real provider.
 *
 *	verbs [-c] [-n] [-s WANT:GOT]... [-w WORD]... [CASE]...
 *
 * -c connects through rdma_cm, as iWARP must. -n hides the ioctl interface, so
 * that libibverbs falls back to write(). -w leaves out each case that has that
 * name or that need. Every case runs in a process of its own, and gets one line:
 * "ok NAME", "skip NAME WORD" or "FAIL NAME WHY". The cases are in verbs/.
 *
 * -s lets the status numbered GOT pass for WANT, on a card that confuses them.
 */
#include "verbs/rig.h"

#include <rdma/rdma_user_ioctl_cmds.h>
#include <stdarg.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum { MAX_CASES = 256 };

static struct test_case {
	const char *name, *needs;
	void (*run)(void);
} cases[MAX_CASES];
static int num_cases;

const char *case_name;
static bool no_ioctl;

/* This takes the place of the C library's, for libibverbs too. */
int ioctl(int fd, unsigned long request, ...)
{
	va_list args;
	void *arg;

	if (no_ioctl && request == RDMA_VERBS_IOCTL) {
		errno = ENOTTY;
		return -1;
	}
	va_start(args, request);
	arg = va_arg(args, void *);
	va_end(args);
	return syscall(SYS_ioctl, fd, request, arg);
}

void add_case(const char *name, const char *needs, void (*run)(void))
{
	if (num_cases == MAX_CASES)
		abort();
	cases[num_cases++] = (struct test_case){name, needs, run};
}

static bool has_word(const char *list, const char *word)
{
	size_t n = strlen(word);

	for (const char *p = list; (p = strstr(p, word)); p += n)
		if ((p == list || p[-1] == ' ') && (p[n] == ' ' || !p[n]))
			return true;
	return false;
}

static bool left_out(const struct test_case *c, char **words, int n)
{
	bool out = false;

	for (int i = 0; i < n; i++)
		if (has_word(c->name, words[i]) || has_word(c->needs, words[i])) {
			printf("skip %s %s\n", c->name, words[i]);
			out = true;
		}
	return out;
}

static bool chosen(const struct test_case *c, char **names, int n)
{
	for (int i = 0; i < n; i++)
		if (!strcmp(c->name, names[i]))
			return true;
	return n == 0;
}

static bool passes(const struct test_case *c)
{
	int status;
	pid_t pid = fork();

	case_name = c->name;
	CHECK(pid >= 0);
	if (pid == 0) {
		alarm(3 * PATIENCE);
		open_device();
		c->run();
		tear_down();
		exit(0);
	}
	CHECK(waitpid(pid, &status, 0) == pid);
	if (WIFSIGNALED(status))
		printf("FAIL %s %s\n", c->name, strsignal(WTERMSIG(status)));
	else if (status == 0)
		printf("ok %s\n", c->name);
	return status == 0;
}

int main(int argc, char **argv)
{
	char *without[argc];
	int num_without = 0, failed = 0;

	setlinebuf(stdout);
	for (int flag; (flag = getopt(argc, argv, "cns:w:")) != -1;) {
		if (flag == 'c')
			opt.cm = true;
		else if (flag == 'n')
			no_ioctl = true;
		else if (flag == 's')
			allow_status(optarg);
		else if (flag == 'w')
			without[num_without++] = optarg;
		else
			return 2;
	}
	for (struct test_case *c = cases; c < cases + num_cases; c++)
		if (chosen(c, argv + optind, argc - optind) && !left_out(c, without, num_without))
			failed += !passes(c);
	return failed != 0;
}
