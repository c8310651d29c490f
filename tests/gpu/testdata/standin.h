/* Stand-ins for libcuda.so.1 and libnccl.so.2, which the tests compile. They are
 * stricter than the real ones: they punish what a real GPU often forgives.
 *
 * STANDIN_GPUS    the visible GPUs, one letter each, which is also the UUID
 * STANDIN_TRACE   a file that gets a line for each call that the tests count
 * STANDIN_DIR     where NCCL's ranks meet
 * STANDIN_FAULT   what goes wrong; see cuda.c and nccl.c
 * STANDIN_NCCL    NCCL's version code
 * STANDIN_SHM     how many NCCL communicators fit in /dev/shm
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct CUstream_st;

/* The stand-in driver offers these to the stand-in NCCL. */
int standin_enqueue(struct CUstream_st *stream, void (*work)(void *), void *argument);
char *standin_memory(unsigned long long address, size_t n); /* NULL unless all of it is mapped */
char standin_current_gpu(void);                             /* 0 with no current context */
void standin_trace(const char *what);                       /* adds the process and the thread's cores */
int standin_fault(const char *name);                        /* whether STANDIN_FAULT lists it */
