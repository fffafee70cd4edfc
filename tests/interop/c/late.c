/*
 * Preloaded to make a program slow at the point that LATE names, as a busy machine
 * may. It only ever waits, and changes no call's arguments or result.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NEXT(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

static bool printed;

static bool late(const char *point) { return getenv("LATE") && !strcmp(getenv("LATE"), point); }

int rdma_listen(struct rdma_cm_id *id, int backlog)
{
	if (late("listen"))
		sleep(2);
	return NEXT(rdma_listen)(id, backlog);
}

/* This is Debian's printf. fi_pingpong prints its results just before its last message. */
int __printf_chk(int flag, const char *format, ...)
{
	va_list args;

	if (!printed && late("results"))
		sleep(2);
	printed = true;
	va_start(args, format);
	int n = vfprintf(stdout, format, args);
	va_end(args);
	return n;
}

int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
	if (printed && late("last-event"))
		poll(&(struct pollfd){ .fd = channel->fd, .events = POLLIN }, 1, 8000);
	return NEXT(rdma_get_cm_event)(channel, event);
}
