/* What a broken program does costs it an errno or one queue pair, and nothing else. */
#include "rig.h"

#include <rdma/ib_user_verbs.h>

CASE(objects_in_use, "")
{
	make_end(&a);
	EQUAL(ibv_dealloc_pd(a.pd), EBUSY);
}

CASE(beyond_the_limits, "")
{
	make_end(&a);
	struct ibv_qp_init_attr attr = {
		.send_cq = a.cq, .recv_cq = a.cq, .qp_type = IBV_QPT_RC, .cap = {1, 1, 1, 1},
	};

	REFUSED(ibv_create_cq(ctx, 1, NULL, NULL, ctx->num_comp_vectors), EINVAL);
	EQUAL(ibv_query_port(ctx, 2, &(struct ibv_port_attr){}), EINVAL);
	attr.cap.max_send_sge = 1000;
	CHECK(!ibv_create_qp(a.pd, &attr));
}

CASE(gid_table, "")
{
	struct ibv_gid_entry table[8], entry;
	struct ibv_port_attr port;
	int n = ibv_query_gid_table(ctx, table, 8, 0);

	CHECK(n > 0);
	OK(ibv_query_port(ctx, 1, &port));
	bool ethernet = port.link_layer == IBV_LINK_LAYER_ETHERNET;
	for (int i = 0; i < n; i++) {
		OK(ibv_query_gid_ex(ctx, 1, table[i].gid_index, &entry, 0));
		OK(memcmp(&entry, &table[i], sizeof(entry)));
		EQUAL(entry.ndev_ifindex != 0, ethernet);
		EQUAL(entry.gid_type != IBV_GID_TYPE_IB, ethernet && !is_iwarp());
	}
	CHECK(!ethernet || is_iwarp() || entry.gid_type == IBV_GID_TYPE_ROCE_V2);
	EQUAL(ibv_query_gid_ex(ctx, 1, port.gid_tbl_len, &entry, 0), EINVAL);
	if (n < port.gid_tbl_len)
		EQUAL(ibv_query_gid_ex(ctx, 1, port.gid_tbl_len - 1, &entry, 0), ENODATA);
}

/* dealloc_pd sends that command by hand, and returns its errno. */
static int dealloc_pd(int fd, uint32_t command, uint16_t in_words, size_t length, uint32_t handle)
{
	struct {
		struct ib_uverbs_cmd_hdr hdr;
		struct ib_uverbs_dealloc_pd req;
	} cmd = {{.command = command, .in_words = in_words}, {handle}};

	return write(fd, &cmd, length) < 0 ? errno : 0;
}

CASE(malformed_commands, "")
{
	const uint32_t command = IB_USER_VERBS_CMD_DEALLOC_PD;

	make_pair();
	EQUAL(dealloc_pd(ctx->cmd_fd, command, 1, 4, 0), EINVAL);
	EQUAL(dealloc_pd(ctx->cmd_fd, command, 2, 8, 0), ENOSPC);
	EQUAL(dealloc_pd(ctx->cmd_fd, command, 4, 12, 0), EINVAL);
	EQUAL(dealloc_pd(ctx->cmd_fd, command | 0x100, 3, 12, 0), EINVAL);
	EQUAL(dealloc_pd(ctx->cmd_fd, 0xfe, 3, 12, 0), EOPNOTSUPP);
	EQUAL(dealloc_pd(ctx->cmd_fd, command, 3, 12, 0x7fffffff), ENOENT);
	EQUAL(dealloc_pd(ctx->cmd_fd, command, 3, 12, a.qp->handle), EINVAL);
	exchange();
}

CASE(handles_of_another_context, "")
{
	struct ibv_context *other = ibv_open_device(ctx->device);
	struct ibv_comp_channel *channel;

	make_pair();
	CHECK(other && (channel = ibv_create_comp_channel(other)));
	EQUAL(dealloc_pd(other->cmd_fd, IB_USER_VERBS_CMD_DEALLOC_PD, 3, 12, b.pd->handle), ENOENT);
	REFUSED(ibv_create_cq(ctx, 1, NULL, channel, 0), EBADF);
	OK(ibv_close_device(other));
	exchange();
}

enum { MAX_RINGS = 32 };

struct ring {
	char *start, *end;
};

/* device_mappings lists what the provider has mapped of the device. */
static int device_mappings(struct ring *rings)
{
	char link[64], name[256] = "", line[512];
	FILE *maps = fopen("/proc/self/maps", "r");
	int n = 0;

	sprintf(link, "/proc/self/fd/%d", ctx->cmd_fd);
	CHECK(maps && readlink(link, name, sizeof(name) - 1) > 0);
	while (n < MAX_RINGS && fgets(line, sizeof(line), maps))
		if (strstr(line, name) && sscanf(line, "%p-%p", &rings[n].start, &rings[n].end) == 2)
			n++;
	fclose(maps);
	return n;
}

static void ring_doorbell(struct ibv_qp *qp)
{
	struct ib_uverbs_post_send_resp resp;
	struct {
		struct ib_uverbs_cmd_hdr hdr;
		uint64_t response;
		uint32_t qp_handle, wr_count, sge_count, wqe_size;
	} cmd = {
		{IB_USER_VERBS_CMD_POST_SEND, sizeof(cmd) / 4, sizeof(resp) / 4},
		(uintptr_t)&resp, qp->handle, 0, 0, sizeof(struct ibv_send_wr),
	};

	EQUAL(write(ctx->cmd_fd, &cmd, sizeof(cmd)), sizeof(cmd));
}

CASE(scribbled_rings, "mapped_rings")
{
	struct ring rings[MAX_RINGS];
	struct end victim;
	int n;

	make_pair();
	n = device_mappings(rings);
	CHECK(n > 0);
	victim = a;
	a = b = (struct end){};
	make_pair();

	for (int i = 0; i < n; i++)
		memset(rings[i].start, 0xa5, rings[i].end - rings[i].start);
	ring_doorbell(victim.qp);
	EXPECT_STATE(&victim, ERR);
	exchange();
}
