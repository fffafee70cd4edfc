/*
 * Preloaded into both sides of perftest -R, which has a race: its client makes
 * the second connection without waiting for the server's second listener, and
 * crashes if that is rejected. qperf's server likewise announces its port before
 * it listens. Here each of the first two connects waits for a listen, by way of a
 * file in the directory that the two share.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <unistd.h>

#define NEXT(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

static const char token[] = "listening";

int rdma_listen(struct rdma_cm_id *id, int backlog)
{
	int err = NEXT(rdma_listen)(id, backlog);

	return err ? err : close(creat(token, 0600));
}

int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *param)
{
	static int connects;

	while (connects < 2 && unlink(token) != 0)
		usleep(1000);
	connects++;
	return NEXT(rdma_connect)(id, param);
}
