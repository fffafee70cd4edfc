// Ids, their options and their addresses.
#define _GNU_SOURCE
#include "cm.h"

#include <arpa/inet.h>
#include <stdio.h>

struct table ends = {"id", SLOTS}, channels = {"channel", 3};
struct ibv_pd *cm_pd;

struct end *pick(unsigned phases)
{
	struct end *fit[SLOTS], *e;
	unsigned n = 0;
	EACH(e, ends)
		if (is_in(e, phases))
			fit[n++] = e;
	return n ? fit[below(n)] : NULL;
}

struct end *pick_mostly(unsigned right, unsigned wrong) { return pick(chance(12) ? wrong & ~right : right); }

void name(const struct end *e) { say(" %s", symbol(&ends, e)); }

/* Addresses */

// Each seed has ports of its own, as TCP remembers those of the last.
enum { PORTS = 3 };
static uint16_t first_port(void) { return 10000 + seed % 5000 * PORTS; }

#define DEVICE "device"
static const char *const rare_hosts[] = {"127.0.0.1", "::1", "198.51.100.77", "2001:db8:77::1", "::ffff:0.0.0.0"};
enum { FIRST_FOREIGN = 2 };

// The result lasts until the next call but one.
static struct sockaddr *make_address(const char *host, uint16_t port)
{
	static struct sockaddr_in6 made[2];
	static unsigned next;
	struct sockaddr_in6 *v6 = memset(&made[next++ % 2], 0, sizeof *made);
	struct sockaddr_in *v4 = (void *)v6;
	v6->sin6_family = strchr(host, ':') ? AF_INET6 : AF_INET;
	v6->sin6_port = htons(port);
	if (!strcmp(host, DEVICE))
		v4->sin_addr = address;
	else
		must(inet_pton(v6->sin6_family, host, v6->sin6_family == AF_INET ? (void *)&v4->sin_addr : &v6->sin6_addr));
	return (void *)v6;
}

struct sockaddr *group_address(unsigned group) { return make_address(group ? "ff0e::77" : "239.7.7.7", 0); }

static char *scratch(void)
{
	static char texts[8][160];
	static unsigned next;
	return texts[next++ % COUNT(texts)];
}

static uint16_t port_of(const struct sockaddr *a) { return ntohs(((struct sockaddr_in *)a)->sin_port); }
static bool is_ephemeral(uint16_t port) { return port >= 32768; }

const char *address_name(const struct sockaddr *a)
{
	const struct sockaddr_in *v4 = (void *)a;
	char host[INET6_ADDRSTRLEN] = DEVICE, *text = scratch();
	if (a->sa_family == AF_INET6)
		inet_ntop(AF_INET6, &((struct sockaddr_in6 *)a)->sin6_addr, host, sizeof host);
	else if (a->sa_family != AF_INET)
		return "none";
	else if (v4->sin_addr.s_addr != address.s_addr)
		inet_ntop(AF_INET, &v4->sin_addr, host, sizeof host);
	uint16_t port = port_of(a);
	if (!port || is_ephemeral(port))
		sprintf(text, "%s/%s", host, port ? "ephemeral" : "0");
	else
		sprintf(text, "%s/port%d", host, port - first_port());
	return text;
}

const char *gid_name(const union ibv_gid *gid)
{
	union ibv_gid first;
	if (iwarp && !ibv_query_gid(cm_pd->context, 1, 0, &first) && !memcmp(gid, &first, sizeof first))
		return "MAC";
	if (IN6_IS_ADDR_V4MAPPED((struct in6_addr *)gid) && !memcmp(gid->raw + 12, &address, 4))
		return DEVICE;
	return inet_ntop(AF_INET6, gid, scratch(), INET6_ADDRSTRLEN);
}

static const char *flow_name(const struct end *e, uint32_t label)
{
	uint32_t ours = ntohs(rdma_get_src_port(e->id)), theirs = ntohs(rdma_get_dst_port(e->id));
	uint32_t hash = e->passive ? theirs * 31 + ours : ours * 31 + theirs;
	return !label ? "0" : label == (hash & 0xfffff) ? "hash" : "other";
}

