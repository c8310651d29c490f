//go:build mpi

#include <stdlib.h>

#include "_cgo_export.h"

static MPI_Comm calls, notes;
static MPI_Op kernel;

#define TRY(call) do { int code = (call); if (code != MPI_SUCCESS) return code; } while (0)

static MPI_Datatype datatype(int type) {
    switch (type) {
    case FLOAT32: return MPI_FLOAT;
    case FLOAT64: return MPI_DOUBLE;
    case 2: return MPI_UINT16_T;
    case 4: return MPI_UINT32_T;
    case 8: return MPI_UINT64_T;
    default: return MPI_UINT8_T;
    }
}

static void apply(void *in, void *inout, int *count, MPI_Datatype *type) {
    int size;
    MPI_Type_size(*type, &size);
    fedcommCombine(in, inout, *count * size);
}

int lib_start(int *rank, int *size, int *serialized) {
    // Otherwise Open MPI keeps a rank that has closed until all have.
    setenv("OMPI_MCA_async_mpi_finalize", "1", 0);
    int level;
    TRY(MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &level));
    *serialized = level >= MPI_THREAD_SERIALIZED;
    TRY(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN));
    TRY(MPI_Comm_dup(MPI_COMM_WORLD, &notes));
    calls = MPI_COMM_WORLD;
    TRY(MPI_Op_create(apply, 1, &kernel));
    TRY(MPI_Comm_rank(calls, rank));
    return MPI_Comm_size(calls, size);
}

int lib_place(int *rank, int *size) {
    MPI_Comm host;
    TRY(MPI_Comm_split_type(calls, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host));
    TRY(MPI_Comm_rank(host, rank));
    TRY(MPI_Comm_size(host, size));
    return MPI_Comm_free(&host);
}

int lib_finish(void) { return MPI_Finalize(); }

pending *lib_new(int length) {
    pending *p = malloc(sizeof *p + length);
    if (!p) abort(); // as Go does when out of memory
    *p = (pending){.request = MPI_REQUEST_NULL, .length = length, .data = p + 1};
    return p;
}

void lib_free(pending *p) { free(p); }

int lib_test(pending *p) { return MPI_Test(&p->request, &p->done, MPI_STATUS_IGNORE); }

int lib_send(pending *p, int peer) {
    p->peer = peer;
    return MPI_Isend(p->data, p->length, MPI_BYTE, peer, 0, notes, &p->request);
}

// Starts to receive the next note, if one has come.
int lib_receive(pending **p) {
    int found, length;
    MPI_Message message;
    MPI_Status status;
    TRY(MPI_Improbe(MPI_ANY_SOURCE, 0, notes, &found, &message, &status));
    if (!found) return MPI_SUCCESS;
    TRY(MPI_Get_count(&status, MPI_BYTE, &length));
    if (length < 0 || length > 1 << 20) return MPI_ERR_COUNT;
    *p = lib_new(length);
    (*p)->peer = status.MPI_SOURCE;
    return MPI_Imrecv((*p)->data, length, MPI_BYTE, &message, &(*p)->request);
}

int lib_start_and(pending *p) {
    return MPI_Iallreduce(MPI_IN_PLACE, p->data, p->length, MPI_UINT8_T, MPI_BAND, calls, &p->request);
}

int lib_start_gather(pending *p, int each) {
    return MPI_Iallgather(MPI_IN_PLACE, each, MPI_BYTE, p->data, each, MPI_BYTE, calls, &p->request);
}

int lib_allreduce(void *data, int count, int type, int native) {
    return MPI_Allreduce(MPI_IN_PLACE, data, count, datatype(type), native ? MPI_SUM : kernel, calls);
}

int lib_broadcast(void *data, int count, int type, int root) {
    return MPI_Bcast(data, count, datatype(type), root, calls);
}

int lib_allgather(void *data, int count, int type) {
    return MPI_Allgather(MPI_IN_PLACE, count, datatype(type), data, count, datatype(type), calls);
}

int lib_allgatherv(void *data, const int *counts, const int *starts, int type) {
    return MPI_Allgatherv(MPI_IN_PLACE, 0, datatype(type), data, counts, starts, datatype(type), calls);
}

// Leaves this rank's result at the start of data.
int lib_reduce_scatter(void *data, const int *counts, int type, int native) {
    return MPI_Reduce_scatter(MPI_IN_PLACE, data, counts, datatype(type), native ? MPI_SUM : kernel, calls);
}
