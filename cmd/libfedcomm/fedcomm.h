/* libfedcomm: collective operations over whichever communicator the settings choose.
 *
 * Functions that return int return FEDCOMM_OK or another fedcomm_status, and then
 * fedcomm_error_message and fedcomm_error_rank say more. Any thread may call any function.
 * Collectives on one communicator come one at a time; groups, sends and receives run concurrently.
 *
 * The library starts the fedcomm command that lies beside it, or else the one on PATH.
 * It cannot be unloaded, and returns FEDCOMM_FORKED in a child forked after it was loaded. */
#ifndef FEDCOMM_H
#define FEDCOMM_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Handles are opaque, never 0, and never reused: a stale one gives FEDCOMM_CLOSED. */
typedef uint64_t fedcomm_comm;
typedef uint64_t fedcomm_token;

typedef enum {
  FEDCOMM_OK,
  FEDCOMM_FAILED,      /* none of the kinds below */
  FEDCOMM_MISMATCH,    /* ranks disagree about a call */
  FEDCOMM_PEER_LOST,   /* a rank died or cannot be reached */
  FEDCOMM_PEER_LEFT,   /* a rank closed while others still needed it */
  FEDCOMM_TIMEOUT,     /* a limit ran out */
  FEDCOMM_ABORTED,     /* a rank aborted the job, or gave up a call */
  FEDCOMM_PLUGIN_DIED, /* this rank's plugin process crashed or froze */
  FEDCOMM_UNSUPPORTED, /* the backend or the type cannot do this */
  FEDCOMM_CLOSED,      /* the handle is closed */
  FEDCOMM_INVALID,     /* the arguments or settings make no sense */
  FEDCOMM_OVERFLOW,    /* an integer sum does not fit, and the backend cannot wrap */
  FEDCOMM_TAMPERED,    /* data was altered on its way */
  FEDCOMM_CANCELLED = 100, /* the call's token was cancelled */
  FEDCOMM_FORKED           /* this process is a fork of the one that loaded the library */
} fedcomm_status;

typedef enum {
  FEDCOMM_INT8 = 1, FEDCOMM_UINT8, FEDCOMM_INT16, FEDCOMM_UINT16,
  FEDCOMM_INT32, FEDCOMM_UINT32, FEDCOMM_INT64, FEDCOMM_UINT64,
  FEDCOMM_FLOAT16, FEDCOMM_BFLOAT16, FEDCOMM_FLOAT32, FEDCOMM_FLOAT64
} fedcomm_type;

/* The last three are bitwise, and take integers only. */
typedef enum { FEDCOMM_SUM = 1, FEDCOMM_MIN, FEDCOMM_MAX, FEDCOMM_AND, FEDCOMM_OR, FEDCOMM_XOR } fedcomm_operator;

/* ---- Errors ---- */

/* The cause and remedy of this thread's last failure, in UTF-8. Valid until its next failure. */
const char *fedcomm_error_message(void);
/* The world rank at fault in this thread's last failure, or -1. */
int fedcomm_error_rank(void);

/* ---- Ending a wait ----
 * Every function that waits takes a token last. A cancelled collective fails its group for good,
 * on all ranks; a cancelled receive that has taken nothing can be tried again. */

/* Only COMMUNICATOR_TIMEOUT, or a failure, ends the wait. */
#define FEDCOMM_NO_TOKEN ((fedcomm_token)0)
/* SIGINT during the call also ends it, and then goes on to the program's own handler.
 * If the program has no handler, the signal does what it did before. */
#define FEDCOMM_UNTIL_SIGINT ((fedcomm_token)1)

/* Makes a token that ends when it is cancelled, when parent ends, or with FEDCOMM_TIMEOUT
 * after seconds. Negative seconds mean no limit. */
int fedcomm_token_new(fedcomm_token parent, double seconds, fedcomm_token *token);
/* Ends the running and later calls that have this token, and frees it. Call it once for every
 * token, but not from a signal handler. */
int fedcomm_cancel(fedcomm_token token);

/* ---- Joining and leaving ---- */

/* Joins the job, and waits for all its ranks. Both lists hold "KEY=VALUE" and end with NULL.
 * settings may be NULL, and beat the environment; their keys may drop the prefix, as in "rank=2".
 * environment is read for settings and given to the plugin; NULL means this process's current one. */
int fedcomm_connect(const char *const *settings, const char *const *environment, fedcomm_comm *comm, fedcomm_token token);
/* Makes a communicator of count of comm's ranks, in the order given. Only they call it. */
int fedcomm_group(fedcomm_comm comm, const char *name, const int *ranks, size_t count, fedcomm_comm *group, fedcomm_token token);
/* Leaves, ends the running calls, and frees the handle. Closing the world ends its groups too. */
int fedcomm_close(fedcomm_comm comm);
/* Fails every group on every rank. All parties see reason, so keep private data out of it. */
int fedcomm_abort(fedcomm_comm comm, const char *reason);

int fedcomm_rank(fedcomm_comm comm, int *rank);
int fedcomm_size(fedcomm_comm comm, int *size);
/* A JSON object: communicator, version, facts, and for each rank of the group, world_ranks and
 * descriptions (its name for people). Valid until this thread next asks for a text. */
int fedcomm_info(fedcomm_comm comm, const char **json);

/* ---- Host memory ----
 * Collectives work in place, counts are in elements, and a failure leaves the buffer undefined.
 * Where there are counts, they hold one entry for each rank, and the buffer all their blocks in order. */

