// The differential program makes seeded random calls, and prints what they do.
// What it prints must depend on the seed and the device's behaviour alone: no
// time, address, key, QP number or port. See docs/interop.md.
#pragma once

#include <errno.h>
#include <infiniband/verbs.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

// How long to wait for what must come. Only a failure waits so long.
enum { PATIENCE_MS = 10000 };

// A step returns false, having printed and changed nothing, if it lacks an
// object to work on. Another is then drawn.
struct step {
	const char *name;
	unsigned weight;
	bool (*run)(void);
};

// A part is a kind of sequence. Each seed of each part has a process of its own.
struct part {
	const char *name;
	unsigned length;                 // steps in a seed
	void (*start)(void);             // before the first step
	const struct step *const *steps; // tables, up to a NULL; each ends with {0}
	void (*observe)(void);           // after each step, to print what came of it
	void (*finish)(void);            // after the last step
};

// A build has one of them.
extern const struct part verbs_part __attribute__((weak)), cm_part __attribute__((weak));

extern unsigned seed;
extern bool iwarp;
extern struct in_addr address; // the device's

// Random numbers start anew in each step. Compilers order a call's arguments and
// an initializer's fields as they like, so draw at most once in a statement.
unsigned below(unsigned n);
bool chance(unsigned percent);
#define ONE_OF(...) ({ const long long of_[] = {__VA_ARGS__}; of_[below(COUNT(of_))]; })

// say adds to the current line, and line starts another in the same step.
void say(const char *format, ...) __attribute__((format(printf, 1, 2)));
void line(const char *format, ...) __attribute__((format(printf, 1, 2)));

// These say " = ok" or " = EINVAL", and return whether the call succeeded.
bool result(int status); // 0, an errno, or -1 with errno set
bool made(const void *object);

// must ends the seed if a call that the program itself relies on has failed.
#define must(ok) ((ok) ? (void)0 : broken(#ok))
void broken(const char *what) __attribute__((noreturn));

int64_t now_ms(void);

// A table holds the live objects of one kind. Their symbols are "qp0", "qp1", ...
enum { SLOTS = 8 };
struct table {
	const char *kind;
	unsigned limit; // at most SLOTS
	void *slot[SLOTS];
};

bool full(const struct table *);
void add(struct table *, void *object); // says its symbol
void drop(struct table *, const void *object);
void *any(const struct table *); // NULL if it is empty
const char *symbol(const struct table *, const void *object); // "none" for NULL, "unknown" for a stranger
#define EACH(object, table) \
	for (unsigned i_ = 0; i_ < SLOTS; i_++) \
		if (((object) = (table).slot[i_]))
