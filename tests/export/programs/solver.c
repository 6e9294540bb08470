/* An MPI job in which each rank has more steps than the one before, and rank 2 holds up the others. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void *volatile cells;

__attribute__((noipa)) void step(void) { cells = malloc(1000); }

__attribute__((noipa)) int write_checkpoint(void) { return usleep(1000000) + 1; }

int main(int argc, char **argv) {
    int rank, sum;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int round = 0; round < 10 * (rank + 1); round++) step();
    if (rank == 2) write_checkpoint();
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) printf("%d\n", sum);
    return MPI_Finalize();
}
