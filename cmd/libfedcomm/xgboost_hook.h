/* Takes XGBoost's collective calls inside its process. Functions that return text return NULL, or why they failed. */
#ifndef FEDCOMM_XGBOOST_HOOK_H
#define FEDCOMM_XGBOOST_HOOK_H

#include <stddef.h>
#include <stdint.h>

/* One allreduce or broadcast, with the numbers that XGBoost's public C API has for types and operators. */
typedef struct {
  void *data;
  size_t bytes;
  int is_broadcast, element, op, root;
} hook_call;

/* Makes the call in place. A failure becomes an exception inside XGBoost. */
typedef const char *(*hook_answer)(uint64_t context, hook_call call);

/* Finds and tests the layout of a build, given its handle from dlopen. It ends the calling thread's XGBoost communicator. */
const char *hook_learn(void *library);
/* Until hook_remove, the calling thread's XGBoost takes itself for a rank of a job, whose calls go to answer. */
const char *hook_install(hook_answer answer, uint64_t context, int rank, int size);
void hook_remove(void);

#endif
