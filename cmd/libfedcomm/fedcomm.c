//go:build cgo

/* The functions of fedcomm.h. Go cannot declare const, so this drops it. */
#include "_cgo_export.h"

int fedcomm_token_new(fedcomm_token parent, double seconds, fedcomm_token *token) { return GO(goTokenNew(parent, seconds, token)); }
int fedcomm_cancel(fedcomm_token token) { return GO(goCancel(token)); }

int fedcomm_connect(const char *const *settings, const char *const *environment, fedcomm_comm *comm, fedcomm_token token) {
  return GO(goConnect((char **)settings, environment ? (char **)environment : glue_environment(), comm, token));
}
int fedcomm_group(fedcomm_comm comm, const char *name, const int *ranks, size_t count, fedcomm_comm *group, fedcomm_token token) {
  return GO(goGroup(comm, (char *)name, (int *)ranks, count, group, token));
}
int fedcomm_close(fedcomm_comm comm) { return GO(goClose(comm)); }
int fedcomm_abort(fedcomm_comm comm, const char *reason) { return GO(goAbort(comm, (char *)reason)); }
int fedcomm_rank(fedcomm_comm comm, int *rank) { return GO(goRank(comm, rank)); }
int fedcomm_size(fedcomm_comm comm, int *size) { return GO(goSize(comm, size)); }
int fedcomm_info(fedcomm_comm comm, const char **json) { return GO(goInfo(comm, (char **)json)); }

int fedcomm_barrier(fedcomm_comm comm, fedcomm_token token) {
  return GO(goCollective(comm, (glue_call){.kind = GLUE_BARRIER, .element = FEDCOMM_UINT8}, NULL, token));
}
int fedcomm_allreduce(fedcomm_comm comm, void *buffer, size_t count, fedcomm_type type, fedcomm_operator op, fedcomm_token token) {
  return GO(goCollective(comm, (glue_call){.kind = GLUE_ALLREDUCE, .count = count, .element = type, .op = op}, buffer, token));
}
int fedcomm_broadcast(fedcomm_comm comm, void *buffer, size_t count, fedcomm_type type, int root, fedcomm_token token) {
  return GO(goCollective(comm, (glue_call){.kind = GLUE_BROADCAST, .count = count, .element = type, .root = root}, buffer, token));
}
int fedcomm_reduce_scatter(fedcomm_comm comm, void *buffer, const size_t *counts, fedcomm_type type, fedcomm_operator op, fedcomm_token token) {
  return GO(goCollective(comm, (glue_call){.kind = GLUE_REDUCE_SCATTER, .counts = counts, .element = type, .op = op}, buffer, token));
}
int fedcomm_allgather(fedcomm_comm comm, void *buffer, size_t count, fedcomm_type type, fedcomm_token token) {
  return GO(goCollective(comm, (glue_call){.kind = GLUE_ALLGATHER, .count = count, .element = type}, buffer, token));
}
int fedcomm_allgatherv(fedcomm_comm comm, void *buffer, const size_t *counts, fedcomm_type type, fedcomm_token token) {
  return GO(goCollective(comm, (glue_call){.kind = GLUE_ALLGATHERV, .counts = counts, .element = type}, buffer, token));
}

int fedcomm_send(fedcomm_comm comm, const void *buffer, size_t count, fedcomm_type type, int peer, int tag, fedcomm_token token) {
  return GO(goSend(comm, (void *)buffer, count, type, peer, tag, token));
}
int fedcomm_receive(fedcomm_comm comm, void *buffer, size_t count, fedcomm_type type, int peer, int tag, size_t *received, fedcomm_token token) {
  return GO(goReceive(comm, buffer, count, type, peer, tag, received, token));
}

int fedcomm_alloc(fedcomm_comm comm, size_t bytes, void **memory) { return GO(goAlloc(comm, bytes, (uintptr_t *)memory)); }
int fedcomm_free(void *memory) { return GO(goFree((uintptr_t)memory)); }
