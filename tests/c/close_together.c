/*
 * Preloaded into both sides of fi_pingpong -e rdm, which has a race: each closes
 * its connection as soon as it is done, and libfabric 1.17 loses or trips
 * over its own last completions if it sees that first. Here each side waits for
 * the other, by way of files in the directory that the two share.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <unistd.h>

#define NEXT(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

static const char first[] = "one-is-done", second[] = "both-are-done";

void rdma_destroy_ep(struct rdma_cm_id *id)
{
	if (id->qp) {
		int fd = open(first, O_CREAT | O_EXCL, 0600);

		close(fd >= 0 ? fd : creat(second, 0600));
		while (access(second, F_OK) != 0)
			usleep(1000);
	}
	NEXT(rdma_destroy_ep)(id);
}