const char *vector_name(const struct end *e, const struct ibv_ah_attr *a)
{
	union ibv_gid sgid = {0};
	if (!a->is_global)
		return "no vector";
	ibv_query_gid(cm_pd->context, 1, a->grh.sgid_index, &sgid);
	char *text = scratch();
	sprintf(text, "port %u sgid %s dgid %s hops %u class %u flow %s sl %u", a->port_num, gid_name(&sgid),
		gid_name(&a->grh.dgid), a->grh.hop_limit, a->grh.traffic_class, flow_name(e, a->grh.flow_label), a->sl);
	return text;
}

const char *qpn_name(uint32_t qpn)
{
	struct end *e;
	if (!qpn || qpn == 0xffffff)
		return qpn ? "multicast" : "0";
	EACH(e, ends)
		if (e->qpn == qpn)
			return symbol(&ends, e);
	return "gone";
}

void say_route(const struct end *e)
{
	const struct rdma_route *r = &e->id->route;
	line("%s at %s", symbol(&ends, e), address_name(&r->addr.src_addr));
	if (e->phase >= ADDR_RESOLVED)
		say(" to %s", address_name(&r->addr.dst_addr));
	if (!e->id->verbs)
		return;
	say(" port %u pkey %#x", e->id->port_num, r->addr.addr.ibaddr.pkey);
	if (!iwarp || e->passive || e->phase == BOUND) // librdmacm asks for GIDs only then
		say(" sgid %s", gid_name(&r->addr.addr.ibaddr.sgid));
	for (struct ibv_sa_path_rec *p = r->path_rec; p < r->path_rec + r->num_paths; p++) {
		line("path %s to %s mtu %u hops %u class %u flow %s", gid_name(&p->sgid), gid_name(&p->dgid), p->mtu,
		     p->hop_limit, p->traffic_class, flow_name(e, ntohl(p->flow_label)));
		say(" lifetime %u pkey %#x sl %u rate %u reversible %d", p->packet_life_time, p->pkey, p->sl, p->rate, p->reversible);
	}
}

static struct sockaddr *draw_source(struct end *e)
{
	const char *host = chance(50) ? DEVICE : chance(75) ? "0.0.0.0" : "::";
	if (chance(15))
		host = rare_hosts[below(e->bind_tried ? FIRST_FOREIGN : COUNT(rare_hosts))];
	e->bind_tried = true;
	return make_address(host, chance(35) ? 0 : first_port() + below(PORTS));
}

/* Steps */

uint32_t made_up_qpn(void)
{
	static uint32_t next = 0x700000;
	return next++;
}

struct end *new_end(struct rdma_cm_id *id)
{
	struct end *e = calloc(1, sizeof *e);
	e->id = id, id->context = e, e->qpn = made_up_qpn();
	add(&ends, e);
	return e;
}

// siw has no UD, yet Linux lets a UDP id listen on its TCP port.
static enum rdma_port_space draw_space(void)
{
	if (iwarp || chance(70))
		return RDMA_PS_TCP;
	return chance(85) ? RDMA_PS_UDP : RDMA_PS_IB;
}

static struct end *create_id(enum rdma_port_space space)
{
	struct rdma_event_channel *channel = any(&channels);
	struct rdma_cm_id *id;
	say(" space %#x on %s", space, symbol(&channels, channel));
	return result(rdma_create_id(channel, &id, NULL, space)) ? new_end(id) : NULL;
}

static bool step_create_id(void)
{
	if (full(&ends))
		return false;
	create_id(chance(4) ? 0x77 : draw_space());
	return true;
}

static void set_option(struct end *e, int option, int value, size_t size)
{
	say(" option %d value %d size %zu", option, value, size);
	result(rdma_set_option(e->id, RDMA_OPTION_ID, option, size == 1 ? &(uint8_t){value} : (void *)&value, size));
}

