// Waiting for events, and what each does to an id's phase.
#define _GNU_SOURCE
#include "cm.h"

#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>

struct end *caller;

struct rdma_event_channel *new_channel(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	must(channel && !fcntl(channel->fd, F_SETFL, O_NONBLOCK));
	return channel;
}

// set_aside moves an id to a channel of its own, which await_events does not read.
struct rdma_event_channel *set_aside(struct end *e)
{
	struct rdma_event_channel *channel = new_channel();
	must(!rdma_migrate_id(e->id, channel));
	return channel;
}

void await_unread(struct rdma_event_channel *channel)
{
	must(poll(&(struct pollfd){channel->fd, POLLIN}, 1, PATIENCE_MS) == 1);
}

// Ids get their events in no fixed order, so each keeps its own until all have come.
static __attribute__((format(printf, 2, 3))) void note(struct end *e, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	size_t used = strlen(e->seen);
	vsnprintf(e->seen + used, sizeof e->seen - used, format, args);
	va_end(args);
}

// Private data is sent as the bytes 1, 2, 3 and so on.
static void note_private_data(struct end *e, const uint8_t *data, unsigned length)
{
	unsigned sent = 0, zeros = 0;
	while (sent < length && data[sent] == sent + 1)
		sent++;
	while (sent + zeros < length && !data[sent + zeros])
		zeros++;
	if (length)
		note(e, " data %u+%u%s", sent, zeros, sent + zeros < length ? "+garbage" : "");
}

static void note_event(struct end *e, const struct rdma_cm_event *event)
{
	const struct rdma_conn_param *c = &event->param.conn;
	const struct rdma_ud_param *u = &event->param.ud;
	note(e, "%s %s", *e->seen ? ";" : "", rdma_event_str(event->event) + strlen("RDMA_CM_EVENT_"));
	if (event->status < 0)
		note(e, " %s", strerrorname_np(-event->status));
	else if (event->status)
		note(e, " status %d", event->status);
	if (event->event != RDMA_CM_EVENT_MULTICAST_JOIN)
		note_private_data(e, c->private_data, c->private_data_len);
	if (is_udp(e) && (u->qp_num || u->qkey || u->ah_attr.is_global))
		note(e, " qpn %s qkey %#x %s", qpn_name(u->qp_num), u->qkey, vector_name(e, &u->ah_attr));
	if (!is_udp(e) && (c->responder_resources || c->initiator_depth))
		note(e, " responder %u initiator %u", c->responder_resources, c->initiator_depth);
	if (!is_udp(e) && (c->qp_num || c->flow_control || c->retry_count || c->rnr_retry_count || c->srq))
		note(e, " qpn %s flow %u retry %u rnr %u srq %u", qpn_name(c->qp_num), c->flow_control, c->retry_count,
		     c->rnr_retry_count, c->srq);
}

static struct end *take_request(const struct rdma_cm_event *event)
{
	must(caller && caller->due);
	line("%s has a request:", symbol(&ends, event->listen_id->context));
	struct end *e = new_end(event->id);
	e->passive = e->muted = true;
	e->peer = caller, caller->peer = e;
	caller->due--;
	return e;
}

static void advance(struct end *e, const struct rdma_cm_event *event)
{
	switch (event->event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		e->phase = ADDR_RESOLVED, say_route(e);
		break;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		e->phase = ROUTE_RESOLVED, say_route(e);
		break;
	case RDMA_CM_EVENT_CONNECT_REQUEST:
		e->phase = REQUEST_RECEIVED, say_route(e);
		break;
	case RDMA_CM_EVENT_CONNECT_ERROR: // librdmacm could not make the QP ready
		e->muted = true;
		// fall through
	case RDMA_CM_EVENT_CONNECT_RESPONSE:
		e->phase = iwarp ? ENDED : REPLY_RECEIVED;
		break;
	case RDMA_CM_EVENT_ESTABLISHED:
		e->phase = CONNECTED;
		if (is_udp(e))
			e->service = event->param.ud;
		else if (!iwarp && !e->passive)
			e->peer->due++; // librdmacm has sent the RTU
		break;
	case RDMA_CM_EVENT_DISCONNECTED:
		e->phase = iwarp || e->phase == DISCONNECT_SENT ? ENDED : DISCONNECT_RECEIVED;
		e->flushing |= iwarp;
		break;
	case RDMA_CM_EVENT_REJECTED:
	case RDMA_CM_EVENT_UNREACHABLE:
		e->phase = ENDED;
		e->flushing |= !is_udp(e);
		break;
	default:
		break;
	}
}

static void take_event(struct rdma_event_channel *channel)
{
	struct rdma_cm_event *event;
	if (rdma_get_cm_event(channel, &event)) {
		must(errno == EAGAIN);
		return;
	}
	if (event->event != RDMA_CM_EVENT_TIMEWAIT_EXIT) { // which comes when a timer says
		struct end *e = event->listen_id ? take_request(event) : event->id->context;
		must(e->id->channel == channel);
		e->due -= e->due > 0;
		note_event(e, event), advance(e, event);
	}
	rdma_ack_cm_event(event);
}

static bool any_due(void)
{
	struct end *e;
	EACH(e, ends)
		if (e->due)
			return true;
	return false;
}

// A muted id gets no event for a REJ, but has no attributes for a QP once that has come.
static void await_reject(struct end *e)
{
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT};
	int mask;
	for (int ms = 0; !rdma_init_qp_attr(e->id, &attr, &mask); ms++)
		must(ms < PATIENCE_MS && !poll(NULL, 0, 1));
	e->reject_due = false;
}

void await_events(void)
{
	struct pollfd fds[SLOTS];
	struct rdma_event_channel *polled[SLOTS], *channel;
	unsigned n = 0;
	EACH(channel, channels)
		polled[n] = channel, fds[n++] = (struct pollfd){channel->fd, POLLIN};
	while (poll(fds, n, any_due() ? PATIENCE_MS : 0) > 0)
		for (unsigned i = 0; i < n; i++)
			if (fds[i].revents)
				take_event(polled[i]);
	struct end *e;
	EACH(e, ends) {
		if (e->reject_due)
			await_reject(e);
		if (*e->seen)
			line("%s:%s", symbol(&ends, e), e->seen);
		*e->seen = 0;
	}
	must(!any_due());
	caller = NULL;
}