int fedcomm_barrier(fedcomm_comm comm, fedcomm_token token);
int fedcomm_allreduce(fedcomm_comm comm, void *buffer, size_t count, fedcomm_type type, fedcomm_operator op, fedcomm_token token);
int fedcomm_broadcast(fedcomm_comm comm, void *buffer, size_t count, fedcomm_type type, int root, fedcomm_token token);
/* Leaves the result in this rank's block, and the other blocks undefined. */
int fedcomm_reduce_scatter(fedcomm_comm comm, void *buffer, const size_t *counts, fedcomm_type type, fedcomm_operator op, fedcomm_token token);
/* Each rank fills its own block, and receives the others. count is that of the whole buffer. */
int fedcomm_allgather(fedcomm_comm comm, void *buffer, size_t count, fedcomm_type type, fedcomm_token token);
int fedcomm_allgatherv(fedcomm_comm comm, void *buffer, const size_t *counts, fedcomm_type type, fedcomm_token token);

/* Messages under one tag, from 0 to 2^31-1, arrive in order. */
int fedcomm_send(fedcomm_comm comm, const void *buffer, size_t count, fedcomm_type type, int peer, int tag, fedcomm_token token);
/* Waits for as long as the token allows and the peer lives. A message of over count elements is an error. */
int fedcomm_receive(fedcomm_comm comm, void *buffer, size_t count, fedcomm_type type, int peer, int tag, size_t *received, fedcomm_token token);

/* Zeroed memory that calls use without copying it to the plugin. Allocating is slow.
 * It stays valid until fedcomm_free, even after fedcomm_close. */
int fedcomm_alloc(fedcomm_comm comm, size_t bytes, void **memory);
int fedcomm_free(void *memory);

/* ---- The engine ----
 * It runs named operations on host memory in the background, and fuses small ones. Any thread starts
 * them, in any order, and each runs once all ranks have started its name. docs/design/engine.md says more. */

typedef uint64_t fedcomm_engine;
typedef uint64_t fedcomm_handle;

#define FEDCOMM_OFF (-1)
/* All ranks give the same. 0 tunes a value or takes its default, and FEDCOMM_OFF turns it off. */
typedef struct {
  int64_t fusion_threshold; /* the most bytes that share a call */
  double cycle_time;        /* the longest wait, in seconds, for more operations to share a cycle */
  int64_t cache_size;       /* names that ranks need not send again; 1,024 by default */
  fedcomm_comm negotiation; /* carries the agreement on what is ready; 0 means comm */
} fedcomm_engine_options;

/* Every rank of comm calls it. options may be NULL. */
int fedcomm_engine_new(fedcomm_comm comm, const fedcomm_engine_options *options, fedcomm_engine *engine, fedcomm_token token);
/* Ends the engine on every rank. What all ranks have started still runs, and the rest fails. */
int fedcomm_engine_close(fedcomm_engine engine);
/* A JSON object: cycles, cached_cycles, operations, calls, fusion_threshold, cycle_time and tuning.
 * Valid until this thread next asks for a text. */
int fedcomm_engine_stats(fedcomm_engine engine, const char **json);

/* These return at once, and the outcome comes from fedcomm_wait. name has 1 to 200 bytes, and is copied.
 * Keep the buffer, and leave it alone, until the operation is done or the engine is closed. */
int fedcomm_allreduce_async(fedcomm_engine engine, const char *name, void *buffer, size_t count, fedcomm_type type, fedcomm_operator op, fedcomm_handle *handle);
int fedcomm_broadcast_async(fedcomm_engine engine, const char *name, void *buffer, size_t count, fedcomm_type type, int root, fedcomm_handle *handle);
int fedcomm_allgather_async(fedcomm_engine engine, const char *name, void *buffer, size_t count, fedcomm_type type, fedcomm_handle *handle);
/* This rank has run out of data, and adds zeros to the others' sums. It is done once all have joined. */
int fedcomm_join_async(fedcomm_engine engine, fedcomm_handle *handle);

/* Returns the operation's outcome. If the token ends the wait first, the operation goes on. */
int fedcomm_wait(fedcomm_handle handle, fedcomm_token token);
/* Sets done to 1 if the operation has completed or failed, and else to 0. */
int fedcomm_poll(fedcomm_handle handle, int *done);
/* Frees a handle, and does not stop its operation. Call it once for each, also after the engine has closed. */
int fedcomm_release(fedcomm_handle handle);

/* ---- Device memory ----
 * The same collectives on CUDA memory. stream is a cudaStream_t, or NULL for the default one. A call
 * starts once the work on stream is done, and returns once its result is in place for any stream to read.
 * Sends and receives take host memory only. */

/* Chooses this rank's GPU, or with -1 the default: COMMUNICATOR_DEVICE, or else by local rank. It is a
 * collective. If you have not made it, comm's first device call does, for the GPU that holds its buffer.
 * json may be NULL, or gets an object with ordinal, transport ("nccl" or "adapter") and reason, valid until
 * this thread next asks for a text. */
int fedcomm_device_open(fedcomm_comm comm, int ordinal, const char **json, fedcomm_token token);

int fedcomm_device_allreduce(fedcomm_comm comm, void *buffer, size_t count, fedcomm_type type, fedcomm_operator op, void *stream, fedcomm_token token);
int fedcomm_device_broadcast(fedcomm_comm comm, void *buffer, size_t count, fedcomm_type type, int root, void *stream, fedcomm_token token);
int fedcomm_device_reduce_scatter(fedcomm_comm comm, void *buffer, const size_t *counts, fedcomm_type type, fedcomm_operator op, void *stream, fedcomm_token token);
int fedcomm_device_allgather(fedcomm_comm comm, void *buffer, size_t count, fedcomm_type type, void *stream, fedcomm_token token);
int fedcomm_device_allgatherv(fedcomm_comm comm, void *buffer, const size_t *counts, fedcomm_type type, void *stream, fedcomm_token token);

#ifdef __cplusplus
}
#endif
#endif
