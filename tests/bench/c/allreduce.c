/* allreduce BYTES COUNT prints the microseconds that one MPI_Allreduce takes, after some to connect. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { WARM_UP = 3 };

int main(int argc, char **argv)
{
	int rank, words = atoi(argv[1]) / sizeof(long), count = atoi(argv[2]);
	long *in = calloc(words, sizeof *in), *out = calloc(words, sizeof *out);
	double start = 0;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	for (int i = -WARM_UP; i < count; i++) {
		if (i == 0)
			start = MPI_Wtime();
		MPI_Allreduce(in, out, words, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
	}
	if (rank == 0)
		printf("took %.1f\n", (MPI_Wtime() - start) * 1e6 / count);
	MPI_Finalize();
}
