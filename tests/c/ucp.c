/*
 * Checks every byte that UCX's upper layer carries between two workers of one
 * process: tagged messages, puts, gets and atomics. UCX_TLS chooses the transports.
 * It waits by sleeping on the workers' descriptors, so a lost event stops it.
 */
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>

#define CHECK(condition) ((condition) ? (void)0 : (printf("line %d: not so: %s\n", __LINE__, #condition), exit(1)))
#define OK(call) CHECK((call) == UCS_OK)

enum { SIZE = 1 << 20, PATIENCE_MS = 20000 };

static struct side {
	ucp_context_h context;
	ucp_worker_h worker;
	ucp_mem_h memory;
	uint8_t *buf;
	int fd;
} a, b;

static const ucp_request_param_t plain;

static void open_side(struct side *s)
{
	ucp_params_t params = {UCP_PARAM_FIELD_FEATURES, UCP_FEATURE_TAG | UCP_FEATURE_RMA | UCP_FEATURE_AMO64 | UCP_FEATURE_WAKEUP};
	ucp_mem_map_params_t map = {UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH, s->buf = calloc(SIZE, 1), SIZE};

	OK(ucp_init(&params, NULL, &s->context));
	OK(ucp_worker_create(s->context, &(ucp_worker_params_t){}, &s->worker));
	OK(ucp_worker_get_efd(s->worker, &s->fd));
	OK(ucp_mem_map(s->context, &map, &s->memory));
}

static void close_side(struct side *s)
{
	OK(ucp_mem_unmap(s->context, s->memory));
	ucp_worker_destroy(s->worker);
	ucp_cleanup(s->context);
}

static void finish(ucs_status_ptr_t request)
{
	CHECK(!UCS_PTR_IS_ERR(request));
	if (!request)
		return;
	for (;;) {
		struct pollfd fds[] = {{a.fd, POLLIN}, {b.fd, POLLIN}};
		bool busy = ucp_worker_progress(a.worker) + ucp_worker_progress(b.worker);

		if (ucp_request_check_status(request) != UCS_INPROGRESS)
			break;
		if (!busy && ucp_worker_arm(a.worker) == UCS_OK && ucp_worker_arm(b.worker) == UCS_OK)
			CHECK(poll(fds, 2, PATIENCE_MS) > 0);
	}
	OK(ucp_request_check_status(request));
	ucp_request_free(request);
}

static void fill(uint8_t *from, uint8_t *to, size_t length)
{
	for (size_t i = 0; i < length; i++)
		from[i] = 1 + (i + length) % 251;
	memset(to, 0, length);
}

static uint64_t atomic(ucp_ep_h ep, ucp_rkey_h rkey, ucp_atomic_op_t op, uint64_t operand, uint64_t swap)
{
	ucp_request_param_t param = {
		.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER,
		.datatype = ucp_dt_make_contig(8), .reply_buffer = &swap,
	};

	finish(ucp_atomic_op_nbx(ep, op, &operand, 1, (uintptr_t)b.buf, rkey, &param));
	return swap;
}

int main(void)
{
	ucp_address_t *address;
	ucp_rkey_h rkey;
	ucp_ep_h ep;
	void *packed;
	size_t length, total = 0;

	open_side(&a);
	open_side(&b);
	OK(ucp_worker_get_address(b.worker, &address, &length));
	OK(ucp_ep_create(a.worker, &(ucp_ep_params_t){UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, address}, &ep));
	OK(ucp_rkey_pack(b.context, b.memory, &packed, &length));
	OK(ucp_ep_rkey_unpack(ep, packed, &rkey));

	for (length = 1; length <= SIZE; total += 3 * length, length = 5 * length + 2) {
		ucs_status_ptr_t receive;

		fill(a.buf, b.buf, length);
		receive = ucp_tag_recv_nbx(b.worker, b.buf, length, length, -1, &plain);
		finish(ucp_tag_send_nbx(ep, a.buf, length, length, &plain));
		finish(receive);
		CHECK(!memcmp(a.buf, b.buf, length));

		fill(a.buf, b.buf, length);
		OK(ucp_worker_fence(a.worker)); /* a put after one goes through the atomic key */
		finish(ucp_put_nbx(ep, a.buf, length, (uintptr_t)b.buf, rkey, &plain));
		finish(ucp_ep_flush_nbx(ep, &plain));
		CHECK(!memcmp(a.buf, b.buf, length));

		fill(b.buf, a.buf, length);
		finish(ucp_get_nbx(ep, a.buf, length, (uintptr_t)b.buf, rkey, &plain));
		CHECK(!memcmp(a.buf, b.buf, length));
	}

	*(uint64_t *)b.buf = 40;
	CHECK(atomic(ep, rkey, UCP_ATOMIC_OP_ADD, 2, 0) == 40);
	CHECK(atomic(ep, rkey, UCP_ATOMIC_OP_CSWAP, 42, 7) == 42);
	CHECK(*(uint64_t *)b.buf == 7);

	ucp_rkey_destroy(rkey);
	finish(ucp_ep_close_nbx(ep, &plain));
	close_side(&a);
	close_side(&b);
	printf("checked %zu bytes\n", total);
	return 0;
}
