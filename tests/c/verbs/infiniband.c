/* What only a port on InfiniBand has: LIDs, packets without a GRH, partitions. */
#include "rig.h"

static struct ibv_port_attr port_attr(void)
{
	struct ibv_port_attr port;

	OK(ibv_query_port(ctx, 1, &port));
	return port;
}

/* datagram sends 8 bytes from a to an address. */
static void datagram(uint64_t id, struct ibv_ah_attr av, uint32_t qpn)
{
	struct request r = request(IBV_WR_SEND, 8);

	r.wr.wr_id = id;
	r.wr.wr.ud.remote_qpn = qpn;
	CHECK(r.wr.wr.ud.ah = ibv_create_ah(a.pd, &av));
	post(&a, &r);
	EXPECT(&a, id, SUCCESS);
	OK(ibv_destroy_ah(r.wr.wr.ud.ah));
}

static struct ibv_ah_attr with_grh(struct ibv_ah_attr av)
{
	av.is_global = 1;
	av.grh = (struct ibv_global_route){.hop_limit = 3, .flow_label = 0x12345};
	OK(ibv_query_gid(ctx, 1, 0, &av.grh.dgid));
	return av;
}

CASE(port_is_in_a_subnet, "ib")
{
	struct ibv_port_attr port = port_attr();
	struct ibv_gid_entry entry;
	__be16 pkey;

	EQUAL(port.state, IBV_PORT_ACTIVE);
	CHECK(port.lid && port.sm_lid && port.lid != port.sm_lid);
	CHECK(!(port.flags & IBV_QPF_GRH_REQUIRED) && !(port.port_cap_flags & IBV_PORT_IP_BASED_GIDS));
	OK(ibv_query_gid_ex(ctx, 1, 0, &entry, 0));
	EQUAL(entry.gid_type, IBV_GID_TYPE_IB);
	EQUAL(entry.ndev_ifindex, 0);
	EQUAL(entry.gid.global.interface_id, device.node_guid);
	EQUAL(ibv_get_pkey_index(ctx, 1, 0xffff), 0);
	OK(ibv_query_pkey(ctx, 1, port.pkey_tbl_len - 1, &pkey));
	EQUAL(pkey, 0);
}

CASE(datagram_with_and_without_a_grh, "ib")
{
	struct ibv_ah_attr av = own_address();
	struct ibv_grh *grh;
	struct ibv_wc wc;

	opt.type = IBV_QPT_UD;
	make_pair();
	av.sl = 5;
	post_recv(&b, 1, 100);
	datagram(1, av, b.qp->qp_num);
	wc = EXPECT(&b, 1, SUCCESS);
	CHECK(!(wc.wc_flags & IBV_WC_GRH));
	EQUAL(wc.byte_len, GRH_SIZE + 8);
	EQUAL(wc.slid, av.dlid);
	EQUAL(wc.sl, 5);
	OK(memcmp(b.buf + GRH_SIZE, a.buf, 8));

	av = with_grh(av);
	post_recv(&b, 2, 100);
	datagram(2, av, b.qp->qp_num);
	CHECK(EXPECT(&b, 2, SUCCESS).wc_flags & IBV_WC_GRH);
	grh = (struct ibv_grh *)b.buf;
	EQUAL(ntohl(grh->version_tclass_flow), 0x60012345);
	EQUAL(grh->next_hdr, 0x1b);
	EQUAL(grh->hop_limit, 3);
	OK(memcmp(&grh->sgid, &av.grh.dgid, sizeof grh->sgid));
}

CASE(datagram_to_nowhere_is_lost, "ib")
{
	struct ibv_ah_attr right = own_address(), no_lid = with_grh(right), wrong_lid = right, wrong_gid = with_grh(right);

	opt.type = IBV_QPT_UD;
	make_pair();
	no_lid.dlid = 0, wrong_lid.dlid += 100, wrong_gid.grh.dgid.raw[15] ^= 1;
	no_lid.sl = wrong_lid.sl = wrong_gid.sl = 1;
	post_recv(&b, 1, 100);
	datagram(1, no_lid, b.qp->qp_num);
	datagram(2, wrong_lid, b.qp->qp_num);
	datagram(3, wrong_gid, b.qp->qp_num);
	datagram(4, right, b.qp->qp_num);
	EQUAL(EXPECT(&b, 1, SUCCESS).sl, 0);
}

CASE(multicast_needs_its_lid, "ib")
{
	enum { GROUP_LID = 0xc001, GROUP_QPN = 0xffffff };
	const union ibv_gid group = {.raw = {0xff, 0x12, [15] = 1}};
	struct ibv_ah_attr av = with_grh(own_address()), unicast;

	opt.type = IBV_QPT_UD;
	make_pair();
	EQUAL(ibv_attach_mcast(b.qp, &group, 0), EINVAL);
	OK(ibv_attach_mcast(b.qp, &group, GROUP_LID));
	av.grh.dgid = group;
	unicast = av, unicast.sl = 1, av.dlid = GROUP_LID;
	post_recv(&b, 1, 100);
	datagram(1, unicast, GROUP_QPN);
	datagram(2, av, GROUP_QPN);
	EQUAL(EXPECT(&b, 1, SUCCESS).sl, 0);
	OK(memcmp(&((struct ibv_grh *)b.buf)->dgid, &group, sizeof group));
	OK(ibv_detach_mcast(b.qp, &group, GROUP_LID));
}

CASE(own_multicast_can_be_blocked, "ib")
{
	enum { GROUP_LID = 0xc001, GROUP_QPN = 0xffffff };
	const union ibv_gid group = {.raw = {0xff, 0x12, [15] = 1}};
	struct ibv_ah_attr av = with_grh(own_address());

	opt.type = IBV_QPT_UD;
	make_end(&a), make_end(&b);
	OK(ibv_destroy_qp(a.qp));
	CHECK(a.qp = ibv_create_qp_ex(ctx, &(struct ibv_qp_init_attr_ex){
		.send_cq = a.cq, .recv_cq = a.cq, .cap = {4, 4, 1, 1}, .qp_type = IBV_QPT_UD, .pd = a.pd,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS, .create_flags = IBV_QP_CREATE_BLOCK_SELF_MCAST_LB}));
	connect_qps();
	OK(ibv_attach_mcast(a.qp, &group, GROUP_LID) || ibv_attach_mcast(b.qp, &group, GROUP_LID));
	av.grh.dgid = group, av.dlid = GROUP_LID;
	post_recv(&a, 1, 100), post_recv(&b, 2, 100);
	datagram(3, av, GROUP_QPN);
	EXPECT(&b, 2, SUCCESS);
	EXPECT_EMPTY(&a);
	OK(ibv_detach_mcast(a.qp, &group, GROUP_LID) || ibv_detach_mcast(b.qp, &group, GROUP_LID));
}

CASE(pkey_index_is_in_the_table, "ib")
{
	const int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = 1, .pkey_index = port_attr().pkey_tbl_len}, got;
	struct ibv_qp_init_attr init;

	make_end(&a);
	EQUAL(ibv_modify_qp(a.qp, &attr, mask), EINVAL);
	attr.pkey_index--;
	OK(ibv_modify_qp(a.qp, &attr, mask));
	OK(ibv_query_qp(a.qp, &got, IBV_QP_PKEY_INDEX, &init));
	EQUAL(got.pkey_index, attr.pkey_index);
}
