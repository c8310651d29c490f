// Wraps MPI's macros and handles, whose types differ between libraries.
// Functions that return an int return an MPI error code.
#include <mpi.h>
#include <stdint.h>

// An operation in flight, with the memory that MPI may touch until it is done.
typedef struct {
    MPI_Request request;
    int done, peer, length;
    void *data;
} pending;

// The element types: unsigned integers by their size, and the floats that MPI sums itself.
enum { FLOAT32 = 32, FLOAT64 = 64 };

int lib_start(int *rank, int *size, int *serialized);
int lib_place(int *rank, int *size);
int lib_finish(void);

pending *lib_new(int length);
void lib_free(pending *p);
int lib_test(pending *p);
int lib_send(pending *p, int peer);
int lib_receive(pending **p);
int lib_start_and(pending *p);
int lib_start_gather(pending *p, int each);

int lib_allreduce(void *data, int count, int type, int native);
int lib_broadcast(void *data, int count, int type, int root);
int lib_allgather(void *data, int count, int type);
int lib_allgatherv(void *data, const int *counts, const int *starts, int type);
int lib_reduce_scatter(void *data, const int *counts, int type, int native);
