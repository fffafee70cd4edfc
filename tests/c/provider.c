/*
 * Asks the provider of the first device about itself.
 *
 *	provider [-c] library		prints the file that its post_send is in
 *	provider [-c] send KEY...	injects wc-error,KEY and prints the completion
 *	provider [-c] recv KEY...	the same for a receive
 *
 * -c connects through rdma_cm. Each KEY gets one line, with the status as a number
 * and vendor_err, or with "refused" if gsiwd does not take the rule.
 */
#include "verbs/rig.h"

#include <dlfcn.h>
#include <sys/wait.h>

const char *case_name = "provider";

static void print_library(void)
{
	Dl_info library;

	open_device();
	CHECK(dladdr(ctx->ops.post_send, &library));
	puts(realpath(library.dli_fname, NULL));
}

static void read_back(const char *op, const char *key)
{
	char *command;
	struct ibv_wc wc;

	case_name = key;
	open_device();
	make_pair();
	exchange();
	CHECK(asprintf(&command, "gsiwd inject wc-error,op=%s,%s >&2", op, key) > 0);
	if (system(command) != 0) {
		printf("%s refused\n", key);
		return;
	}
	post_recv(&b, 7, 8);
	post_send(7, 8);
	wc = next_wc(HERE, strcmp(op, "recv") ? &a : &b);
	EQUAL(wc.wr_id, 7);
	printf("%s %d %u\n", key, wc.status, wc.vendor_err);
}

int main(int argc, char **argv)
{
	setlinebuf(stdout);
	opt.cm = getopt(argc, argv, "c") == 'c';
	if (optind == argc)
		return 2;
	if (!strcmp(argv[optind], "library"))
		print_library();
	for (int i = optind + 1; i < argc; i++) {
		int status;
		pid_t pid = fork();

		CHECK(pid >= 0);
		if (pid == 0) {
			read_back(argv[optind], argv[i]);
			return 0;
		}
		CHECK(waitpid(pid, &status, 0) == pid);
		if (status != 0)
			return 1;
	}
	return 0;
}
