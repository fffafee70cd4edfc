/* Two connected queue pairs, a and b, and the means to check what they do. */
#pragma once

#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* CASE defines a test. Needs are words, with spaces between, for what a device may lack. */
#define CASE(name, needs)                                         \
	static void case_##name(void);                            \
	__attribute__((constructor)) static void add_##name(void) \
	{                                                         \
		add_case(#name, needs, case_##name);              \
	}                                                         \
	static void case_##name(void)

void add_case(const char *name, const char *needs, void (*run)(void));
extern const char *case_name;

struct place {
	const char *file;
	int line;
};
#define HERE ((struct place){__FILE__, __LINE__})

__attribute__((noreturn, format(printf, 2, 3))) void fail(struct place at, const char *format, ...);
void check_equal(struct place at, const char *what, long long got, long long want);

#define CHECK(condition) ((condition) ? (void)0 : fail(HERE, "not so: %s (errno: %m)", #condition))
#define EQUAL(got, want) check_equal(HERE, #got, got, want)
#define OK(call) EQUAL(call, 0)
/* REFUSED checks a call that returns a pointer. */
#define REFUSED(call, want) check_equal(HERE, "errno of " #call, (call) ? 0 : errno, want)

enum {
	PATIENCE = 20, /* seconds that any wait may take */
	BUF_SIZE = 1 << 20,
	GID_INDEX = 1,
	GRH_SIZE = 40,
	QKEY = 0x11111111,
	REMOTE_RW = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
};

/* A case may change the options before it makes the pair. */
extern struct options {
	bool cm, srq, signal_all, extended_cq;
	bool share; /* the next pair has new QPs, and all else as it is */
	enum ibv_qp_type type;
	int depth, cqe, sge, max_inline;
	uint64_t send_ops; /* for the ibv_wr_* interface */
	int qp_access, timeout, retry_count, rnr_retry, min_rnr_timer;
} opt;

/* Each end has its own PD. One CQ takes both its sends and its receives. */
extern struct end {
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_cq_ex *cq_ex;
	struct ibv_srq *srq;
	struct ibv_qp *qp;
	struct ibv_qp_cap cap;
	struct rdma_cm_id *id;
	struct ibv_ah *ah; /* leads to the other end */
	uint8_t *buf;	   /* a's holds a pattern, and b's zeros */
	struct ibv_mr *mr; /* all of buf, with every right */
} a, b;

extern struct ibv_context *ctx;
extern struct ibv_device_attr device;

void open_device(void);
void tear_down(void);
bool is_iwarp(void);
/* rdma_core_version returns the major version of the library in use. */
int rdma_core_version(void);

void make_end(struct end *e); /* in RESET */
void connect_qps(void);	      /* from RESET to RTS, without rdma_cm */
void make_pair(void);	      /* both ends, connected */
struct ibv_ah_attr own_address(void);
void move_to(struct end *e, enum ibv_qp_state state);
enum ibv_qp_state state_of(struct end *e);
void destroy_qp(struct end *e);

/* These are freed by tear_down, unless a case frees them and calls forget. */
struct ibv_mr *region(struct ibv_pd *pd, void *addr, size_t length, int access);
struct ibv_mw *window(struct ibv_pd *pd, enum ibv_mw_type type);
void forget(void *object);

struct ibv_sge piece(struct end *e, size_t offset, uint32_t length);

/* A request points into itself, so pass it by address. */
struct request {
	struct ibv_send_wr wr;
	struct ibv_sge sge[4];
};

/* request is signalled, and goes from the start of a's buffer to the start of b's. */
struct request request(enum ibv_wr_opcode opcode, uint32_t length);
int try_post(struct end *e, struct request *r);
int try_recv(struct end *e, uint64_t id, struct ibv_sge *sges, int n);
#define post(e, r) OK(try_post(e, r))
void post_send(uint64_t id, uint32_t length);		    /* from a */
void post_recv(struct end *e, uint64_t id, uint32_t length); /* at the start of its buffer */

void allow_status(const char *want_got);
struct ibv_wc next_wc(struct place at, struct end *e);
struct ibv_wc expect_wc(struct place at, struct end *e, uint64_t id, enum ibv_wc_status status);
struct ibv_async_event expect_event(struct place at, enum ibv_event_type type, void *element);
void expect_state(struct place at, struct end *e, enum ibv_qp_state state);
void expect_cq_event(struct place at, struct end *e);
bool readable(int fd);

/* EXPECT waits for the next completion. */
#define EXPECT(e, id, status) expect_wc(HERE, e, id, IBV_WC_##status)
/* EXPECT_EVENT waits for an asynchronous event, and passes over others. */
#define EXPECT_EVENT(type, element) expect_event(HERE, IBV_EVENT_##type, element)
#define EXPECT_STATE(e, state) expect_state(HERE, e, IBV_QPS_##state)
#define EXPECT_CQ_EVENT(e) expect_cq_event(HERE, e)
#define EXPECT_EMPTY(e) EQUAL(ibv_poll_cq((e)->cq, 1, &(struct ibv_wc){}), 0)

/* exchange sends one message from a to b, and checks both completions. */
void exchange(void);
/* settle reads b's memory from a, and so waits until earlier writes have landed. */
void settle(void);
bool is_zero(const uint8_t *p, size_t n);
