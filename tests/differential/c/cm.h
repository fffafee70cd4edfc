// The rdma_cm part. One thread plays both ends of every connection. It keeps
// each id's phase for two purposes: to know which events it must wait for, and to
// avoid the calls whose outcome on Linux depends on a timer.
#pragma once

#include "differential.h"

#include <rdma/rdma_cma.h>

enum phase {
	IDLE, BOUND, LISTENING, ADDR_RESOLVED, ROUTE_RESOLVED,
	REQUEST_SENT, REQUEST_RECEIVED, REPLY_SENT, REPLY_RECEIVED, CONNECTED,
	DISCONNECT_SENT, DISCONNECT_RECEIVED, ENDED,
};
#define IN(phase) (1u << (phase))
#define ANY_PHASE (~0u)

enum { BUFFER = 36000, GROUPS = 2 };

struct end {
	struct rdma_cm_id *id;
	enum phase phase;
	struct end *peer;
	bool passive;
	bool muted;      // it is told of no reject or disconnect
	bool reject_due; // a REJ is on its way to it while it is muted
	bool bind_tried; // a failed bind may have left it tied to the interface
	uint32_t qpn;    // given to the peer; made up if it has no QP
	struct rdma_conn_param offered;
	unsigned joined[GROUPS];

	unsigned due;   // events that must still come
	char seen[600]; // those of this step, as text

	struct ibv_cq *cq;
	struct ibv_mr *mr;
	unsigned receives; // posted, and not completed
	bool flushing;     // its QP must reach the error state

	struct rdma_ud_param service; // what a UD id was told
};

extern struct table ends, channels;
extern struct ibv_pd *cm_pd;
extern struct end *caller; // whose request is under way
extern const struct step id_steps[], connection_steps[], traffic_steps[];

static inline bool is_udp(const struct end *e) { return e->id->qp_type == IBV_QPT_UD; }
static inline bool is_in(const struct end *e, unsigned phases) { return IN(e->phase) & phases; }

// cm.c
struct end *pick(unsigned phases);
// pick_mostly sometimes takes an id in one of the wrong phases.
struct end *pick_mostly(unsigned right, unsigned wrong);
uint32_t made_up_qpn(void);
struct end *new_end(struct rdma_cm_id *);
void name(const struct end *);
const char *address_name(const struct sockaddr *);
const char *gid_name(const union ibv_gid *);
const char *vector_name(const struct end *, const struct ibv_ah_attr *);
const char *qpn_name(uint32_t);
void say_route(const struct end *);
struct sockaddr *group_address(unsigned group);
struct end *new_client(const struct end *listener);

// cm_events.c
void await_events(void);
struct rdma_event_channel *new_channel(void);
struct rdma_event_channel *set_aside(struct end *);
void await_unread(struct rdma_event_channel *);

// cm_connection.c
void destroy_end(struct end *);
void destroy_qp(struct end *);
void expect_close(struct end *);

// cm_traffic.c
bool create_qp(struct end *);
void await_flushes(void);
