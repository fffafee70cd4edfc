/*
 * MPI's collectives, with every word checked, at sizes on
 * both sides of the usual eager limits. Rank 0 prints "checked N ranks".
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static int rank, ranks;
static unsigned *in, *out;

/* The word at index i of what one rank has for another. */
static unsigned word(int from, int to, int i)
{
	return (i + 1) * 2654435761u + from * 1000003u + to * 101u;
}

static void fill(unsigned *block, int to, int n)
{
	for (int i = 0; i < n; i++)
		block[i] = word(rank, to, i);
}

static void expect(const char *call, int i, unsigned got, unsigned want)
{
	if (got == want)
		return;
	fprintf(stderr, "rank %d: %s: word %d is %#x, want %#x\n", rank, call, i, got, want);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

/* Checks a block, and wipes it so that the next call cannot pass by doing nothing. */
static void check(const char *call, unsigned *block, int from, int to, int n)
{
	for (int i = 0; i < n; i++) {
		expect(call, i, block[i], word(from, to, i));
		block[i] = 0;
	}
}

static void bcast(int n)
{
	int root = ranks - 1;

	if (rank == root)
		fill(in, 0, n);
	MPI_Bcast(in, n, MPI_UNSIGNED, root, MPI_COMM_WORLD);
	check("MPI_Bcast", in, root, 0, n);
}

static void allreduce(int n)
{
	fill(out, 1, n);
	MPI_Allreduce(out, in, n, MPI_UNSIGNED, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < n; i++) {
		unsigned sum = 0;

		for (int from = 0; from < ranks; from++)
			sum += word(from, 1, i);
		expect("MPI_Allreduce", i, in[i], sum);
	}
}

static void allgather(int n)
{
	fill(out, 2, n);
	MPI_Allgather(out, n, MPI_UNSIGNED, in, n, MPI_UNSIGNED, MPI_COMM_WORLD);
	for (int from = 0; from < ranks; from++)
		check("MPI_Allgather", in + from * n, from, 2, n);
}

static void alltoall(int n)
{
	for (int to = 0; to < ranks; to++)
		fill(out + to * n, to, n);
	MPI_Alltoall(out, n, MPI_UNSIGNED, in, n, MPI_UNSIGNED, MPI_COMM_WORLD);
	for (int from = 0; from < ranks; from++)
		check("MPI_Alltoall", in + from * n, from, rank, n);
}

int main(int argc, char **argv)
{
	static const int sizes[] = {1, 1000, 70000};
	enum { SIZES = sizeof(sizes) / sizeof(*sizes) };

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	in = calloc(ranks * sizes[SIZES - 1], sizeof(*in));
	out = calloc(ranks * sizes[SIZES - 1], sizeof(*out));
	if (!in || !out)
		MPI_Abort(MPI_COMM_WORLD, 1);

	for (int i = 0; i < SIZES; i++) {
		bcast(sizes[i]);
		allreduce(sizes[i]);
		allgather(sizes[i]);
		alltoall(sizes[i]);
	}
	MPI_Barrier(MPI_COMM_WORLD);
	if (rank == 0)
		printf("checked %d ranks\n", ranks);
	return MPI_Finalize();
}
