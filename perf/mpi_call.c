/* MPI_Allreduce of 8 bytes, back to back: the median block's microseconds a call, on the slowest rank. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { BLOCKS = 101, CALLS = 5000 };

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
  float send[2] = {1, 2}, recv[2];
  double times[BLOCKS];
  int rank;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int block = 0; block < BLOCKS; block++) {
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (int call = 0; call < CALLS; call++) MPI_Allreduce(send, recv, 2, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    times[block] = (MPI_Wtime() - start) / CALLS;
  }
  MPI_Allreduce(MPI_IN_PLACE, times, BLOCKS, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  qsort(times, BLOCKS, sizeof *times, ascending);
  if (rank == 0) printf("8 %.4f\n", times[BLOCKS / 2] * 1e6);
  return MPI_Finalize();
}
