// The part "verbs": one context, whose QPs are wired to each other by hand.
#pragma once

#include "differential.h"

// All regions cover one arena, which is cut into lanes. No two requests that are
// outstanding together write the same lane, so their order does not matter.
enum {
	LONGEST = 2100, // message
	LANE = 2304,
	CHAIN = 3, // the most send requests in one post
	SOURCE_LANE = 1,
	SINK_LANE, // one for each request of a chain
	RECV_LANE = SINK_LANE + CHAIN,
	RECV_LANES = 22,
	ARENA = 16 * 4096,
	GRH = 40,
	MAX_PIECES = 3,
	QKEY = 0x1234,
	REMOTE_ACCESS = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
	ALL_ACCESS = REMOTE_ACCESS | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND,
	FLUSH_GLOBAL = 1 << 8, // these two are newer than some verbs.h
	FLUSH_PERSISTENT = 1 << 9,
};

struct mr {
	struct ibv_mr *v;
	struct ibv_pd *pd;
	unsigned access;
	uint64_t base; // the address by which requests name the arena's first byte
	unsigned start, end;
};

struct mw {
	struct ibv_mw *v;
	struct mr *mr; // NULL unless it is bound
	struct qp *qp;
	uint32_t rkey;
	uint64_t base;
};

struct cq {
	struct ibv_cq *v;
	enum { UNARMED, SOLICITED, ANY } armed;
	bool saw_error;
	unsigned events;
};

struct srq {
	struct ibv_srq *v;
	unsigned max_sge;
};

struct qp {
	struct ibv_qp *v;
	struct ibv_qp_cap cap;
	bool extended, signal_all;
	enum ibv_qp_state state; // as last seen
	int set;                 // the attributes that it was given since RESET
	struct qp *peer;
	struct request *awaited; // its latest send request, until that completes
	unsigned sent;           // requests posted since RESET
	bool reached_last_wqe, wants_drained;
};

// A request's address is its wr_id.
struct request {
	unsigned number;
	const char *flaw;
	bool receive;
	struct ibv_sge sge[MAX_PIECES + 1];
	int pieces;
	unsigned lane, length;
	void *queue;    // of a receive: its QP or SRQ
	struct mr *mr;  // of a receive, while that may write it
	struct mw *mw;  // that it binds or invalidates
	struct mw bound; // what a bind makes of that
};

extern struct ibv_context *context;
extern struct ibv_device_attr device;
extern uint8_t *arena;
extern struct table pds, mrs, mws, channels, cqs, srqs, ahs, qps;
extern struct request *receives[RECV_LANES]; // the posted ones, by lane
extern struct qp *actor;                     // the QP that this step works on

// A seed starts with no flaws. It ends with one step that may leave Linux and
// gsiwd in different states, and so cannot be followed by another.
extern enum phase { SETTING_UP, RUNNING, PARTING } phase;

// flawed decides whether to make a mistake, and if so says its name.
bool flawed(unsigned percent, const char *name);
// parting is flawed for the last step.
bool parting(unsigned percent, const char *name);

extern const struct step memory_steps[], queue_steps[], qp_steps[], post_steps[];

bool alloc_pd(void), reg_mr(void), create_cq(void), create_srq(void), create_ah(void), create_qp(void);
bool connect_qps(void), modify_qp(void), post_recv(void), post_send(void);
bool overrun_cq(void), read_too_deep(void), send_behind(void), modify_laxly(void), modify_srq(void), use_window(void);

struct ibv_pd *usual_pd(void);
struct mr *mr_with(struct ibv_pd *, unsigned access); // any that has it, or NULL
struct ibv_ah_attr draw_address(void);
union ibv_gid draw_group(void);
struct ibv_qp_attr query(struct qp *);
void move(struct qp *, enum ibv_qp_state);
void wire(struct qp *a, struct qp *b, int psn_error, int read_depth);
void remove_qp(struct qp *);
void forget_receives(const void *queue);
void ring_doorbell(struct qp *);
bool sends_wait(void); // in a QP in SQD
const char *state_name(enum ibv_qp_state);
const char *type_name(enum ibv_qp_type);
const char *qpn_symbol(uint32_t);
const char *gid_symbol(const void *gid);
void fill(unsigned lane, unsigned lanes);
void quiesce(void), say_leftovers(void), observe(void);
