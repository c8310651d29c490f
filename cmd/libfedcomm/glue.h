/* What the library's C and Go halves share. Not for users. */
#ifndef FEDCOMM_GLUE_H
#define FEDCOMM_GLUE_H

#include "fedcomm.h"

/* A collective's arguments, but for its buffer. The kinds are package communicator's. */
enum { GLUE_BARRIER = 1, GLUE_ALLREDUCE, GLUE_BROADCAST, GLUE_REDUCE_SCATTER, GLUE_ALLGATHER, GLUE_ALLGATHERV };
typedef struct {
  int kind, element, op, root;
  size_t count;
  const size_t *counts;
} glue_call;

#pragma GCC visibility push(hidden)

/* Every public function enters Go through this, because a fork has none of Go's threads and would hang there. */
#define GO(call) (glue_forked ? glue_refuse_fork() : (call))
extern int glue_forked;
int glue_refuse_fork(void);

/* These take over a string from malloc, and keep it for the calling thread. */
void glue_set_error(char *message, int rank);
const char *glue_keep_text(char *text);

const char *glue_library_path(void);
char **glue_environment(void);

/* Makes sure that SIGINT writes a byte to the descriptor, and returns how many have come so far. */
unsigned glue_watch_interrupts(int descriptor);
unsigned glue_interrupts(void);

#pragma GCC visibility pop
#endif
