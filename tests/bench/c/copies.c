/*
 * copies SIZE COUNT moves that many messages from one process to another as a
 * third must: by process_vm_readv, and then process_vm_writev. It prints the
 * microseconds for one message.
 */
#define _GNU_SOURCE
#include <signal.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "self.h"

enum { MAX_SIZE = 1 << 20, CHUNK = 256 << 10 };
static char message[MAX_SIZE], chunk[CHUNK];

static pid_t holder(void)
{
	pid_t pid = fork();
	if (pid < 0)
		err(1, "fork");
	if (pid == 0) {
		memset(message, 1, sizeof message);
		for (;;)
			pause();
	}
	return pid;
}

int main(int argc, char **argv)
{
	if (argc != 3 || atol(argv[1]) > MAX_SIZE)
		errx(1, "usage: copies SIZE COUNT");
	long size = atol(argv[1]), count = atol(argv[2]);
	pid_t from = holder(), to = holder();
	usleep(50000);

	double start = now();
	for (long i = 0; i < count; i++) {
		for (long at = 0; at < size; at += CHUNK) {
			long n = size - at < CHUNK ? size - at : CHUNK;
			struct iovec local = { chunk, n }, remote = { message + at, n };
			if (process_vm_readv(from, &local, 1, &remote, 1, 0) != n || process_vm_writev(to, &local, 1, &remote, 1, 0) != n)
				err(1, "copy");
		}
	}
	printf("%.3f\n", (now() - start) / count);
	kill(from, SIGKILL);
	kill(to, SIGKILL);
}
