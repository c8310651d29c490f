//go:build mpi

package main

/*
#include <stdlib.h>
#ifdef __GLIBC__
#include <malloc.h>

// MPI's collectives take scratch memory for each call, and Go makes the calls from any
// thread. One heap that keeps a chunk's worth spares them the page faults. This must
// run before Go starts its threads, which would each get a heap.
__attribute__((constructor)) static void keep_scratch(void) {
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 64 << 20);
}
#endif
*/
import "C"
