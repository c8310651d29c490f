/* Times Open MPI the way `fedcomm bench` times us, in place on float64.
 * Usage: tcp_mpi OP SECONDS BYTES... */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PERIOD = 1021, MOST_CALLS = 5000, BARRIER_FROM = 64 << 10 };

static const char *op;
static int rank, size, length, *counts;
static double *buf, pattern[PERIOD], times[MOST_CALLS];

static int is(const char *name) { return strcmp(op, name) == 0; }

static void fill(void) {
    for (int at = 0; at < length; at += PERIOD)
        memcpy(buf + at, pattern, sizeof(double) * (length - at < PERIOD ? length - at : PERIOD));
}

static void call(void) {
    if (is("allreduce"))
        MPI_Allreduce(MPI_IN_PLACE, buf, length, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    else if (is("allgather"))
        MPI_Allgather(MPI_IN_PLACE, 0, MPI_DOUBLE, buf, length / size, MPI_DOUBLE, MPI_COMM_WORLD);
    else if (is("broadcast"))
        MPI_Bcast(buf, length, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    else
        MPI_Reduce_scatter(MPI_IN_PLACE, buf, counts, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

/* Each rank's input is its rank plus one. */
static int count_wrong(void) {
    int wrong = 0;
    for (int i = 0; i < (is("reduce-scatter") ? counts[rank] : length); i++)
        wrong += buf[i] != (is("broadcast") ? 1 : is("allgather") ? i / (length / size) + 1 : size * (size + 1) / 2);
    return wrong;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Returns the slowest rank's median. */
static double repeat(int calls) {
    for (int i = 0; i < calls; i++) {
        fill();
        if (length * sizeof(double) >= BARRIER_FROM) MPI_Barrier(MPI_COMM_WORLD);
        double start = MPI_Wtime();
        call();
        times[i] = MPI_Wtime() - start;
    }
    qsort(times, calls, sizeof(double), ascending);
    double median = times[calls / 2];
    MPI_Allreduce(MPI_IN_PLACE, &median, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return median;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    op = argv[1];
    counts = calloc(size, sizeof(int));
    for (int i = 0; i < PERIOD; i++) pattern[i] = rank + 1;
    for (int arg = 3; arg < argc; arg++) {
        length = atol(argv[arg]) / sizeof(double);
        if (is("allgather")) length = (length + size - 1) / size * size;
        for (long r = 0; r < size; r++) counts[r] = length * (r + 1) / size - length * r / size;
        buf = malloc(length * sizeof(double));
        double calls = atof(argv[2]) / (repeat(length * sizeof(double) <= 1 << 20 ? 9 : 1) + 1e-9);
        double median = repeat(calls < 3 ? 3 : calls > MOST_CALLS ? MOST_CALLS : (int)calls);
        int wrong = count_wrong();
        MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        if (rank == 0) printf("{\"median_us\": %f, \"wrong\": %d}\n", median * 1e6, wrong);
        free(buf);
    }
    return MPI_Finalize();
}