static void draw_option(struct end *e)
{
	int option = chance(4) ? 9 : below(4);
	bool is_flag = option == RDMA_OPTION_ID_REUSEADDR || option == RDMA_OPTION_ID_AFONLY;
	// A short ACK time-out could expire on a busy machine.
	int value = is_flag ? chance(75) : option == RDMA_OPTION_ID_TOS ? below(256) : ONE_OF(0, 14, 15, 16, 18, 31);
	set_option(e, option, value, is_flag != chance(5) ? sizeof(int) : 1);
}

static bool step_set_option(void)
{
	struct end *e = pick(chance(50) ? IN(IDLE) : ANY_PHASE);
	if (!e)
		return false;
	name(e), draw_option(e);
	return true;
}

static bool bind_to(struct end *e, struct sockaddr *a)
{
	say(" %s", address_name(a));
	if (!result(rdma_bind_addr(e->id, a)))
		return false;
	e->phase = BOUND;
	say_route(e);
	return true;
}

static bool step_bind(void)
{
	struct end *e = pick_mostly(IN(IDLE), ANY_PHASE);
	if (!e)
		return false;
	name(e), bind_to(e, draw_source(e));
	return true;
}

static void start_listening(struct end *e)
{
	int backlog = ONE_OF(0, 8, 5000, -1);
	say(" backlog %d", backlog);
	if (result(rdma_listen(e->id, backlog)))
		e->phase = LISTENING, say_route(e);
}

static bool step_listen(void)
{
	struct end *e = pick_mostly(IN(BOUND), ANY_PHASE);
	if (!e)
		return false;
	name(e), start_listening(e);
	return true;
}

static struct end *new_listener(enum rdma_port_space space)
{
	struct end *e = create_id(space);
	if (chance(30))
		line("set"), draw_option(e);
	line("bind");
	if (bind_to(e, draw_source(e)))
		line("listen"), start_listening(e);
	return e;
}

static bool step_new_listener(void)
{
	struct end *e;
	unsigned listeners = 0;
	EACH(e, ends)
		listeners += e->phase == LISTENING;
	if (full(&ends) || listeners >= 2)
		return false;
	new_listener(draw_space());
	return true;
}

static bool is_loopback(const struct sockaddr *a)
{
	const char *text = address_name(a);
	return !strncmp(text, "127.", 4) || !strncmp(text, "::1/", 4);
}

static bool resolve_addr(struct end *e, struct sockaddr *src, struct sockaddr *dst)
{
	say(" from %s to %s", src ? address_name(src) : "none", address_name(dst));
	bool ok = result(rdma_resolve_addr(e->id, src, dst, 2000));
	e->due += ok;
	return ok;
}

static uint16_t listener_port(const struct end *e) { return ntohs(rdma_get_src_port(e->id)); }

// Loopback addresses are left out: on Linux nothing can be reached through them.
static bool step_resolve_addr(void)
{
	struct end *e = pick_mostly(IN(IDLE) | IN(BOUND), ANY_PHASE), *listener = pick(IN(LISTENING));
	if (!e || is_loopback(rdma_get_local_addr(e->id)))
		return false;
	struct sockaddr *src = chance(30) ? draw_source(e) : NULL;
	if (src && (is_loopback(src) || src->sa_family == AF_INET6))
		return false;
	uint16_t port = listener && chance(80) ? listener_port(listener) : first_port() + below(PORTS);
	name(e);
	if (e->phase == BOUND && rdma_get_local_addr(e->id)->sa_family == AF_INET && chance(10)) {
		resolve_addr(e, NULL, make_address("2001:db8:77::1", port));
		return true;
	}
	// Perhaps the event is still unread when the id moves, or goes.
	struct rdma_event_channel *home = e->id->channel, *aside = e->phase <= BOUND && chance(20) ? set_aside(e) : NULL;
	if (resolve_addr(e, src, make_address(DEVICE, port)) && aside)
		await_unread(aside);
	if (!aside)
		return true;
	if (chance(50))
		line("migrate"), result(rdma_migrate_id(e->id, home));
	else
		line("destroy"), destroy_end(e);
	struct rdma_cm_event *left;
	line("get_event"), result(rdma_get_cm_event(aside, &left));
	rdma_destroy_event_channel(aside);
	return true;
}

