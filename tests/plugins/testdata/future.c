// Rank 1 of 2, as version 99 of the mpi plugin would open. These calls may never change.
#include <mpi.h>
#include <unistd.h>

int main(void) {
    unsigned char versions[2] = {0, 99};
    int level;
    MPI_Comm notes;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &level);
    MPI_Comm_dup(MPI_COMM_WORLD, &notes);
    MPI_Allgather(MPI_IN_PLACE, 1, MPI_UINT8_T, versions, 1, MPI_UINT8_T, MPI_COMM_WORLD);
    pause(); // until the launcher ends the job
}
