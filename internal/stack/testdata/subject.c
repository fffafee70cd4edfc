/*
 * Waits in a known place: it sleeps in read, or with an argument it spins. Each
 * call that a stack should show is marked with the name of its caller.
 */
#include <alloca.h>
#include <string.h>
#include <unistd.h>

static volatile int spin;

static inline __attribute__((always_inline)) int inlined(char *buffer)
{
	if (write(1, "", 1) != 1)
		return 0;
	while (spin) {} return read(0, buffer, 1) + 1; /* inlined */
}

__attribute__((noinline, optimize("no-omit-frame-pointer"))) int wait_here(void)
{
	char buffer[300];

	return inlined(buffer) + buffer[0]; /* wait_here */
}

__attribute__((noinline)) int grow(int size)
{
	volatile char *room = (char *)memset(alloca(size), 0, size);

	return wait_here() + room[0]; /* grow */
}

int main(int argc, char **argv)
{
	spin = argc > 1;
	return grow(100 * argc) + 1; /* main */
}