static void resolve_route(struct end *e, int timeout)
{
	say(" timeout %d", timeout);
	e->due += result(rdma_resolve_route(e->id, timeout));
}

static bool step_resolve_route(void)
{
	struct end *e = pick_mostly(IN(ADDR_RESOLVED), ANY_PHASE);
	if (!e || !e->id->verbs)
		return false;
	name(e), resolve_route(e, chance(10) ? 0 : 2000);
	return true;
}

struct end *new_client(const struct end *listener)
{
	struct end *e = create_id(listener->id->ps);
	while (chance(30))
		line("set"), draw_option(e);
	line("resolve_addr"), resolve_addr(e, NULL, make_address(DEVICE, listener_port(listener))), await_events();
	line("resolve_route"), resolve_route(e, 2000), await_events();
	return e;
}

static bool step_create_channel(void)
{
	if (full(&channels))
		return false;
	add(&channels, new_channel());
	return true;
}

static bool step_migrate(void)
{
	struct end *e = any(&ends);
	struct rdma_event_channel *to = any(&channels);
	if (!e)
		return false;
	name(e), say(" to %s", symbol(&channels, to));
	result(rdma_migrate_id(e->id, to));
	return true;
}

static bool step_join(void)
{
	struct end *e = pick_mostly(IN(BOUND) | IN(ADDR_RESOLVED), ANY_PHASE);
	if (!e || (!is_udp(e) && !chance(10)))
		return false;
	unsigned group = chance(15);
	struct rdma_cm_join_mc_attr_ex attr = {
		.comp_mask = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
		.join_flags = chance(25) ? RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER : RDMA_MC_JOIN_FLAG_FULLMEMBER,
		.addr = group_address(group),
	};
	if (e->joined[group])
		return false;
	name(e), say(" %s flags %u", address_name(attr.addr), attr.join_flags);
	if (result(rdma_join_multicast_ex(e->id, &attr, NULL)))
		e->due++, e->joined[group]++;
	return true;
}

static bool step_leave(void)
{
	struct end *e = any(&ends);
	if (!e || (!e->joined[0] && !chance(3)))
		return false;
	name(e);
	e->joined[0] -= result(rdma_leave_multicast(e->id, group_address(0)));
	return true;
}

// A program that wants multicast binds a UDP id to its device.
static bool step_new_member(void)
{
	if (iwarp || full(&ends))
		return false;
	struct end *e = create_id(chance(85) ? RDMA_PS_UDP : RDMA_PS_IPOIB);
	line("bind");
	if (!bind_to(e, make_address(DEVICE, 0)))
		line("destroy"), destroy_end(e);
	return true;
}

const struct step id_steps[] = {
	{"create_id", 4, step_create_id},
	{"create_channel", 1, step_create_channel},
	{"set_option", 4, step_set_option},
	{"bind", 5, step_bind},
	{"listen", 5, step_listen},
	{"new_listener", 6, step_new_listener},
	{"new_member", 1, step_new_member},
	{"resolve_addr", 6, step_resolve_addr},
	{"resolve_route", 10, step_resolve_route},
	{"migrate", 2, step_migrate},
	{"join", 8, step_join},
	{"leave", 6, step_leave},
	{0},
};

static void start(void)
{
	struct ibv_context **devices = rdma_get_devices(NULL);
	must(devices && devices[0] && (cm_pd = ibv_alloc_pd(devices[0])));
	add(&channels, new_channel());
}

static void observe(void) { await_events(), await_flushes(); }

// Requests go first, as siw cannot destroy an id that waits for its answer.
static void finish(void)
{
	struct end *e;
	say(" all");
	while ((e = pick(IN(REQUEST_RECEIVED))) || (e = any(&ends)))
		line("destroy"), name(e), destroy_end(e), observe();
}

const struct part cm_part = {
	"cm", 50, start, (const struct step *const[]){id_steps, connection_steps, traffic_steps, NULL}, observe, finish,
};
