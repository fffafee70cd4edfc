/*
 * peer CASE server|client SERVER_ADDRESS PORT
 *
 * The client posts all the work requests of a case at once, and the server is
 * their target. Both check every completion, and whoever receives checks every
 * byte, those between the messages too. Success is the last line, "ok".
 */
#include "peer.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { GRH_SIZE = 40, GAP = 61, IMMEDIATE = 0x11223300, ADDS = 32, ADDEND = 0x01020305, END = -1 };

static const int all_sizes[] = { 1, 0, 3, 64, 1023, 1024, 1025, 2501, 65537, (4 << 20) + 5, 7, (2 << 20) - 1, 4096, END };
/* An empty read is a case of its own, since siw gives it the length of the operation before. */
static const int read_sizes[] = { 1, 3, 64, 1023, 1024, 1025, 2501, 65537, (4 << 20) + 5, 7, (2 << 20) - 1, 4096, END };
static const int zero_size[] = { 0, END };
/* Without retransmission a burst must fit every queue on the way. */
static const int small_sizes[] = { 1, 0, 3, 64, 1023, 1024, 1025, 2501, 16385, END };
static const int datagram_sizes[] = { 1, 0, 3, 64, 1023, 1024, END };
static const int one_size[] = { 64, END };

struct test {
	const char *name;
	void (*run)(struct end *, const struct test *);
	enum ibv_qp_type type;
	enum ibv_wr_opcode opcode;
	const int *sizes;
};

/* A message lies at the same offset of both buffers. */
struct message {
	int number, offset, size;
};

#define FOR_EACH_MESSAGE(m, t) \
	for (struct message m = { 0, GAP, (t)->sizes[0] }; m.size != END; \
	     m.offset += m.size + GAP, m.size = (t)->sizes[++m.number])

/* The byte for an offset: never zero, and with no period that a packet size shares. */
static uint8_t pattern(uint32_t offset)
{
	return offset * 2654435761u >> 24 | 1;
}

/* The gaps get the pattern too, so that a byte too many would show at the other end. */
static void fill(struct end *e, const struct test *t)
{
	FOR_EACH_MESSAGE(m, t)
		for (int i = m.offset; i < m.offset + m.size + GAP; i++)
			e->buffer[i] = pattern(i);
}

static void check_bytes(struct end *e, int from, int to, bool written)
{
	for (int i = from; i < to; i++)
		if (e->buffer[i] != (written ? pattern(i) : 0))
			fail("byte %d is %#x, want %#x", i, e->buffer[i], written ? pattern(i) : 0);
}

static void check_messages(struct end *e, const struct test *t)
{
	FOR_EACH_MESSAGE(m, t) {
		check_bytes(e, m.offset, m.offset + m.size, true);
		check_bytes(e, m.offset + m.size, m.offset + m.size + GAP - (e->ah ? GRH_SIZE : 0), false);
	}
}

static struct ibv_wc poll_one(struct end *e)
{
	struct ibv_wc wc;
	int n;
	while (!(n = ibv_poll_cq(e->qp->send_cq, 1, &wc)))
		usleep(1000);
	MUST(n == 1);
	return wc;
}

static struct ibv_wc complete(struct end *e, int number, enum ibv_wc_opcode opcode)
{
	struct ibv_wc wc = poll_one(e);
	if (wc.status != IBV_WC_SUCCESS || wc.wr_id != (uint64_t)number || wc.opcode != opcode)
		fail("request %d, opcode %d: %s; want request %d, opcode %d",
		     (int)wc.wr_id, wc.opcode, ibv_wc_status_str(wc.status), number, opcode);
	return wc;
}

static void post_recv(struct end *e, struct message m)
{
	int header = e->ah ? GRH_SIZE : 0;
	struct ibv_sge sge = { (uintptr_t)e->buffer + m.offset - header, m.size + header, e->mr->lkey };
	struct ibv_recv_wr *bad, wr = { .wr_id = m.number, .sg_list = &sge, .num_sge = 1 };
	MUST(!ibv_post_recv(e->qp, &wr, &bad));
}

static void post(struct end *e, struct message m, struct ibv_send_wr wr)
{
	struct ibv_sge sge = { (uintptr_t)e->buffer + m.offset, m.size, e->mr->lkey };
	struct ibv_send_wr *bad;
	wr.wr_id = m.number;
	wr.sg_list = &sge;
	wr.num_sge = m.size > 0 || wr.opcode == IBV_WR_RDMA_READ; /* siw wants one for any read */
	MUST(!ibv_post_send(e->qp, &wr, &bad));
}

