// The start and end of a seed of the part "verbs", and the device's own queries.
#include "verbs.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

struct ibv_context *context;
struct ibv_device_attr device;
uint8_t *arena;
enum phase phase;

bool flawed(unsigned percent, const char *name)
{
	if (phase != RUNNING || !chance(percent))
		return false;
	say(" [%s]", name);
	return true;
}

bool parting(unsigned percent, const char *name)
{
	if (phase != PARTING || !chance(percent))
		return false;
	say(" [%s]", name);
	return true;
}

void fill(unsigned lane, unsigned lanes)
{
	for (unsigned i = lane * LANE; i < (lane + lanes) * LANE; i++)
		arena[i] = i * 7 + i / 251;
}

static bool query_device(void)
{
	struct ibv_device_attr d;
	if (!result(ibv_query_device(context, &d)))
		return true;
	line("vendor %#x part %u ports %u pkeys %u", d.vendor_id, d.vendor_part_id, d.phys_port_cnt, d.max_pkeys);
	line("max_sge %d max_sge_rd %d max_qp_rd_atom %d max_qp_init_rd_atom %d atomic_cap %d ack_delay %u", d.max_sge,
	     d.max_sge_rd, d.max_qp_rd_atom, d.max_qp_init_rd_atom, d.atomic_cap, d.local_ca_ack_delay);
	return true;
}

static bool query_port(void)
{
	struct ibv_port_attr p;
	int port = flawed(30, "no such port") ? ONE_OF(0, 2) : 1;
	if (!result(ibv_query_port(context, port, &p)))
		return true;
	line("state %d phys_state %u link_layer %u max_mtu %d active_mtu %d", p.state, p.phys_state, p.link_layer, p.max_mtu,
	     p.active_mtu);
	line("lid %u sm_lid %u lmc %u pkey_tbl_len %u max_vl_num %u flags %#x", p.lid, p.sm_lid, p.lmc, p.pkey_tbl_len,
	     p.max_vl_num, p.flags);
	return true;
}

static bool query_gid(void)
{
	struct ibv_gid_entry entry;
	int port = flawed(10, "no such port") ? 2 : 1;
	int index = ONE_OF(0, 1, 7, 5000);
	say(" %d", index);
	if (result(ibv_query_gid_ex(context, port, index, &entry, 0)))
		say(" type %u index %u port %u", entry.gid_type, entry.gid_index, entry.port_num);
	return true;
}

static bool query_pkey(void)
{
	__be16 pkey;
	int index = below(2);
	say(" %d", index);
	if (result(ibv_query_pkey(context, 1, index, &pkey)))
		say(" %#x", pkey);
	return true;
}

static void set_up(const char *name, bool (*step)(void))
{
	line("%s", name);
	step();
}
#define SET_UP(step) set_up(#step, step)

static void start(void)
{
	// gsiwd's side runs without privilege too.
	must(geteuid() || !setuid(65534));
	struct ibv_device **list = ibv_get_device_list(NULL);
	must(list && *list && (context = ibv_open_device(*list)));
	must(!ibv_query_device(context, &device) && !fcntl(context->async_fd, F_SETFL, O_NONBLOCK));
	// After the arena come a page that cannot be written, and one that cannot be read.
	must((arena = mmap(NULL, ARENA + 2 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) != MAP_FAILED);
	must(!mprotect(arena + ARENA, 4096, PROT_READ) && !mprotect(arena + ARENA + 4096, 4096, PROT_NONE));
	fill(SOURCE_LANE, 1 + CHAIN);

	SET_UP(alloc_pd), SET_UP(reg_mr), SET_UP(create_cq);
	if (chance(30))
		SET_UP(create_srq);
	SET_UP(create_qp), SET_UP(create_qp);
	if (!iwarp)
		SET_UP(create_ah), SET_UP(connect_qps);
	observe();
	phase = RUNNING;
}

static void finish(void)
{
	static const struct step last[] = {
		{"modify_laxly", 0, modify_laxly}, {"modify_laxly", 0, modify_laxly}, {"overrun_cq", 0, overrun_cq},
		{"read_too_deep", 0, read_too_deep}, {"send_behind", 0, send_behind}, {"post_send", 0, post_send},
		{"post_send", 0, post_send}, {"use_window", 0, use_window}, {"modify_srq", 0, modify_srq},
	};
	const struct step *step = &last[below(iwarp ? 1 : COUNT(last))];
	phase = PARTING;
	if (!iwarp)
		SET_UP(connect_qps), observe();
	line("%s", step->name);
	for (int tries = 20; tries && !step->run(); tries--)
		continue;
	observe();
	line("close_device");
	result(ibv_close_device(context));
}

static const struct step device_steps[] = {
	{"query_device", 1, query_device}, {"query_port", 1, query_port}, {"query_gid", 1, query_gid},
	{"query_pkey", 1, query_pkey}, {0},
};
static const struct step *const steps[] = {device_steps, memory_steps, queue_steps, qp_steps, post_steps, NULL};

const struct part verbs_part = {"verbs", 100, start, steps, observe, finish};
