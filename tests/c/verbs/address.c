/* The GID table, and what becomes of an address vector. */
#include "rig.h"

#include <fcntl.h>

/* Linux takes the hop limit of a unicast address from the route. */
CASE(hop_limit_is_the_routes, "ud")
{
	enum { IPV6_HOPS = 7, IPV4_TTL = 20 + 8 };
	struct ibv_ah_attr av = own_address();
	bool v4 = IN6_IS_ADDR_V4MAPPED((struct in6_addr *)av.grh.dgid.raw);

	opt.type = IBV_QPT_UD;
	make_pair();
	av.grh.hop_limit = 1;
	OK(ibv_destroy_ah(a.ah));
	CHECK(a.ah = ibv_create_ah(a.pd, &av));
	post_recv(&b, 2, GRH_SIZE + 8);
	post_send(1, 8);
	EXPECT(&b, 2, SUCCESS);
	EQUAL(b.buf[v4 ? IPV4_TTL : IPV6_HOPS], 64);
}

static int read_gid_attr(const char *kind, int index)
{
	char path[512], text[64];
	int fd;

	snprintf(path, sizeof path, "%s/ports/1/gid_attrs/%s/%d", ctx->device->ibdev_path, kind, index);
	CHECK((fd = open(path, O_RDONLY)) >= 0);
	return read(fd, text, sizeof text) < 0 ? errno : 0;
}

CASE(empty_gid_entry, "roce ethernet")
{
	struct ibv_port_attr port;
	struct ibv_gid_entry entry;
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = 1, .path_mtu = IBV_MTU_1024, .ah_attr = own_address()};
	union ibv_gid gid;
	int last;

	OK(ibv_query_port(ctx, 1, &port));
	last = port.gid_tbl_len - 1;
	EQUAL(ibv_query_gid_ex(ctx, 1, last, &entry, 0), ENODATA);
	OK(ibv_query_gid(ctx, 1, last, &gid));
	CHECK(is_zero(gid.raw, sizeof gid));
	EQUAL(read_gid_attr("types", last), EINVAL);
	EQUAL(read_gid_attr("ndevs", last), EINVAL);

	make_end(&a);
	OK(ibv_modify_qp(a.qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	attr.ah_attr.grh.sgid_index = last;
	EQUAL(ibv_modify_qp(a.qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
						 IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER), ENODATA);
}
