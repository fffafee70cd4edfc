// differential PART DRIVER ADDRESS FIRST LAST runs the seeds FIRST to LAST on
// the only device there is. A seed's output is "seed N", and then its steps. A
// step's first line has its number and name, and its other lines are indented.
#define _GNU_SOURCE
#include "differential.h"

#include <arpa/inet.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { SEED_SECONDS = 60 };

unsigned seed;
bool iwarp;
struct in_addr address;

static uint64_t state;

// The generator is SplitMix64.
unsigned below(unsigned n)
{
	uint64_t z = state += 0x9e3779b97f4a7c15;
	z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
	z = (z ^ z >> 27) * 0x94d049bb133111eb;
	return (z ^ z >> 31) % n;
}

bool chance(unsigned percent) { return below(100) < percent; }

// The current step's heading, until the step prints something.
static char heading[64];

static void print(const char *prefix, const char *format, va_list args)
{
	int saved = errno;
	printf("%s%s", heading, prefix);
	*heading = 0;
	vprintf(format, args);
	errno = saved;
}

void say(const char *format, ...)
{
	va_list args;
	va_start(args, format);
	print("", format, args);
	va_end(args);
}

void line(const char *format, ...)
{
	va_list args;
	va_start(args, format);
	print("\n\t", format, args);
	va_end(args);
}

bool result(int status)
{
	const char *name = strerrorname_np(status == -1 ? errno : abs(status));
	say(" = %s", !status ? "ok" : name ? name : "unnamed");
	return !status;
}

bool made(const void *object) { return result(object ? 0 : -1); }

void broken(const char *what)
{
	line("BROKEN: %s: %m\n", what);
	exit(0);
}

int64_t now_ms(void)
{
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1000 + t.tv_nsec / 1000000;
}

static int find(const struct table *t, const void *object)
{
	for (unsigned i = 0; i < t->limit; i++)
		if (t->slot[i] == object)
			return i;
	return -1;
}

bool full(const struct table *t) { return find(t, NULL) < 0; }

void add(struct table *t, void *object)
{
	must(!full(t));
	t->slot[find(t, NULL)] = object;
	say(" %s", symbol(t, object));
}

void drop(struct table *t, const void *object) { t->slot[find(t, object)] = NULL; }

void *any(const struct table *t)
{
	void *live[SLOTS], *object;
	unsigned n = 0;
	EACH(object, *t)
		live[n++] = object;
	return n ? live[below(n)] : NULL;
}

const char *symbol(const struct table *t, const void *object)
{
	static char names[16][16];
	static unsigned next;
	if (!object || find(t, object) < 0)
		return object ? "unknown" : "none";
	char *name = names[next++ % COUNT(names)];
	snprintf(name, sizeof *names, "%s%d", t->kind, find(t, object));
	return name;
}

static const struct step *draw(const struct part *part)
{
	const struct step *chosen = NULL;
	unsigned total = 0;
	for (const struct step *const *table = part->steps; *table; table++)
		for (const struct step *s = *table; s->name; s++)
			if (below(total += s->weight) < s->weight)
				chosen = s;
	return chosen;
}

static void head(unsigned number, const char *name) { snprintf(heading, sizeof heading, "\n%u %s", number, name); }

static void on_fatal_signal(int number)
{
	line("BROKEN: SIG%s\n", sigabbrev_np(number));
	fflush(stdout);
	_exit(0);
}

static void run_seed(const struct part *part)
{
	const int fatal[] = {SIGALRM, SIGSEGV, SIGBUS, SIGABRT};
	for (unsigned i = 0; i < COUNT(fatal); i++)
		signal(fatal[i], on_fatal_signal);
	alarm(SEED_SECONDS);

	printf("seed %u", seed);
	state = (uint64_t)seed << 32;
	head(0, "start");
	part->start();
	for (unsigned n = 1; n <= part->length; n++) {
		state = (uint64_t)seed << 32 | n;
		const struct step *step;
		do {
			step = draw(part);
			head(n, step->name);
		} while (!step->run());
		part->observe();
	}
	head(part->length + 1, "finish");
	part->finish();
	say("\n");
	exit(0);
}

int main(int argc, char **argv)
{
	if (argc != 6 || !inet_aton(argv[3], &address)) {
		fputs("usage: differential verbs|cm rxe|siw ADDRESS FIRST LAST\n", stderr);
		return 2;
	}
	const struct part *part = strcmp(argv[1], "cm") ? &verbs_part : &cm_part;
	iwarp = !strcmp(argv[2], "siw");
	setvbuf(stdout, malloc(1 << 16), _IOFBF, 1 << 16);
	for (seed = atoi(argv[4]); seed <= (unsigned)atoi(argv[5]); seed++) {
		if (!fork())
			run_seed(part);
		int status;
		if (wait(&status) < 0 || status) {
			fprintf(stderr, "seed %u ended with status %#x\n", seed, status);
			return 1;
		}
	}
}
