/* One end of a test between two machines. See peer.c. */
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdint.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define MUST(condition) ((condition) ? (void)0 : fail("line %d: %s: %m", __LINE__, #condition))

enum {
	BUFFER_SIZE = 8 << 20,
	QUEUE_DEPTH = 64,
	QKEY = 0x11111111,
};

/* What each end tells the other. */
struct card {
	uint64_t address;
	uint32_t rkey, qpn, psn;
	union ibv_gid gid;
};

struct end {
	bool server;
	int socket; /* a TCP connection to the other end, for cards and barriers */
	struct rdma_cm_id *id;
	struct ibv_qp *qp;
	struct ibv_ah *ah; /* UD only */
	struct ibv_mr *mr;
	uint8_t *buffer; /* zero at first, and open to every remote operation */
	struct card other;
};

_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

static inline bool is_iwarp(const struct end *e)
{
	return e->id->verbs->device->transport_type == IBV_TRANSPORT_IWARP;
}

/* Connects an RC QP through rdma_cm, and any other by hand. */
void meet(struct end *e, enum ibv_qp_type type, const char *host, const char *port);

/* Returns once the other end has called it too. */
void barrier(struct end *e);
