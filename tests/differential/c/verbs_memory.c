// Protection domains, regions and windows.
#include "verbs.h"

struct table pds = {"pd", 2}, mrs = {"mr", 4}, mws = {"mw", 3};

bool alloc_pd(void)
{
	if (full(&pds))
		return false;
	struct ibv_pd *pd = ibv_alloc_pd(context);
	if (made(pd))
		add(&pds, pd);
	return true;
}

static bool dealloc_pd(void)
{
	struct ibv_pd *pd = any(&pds);
	if (!pd)
		return false;
	say(" %s", symbol(&pds, pd));
	if (result(ibv_dealloc_pd(pd)))
		drop(&pds, pd);
	return true;
}

// Most objects share a domain, or few could work together.
struct ibv_pd *usual_pd(void) { return pds.slot[0] && chance(70) ? pds.slot[0] : any(&pds); }

struct mr *mr_with(struct ibv_pd *pd, unsigned access)
{
	struct table fit = {.limit = SLOTS};
	struct mr *m;
	EACH(m, mrs)
		if (m->pd == pd && (m->access & access) == access)
			fit.slot[i_] = m;
	return any(&fit);
}

static unsigned draw_access(void)
{
	unsigned access = phase == SETTING_UP || chance(60) ? ALL_ACCESS : below(ALL_ACCESS + 1);
	if (flawed(15, "rare access"))
		access |= ONE_OF(IBV_ACCESS_ZERO_BASED, IBV_ACCESS_ON_DEMAND, IBV_ACCESS_HUGETLB, FLUSH_GLOBAL, FLUSH_PERSISTENT,
				 1 << 12, IBV_ACCESS_RELAXED_ORDERING);
	say(" access %#x", access);
	return access;
}

bool reg_mr(void)
{
	struct mr m = {.pd = usual_pd(), .base = (uintptr_t)arena};
	if (!m.pd || full(&mrs))
		return false;
	say(" %s", symbol(&pds, m.pd));
	m.access = draw_access();
	m.start = ONE_OF(0, 8, 1001);
	m.end = ARENA - ONE_OF(0, 8, 1001);
	if (chance(25))
		m.base = 1ull << 40, say(" with an iova");

	bool usable = false;
	if (flawed(4, "empty"))
		m.end = m.start;
	else if (flawed(4, "read-only page"))
		m.end = ARENA + 1;
	else if (flawed(4, "unreadable page"))
		m.end = ARENA + 4096 + 1;
	else if (flawed(3, "iova at another offset"))
		m.base += 8;
	else
		usable = true;
	say(" %u to %u", m.start, m.end);
	if (!made(m.v = ibv_reg_mr_iova2(m.pd, arena + m.start, m.end - m.start, m.base + m.start, m.access)))
		return true;
	say(" %s", m.v->lkey == m.v->rkey ? "one key" : "two keys");
	if (usable)
		add(&mrs, memcpy(malloc(sizeof m), &m, sizeof m));
	else
		must(!ibv_dereg_mr(m.v));
	return true;
}

// A receive that is too short stays valid, so that a failure has one cause.
static struct mr *changeable_mr(void)
{
	struct mr *m = any(&mrs);
	for (int i = 0; i < RECV_LANES; i++)
		if (receives[i] && receives[i]->mr == m && receives[i]->flaw)
			return NULL;
	return sends_wait() ? NULL : m;
}

static void lose_receives(const struct mr *m)
{
	for (int i = 0; i < RECV_LANES; i++)
		if (receives[i] && receives[i]->mr == m)
			receives[i]->mr = NULL, receives[i]->flaw = "bad lkey";
}

static bool dereg_mr(void)
{
	struct mr *m = changeable_mr();
	if (!m)
		return false;
	say(" %s", symbol(&mrs, m));
	if (result(ibv_dereg_mr(m->v)))
		lose_receives(m), drop(&mrs, m);
	return true;
}

// Neither provider passes this on, so the region stays as it is.
static bool rereg_mr(void)
{
	struct mr *m = changeable_mr();
	if (!m)
		return false;
	int flags = 1 + below(IBV_REREG_MR_FLAGS_SUPPORTED);
	int access = flags & IBV_REREG_MR_CHANGE_ACCESS ? m->access : 0;
	say(" %s flags %#x", symbol(&mrs, m), flags);
	result(ibv_rereg_mr(m->v, flags, m->pd, m->v->addr, m->v->length, access) ? -1 : 0);
	return true;
}

static bool alloc_mw(void)
{
	struct ibv_pd *pd = usual_pd();
	if (!pd || full(&mws))
		return false;
	int type = flawed(5, "no such type") ? ONE_OF(0, 3) : ONE_OF(1, 2, 2);
	say(" %s type %d", symbol(&pds, pd), type);
	struct mw *w = calloc(1, sizeof *w);
	if (made(w->v = ibv_alloc_mw(pd, type)))
		w->rkey = w->v->rkey, add(&mws, w);
	return true;
}

static bool dealloc_mw(void)
{
	struct mw *w = any(&mws);
	if (!w || sends_wait())
		return false;
	say(" %s", symbol(&mws, w));
	if (result(ibv_dealloc_mw(w->v)))
		drop(&mws, w);
	return true;
}

const struct step memory_steps[] = {
	{"alloc_pd", 2, alloc_pd}, {"dealloc_pd", 1, dealloc_pd}, {"reg_mr", 10, reg_mr},        {"dereg_mr", 3, dereg_mr},
	{"rereg_mr", 1, rereg_mr}, {"alloc_mw", 5, alloc_mw},     {"dealloc_mw", 1, dealloc_mw}, {0},
};