static void post_message(struct end *e, struct message m, enum ibv_wr_opcode opcode)
{
	struct ibv_send_wr wr = { .opcode = opcode, .imm_data = htonl(IMMEDIATE + m.number) };
	if (e->ah)
		wr.wr.ud = (typeof(wr.wr.ud)){ e->ah, e->other.qpn, QKEY };
	else
		wr.wr.rdma = (typeof(wr.wr.rdma)){ e->other.address + m.offset, e->other.rkey };
	post(e, m, wr);
}

static enum ibv_wc_opcode sender_opcode(enum ibv_wr_opcode opcode)
{
	switch (opcode) {
	case IBV_WR_RDMA_READ:
		return IBV_WC_RDMA_READ;
	case IBV_WR_RDMA_WRITE:
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		return IBV_WC_RDMA_WRITE;
	default:
		return IBV_WC_SEND;
	}
}

static void post_all(struct end *e, const struct test *t)
{
	FOR_EACH_MESSAGE(m, t)
		post_message(e, m, t->opcode);
}

static void complete_all(struct end *e, const struct test *t)
{
	FOR_EACH_MESSAGE(m, t)
		complete(e, m.number, sender_opcode(t->opcode));
}

/* The header in front of a datagram must be good enough to answer it. */
static void check_sender(struct end *e, struct message m, struct ibv_wc *wc)
{
	struct ibv_ah_attr back;
	MUST(wc->src_qp == e->other.qpn && wc->wc_flags & IBV_WC_GRH);
	MUST(!ibv_init_ah_from_wc(e->id->verbs, e->id->port_num, wc, (void *)(e->buffer + m.offset - GRH_SIZE), &back));
	MUST(!memcmp(&back.grh.dgid, &e->other.gid, sizeof(e->other.gid)));
}

static void receive_all(struct end *e, const struct test *t)
{
	bool write = t->opcode == IBV_WR_RDMA_WRITE_WITH_IMM, immediate = t->opcode != IBV_WR_SEND;
	FOR_EACH_MESSAGE(m, t) {
		struct ibv_wc wc = complete(e, m.number, write ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV);
		if ((int)wc.byte_len != m.size + (e->ah ? GRH_SIZE : 0))
			fail("a message of %d bytes arrived with %u", m.size, wc.byte_len);
		MUST(!!(wc.wc_flags & IBV_WC_WITH_IMM) == immediate);
		MUST(!immediate || (int)ntohl(wc.imm_data) == IMMEDIATE + m.number);
		if (e->ah)
			check_sender(e, m, &wc);
	}
	check_messages(e, t);
}

/* Operations that consume a receive. */
static void two_sided(struct end *e, const struct test *t)
{
	if (e->server) {
		FOR_EACH_MESSAGE(m, t)
			post_recv(e, m);
		barrier(e);
		receive_all(e, t);
		return;
	}
	fill(e, t);
	barrier(e);
	post_all(e, t);
	complete_all(e, t);
}

/* The receives come only when the sends have been on their way for a while. */
static void receiver_not_ready(struct end *e, const struct test *t)
{
	if (e->server) {
		barrier(e);
		sleep(1);
		FOR_EACH_MESSAGE(m, t)
			post_recv(e, m);
		receive_all(e, t);
		return;
	}
	fill(e, t);
	post_all(e, t);
	barrier(e);
	complete_all(e, t);
}

/* An empty send follows the writes, and tells the server that they are in place. */
static void writes(struct end *e, const struct test *t)
{
	struct message last = { .number = QUEUE_DEPTH };
	if (e->server) {
		post_recv(e, last);
		barrier(e);
		complete(e, last.number, IBV_WC_RECV);
		check_messages(e, t);
		return;
	}
	fill(e, t);
	barrier(e);
	post_all(e, t);
	post_message(e, last, IBV_WR_SEND);
	complete_all(e, t);
	complete(e, last.number, IBV_WC_SEND);
}

static void reads(struct end *e, const struct test *t)
{
	if (e->server)
		fill(e, t);
	barrier(e);
	if (e->server)
		return;
	post_all(e, t);
	complete_all(e, t);
	check_messages(e, t);
}

static void post_atomic(struct end *e, int number, enum ibv_wr_opcode opcode, uint64_t operand, uint64_t swap)
{
	struct message result = { number, number * sizeof(uint64_t), sizeof(uint64_t) };
	post(e, result, (struct ibv_send_wr){ .opcode = opcode, .wr.atomic = { e->other.address, operand, swap, e->other.rkey } });
}

