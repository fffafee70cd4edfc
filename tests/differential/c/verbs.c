// The part "verbs": one context, and objects that are wired by hand.
#include "differential.h"

static struct ibv_context *context;
static struct table pds = {"pd", 3};

static void start(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	must(list && *list && (context = ibv_open_device(*list)));
}

static bool alloc_pd(void)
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

static void observe(void) {}

static void finish(void) { result(ibv_close_device(context)); }

static const struct step pd_steps[] = {{"alloc_pd", 2, alloc_pd}, {"dealloc_pd", 1, dealloc_pd}, {0}};
static const struct step *const steps[] = {pd_steps, NULL};

const struct part verbs_part = {"verbs", 10, start, steps, observe, finish};
