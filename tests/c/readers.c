/*
 * What becomes of a thread that is blocked on an event descriptor.
 *
 *	readers close	the context is closed: a reader of its asynchronous events stays blocked
 *	readers remove	the device goes, by GSIWD: a reader of completion events gets an error
 */
#define _GNU_SOURCE
#include <errno.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MUST(ok) ((ok) ? (void)0 : (printf("line %d: not so: %s (errno: %m)\n", __LINE__, #ok), exit(1)))

static void *read_async_event(void *fd)
{
	char event[16];

	return (void *)read((intptr_t)fd, event, sizeof(event));
}

static void after_close(struct ibv_context *ctx)
{
	pthread_t reader;

	MUST(!pthread_create(&reader, NULL, read_async_event, (void *)(intptr_t)dup(ctx->async_fd)));
	MUST(!ibv_close_device(ctx));
	usleep(300000);
	MUST(pthread_tryjoin_np(reader, NULL) == EBUSY);
}

static void after_remove(struct ibv_context *ctx)
{
	struct ibv_comp_channel *channel = ibv_create_comp_channel(ctx);
	struct ibv_async_event event;
	struct ibv_cq *cq;
	void *unused;

	MUST(channel && (cq = ibv_create_cq(ctx, 8, NULL, channel, 0)) && !ibv_req_notify_cq(cq, 0));
	MUST(!system("\"$GSIWD\" inject remove"));
	MUST(!ibv_get_async_event(ctx, &event) && event.event_type == IBV_EVENT_DEVICE_FATAL);
	while (!ibv_get_cq_event(channel, &cq, &unused))
		ibv_req_notify_cq(cq, 0);
}

int main(int argc, char **argv)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct ibv_context *ctx;

	alarm(20);
	MUST(argc == 2 && list && *list && (ctx = ibv_open_device(*list)));
	(strcmp(argv[1], "close") ? after_remove : after_close)(ctx);
	return 0;
}