/* Adds, then a swap that must not happen, then one that must. */
static void atomics(struct end *e, const struct test *t)
{
	const uint64_t sum = (uint64_t)ADDS * ADDEND, final = 0x1122334455667788;
	uint64_t *words = (uint64_t *)e->buffer;
	barrier(e);
	if (e->server) {
		barrier(e);
		MUST(words[0] == final && words[1] == 0);
		return;
	}
	for (int i = 0; i < ADDS; i++)
		post_atomic(e, i, IBV_WR_ATOMIC_FETCH_AND_ADD, ADDEND, 0);
	post_atomic(e, ADDS, IBV_WR_ATOMIC_CMP_AND_SWP, sum + 1, ~final);
	post_atomic(e, ADDS + 1, IBV_WR_ATOMIC_CMP_AND_SWP, sum, final);
	for (int i = 0; i < ADDS + 2; i++) {
		complete(e, i, i < ADDS ? IBV_WC_FETCH_ADD : IBV_WC_COMP_SWAP);
		MUST(words[i] == (i < ADDS ? (uint64_t)i * ADDEND : sum));
	}
	barrier(e);
}

static void await_disconnection(struct end *e)
{
	struct rdma_cm_event *event;
	MUST(!rdma_get_cm_event(e->id->channel, &event) && event->event == RDMA_CM_EVENT_DISCONNECTED);
}

/*
 * Prints how the request ends. No byte may move, and both QPs must flush, except
 * that siw tells its target no more than that the connection has gone.
 */
static void bad_key(struct end *e, const struct test *t)
{
	struct message request = { 0, GAP, t->sizes[0] }, bystander = { .number = 1, .size = GAP };
	bool source = e->server == (t->opcode == IBV_WR_RDMA_READ);
	if (source)
		fill(e, t);
	post_recv(e, bystander);
	barrier(e);
	e->other.rkey ^= 0x10000;
	if (!e->server)
		post_message(e, request, t->opcode);
	if (is_iwarp(e))
		await_disconnection(e);
	for (int left = e->server ? !is_iwarp(e) : 2; left > 0; left--) {
		struct ibv_wc wc = poll_one(e);
		if ((int)wc.wr_id == request.number)
			printf("request: %s\n", ibv_wc_status_str(wc.status));
		else if (wc.status != IBV_WC_WR_FLUSH_ERR)
			fail("the receive was not flushed: %s", ibv_wc_status_str(wc.status));
	}
	check_bytes(e, request.offset, request.offset + request.size, source);
}

static const struct test tests[] = {
	{ "send", two_sided, IBV_QPT_RC, IBV_WR_SEND, all_sizes },
	{ "write", writes, IBV_QPT_RC, IBV_WR_RDMA_WRITE, all_sizes },
	{ "read", reads, IBV_QPT_RC, IBV_WR_RDMA_READ, read_sizes },
	{ "empty-read", reads, IBV_QPT_RC, IBV_WR_RDMA_READ, zero_size },
	{ "send-imm", two_sided, IBV_QPT_RC, IBV_WR_SEND_WITH_IMM, all_sizes },
	{ "write-imm", two_sided, IBV_QPT_RC, IBV_WR_RDMA_WRITE_WITH_IMM, all_sizes },
	{ "atomics", atomics, IBV_QPT_RC },
	{ "rnr", receiver_not_ready, IBV_QPT_RC, IBV_WR_SEND, small_sizes },
	{ "bad-key-read", bad_key, IBV_QPT_RC, IBV_WR_RDMA_READ, one_size },
	{ "bad-key-write", bad_key, IBV_QPT_RC, IBV_WR_RDMA_WRITE, one_size },
	{ "uc-send", two_sided, IBV_QPT_UC, IBV_WR_SEND, small_sizes },
	{ "uc-write", writes, IBV_QPT_UC, IBV_WR_RDMA_WRITE, small_sizes },
	{ "uc-write-imm", two_sided, IBV_QPT_UC, IBV_WR_RDMA_WRITE_WITH_IMM, small_sizes },
	{ "ud-send", two_sided, IBV_QPT_UD, IBV_WR_SEND, datagram_sizes },
	{ "ud-send-imm", two_sided, IBV_QPT_UD, IBV_WR_SEND_WITH_IMM, datagram_sizes },
};

int main(int argc, char **argv)
{
	if (argc != 5)
		fail("usage: peer CASE server|client SERVER_ADDRESS PORT");
	setlinebuf(stdout);
	for (const struct test *t = tests; t < tests + COUNT(tests); t++) {
		if (strcmp(t->name, argv[1]))
			continue;
		struct end e = { .server = !strcmp(argv[2], "server") };
		meet(&e, t->type, argv[3], argv[4]);
		t->run(&e, t);
		barrier(&e);
		puts("ok");
		return 0;
	}
	fail("no such case: %s", argv[1]);
}
