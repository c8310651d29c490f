//go:build cgo

/* The device functions of fedcomm.h. */
#include "_cgo_export.h"

int fedcomm_device_open(fedcomm_comm comm, int ordinal, const char **json, fedcomm_token token) {
  return GO(goDeviceOpen(comm, ordinal, (char **)json, token));
}

static int run(fedcomm_comm comm, glue_call call, void *buffer, void *stream, fedcomm_token token) {
  return GO(goDeviceCollective(comm, call, (uintptr_t)buffer, (uintptr_t)stream, token));
}

int fedcomm_device_allreduce(fedcomm_comm comm, void *buffer, size_t count, fedcomm_type type, fedcomm_operator op, void *stream, fedcomm_token token) {
  return run(comm, (glue_call){.kind = GLUE_ALLREDUCE, .count = count, .element = type, .op = op}, buffer, stream, token);
}
int fedcomm_device_broadcast(fedcomm_comm comm, void *buffer, size_t count, fedcomm_type type, int root, void *stream, fedcomm_token token) {
  return run(comm, (glue_call){.kind = GLUE_BROADCAST, .count = count, .element = type, .root = root}, buffer, stream, token);
}
int fedcomm_device_reduce_scatter(fedcomm_comm comm, void *buffer, const size_t *counts, fedcomm_type type, fedcomm_operator op, void *stream, fedcomm_token token) {
  return run(comm, (glue_call){.kind = GLUE_REDUCE_SCATTER, .counts = counts, .element = type, .op = op}, buffer, stream, token);
}
int fedcomm_device_allgather(fedcomm_comm comm, void *buffer, size_t count, fedcomm_type type, void *stream, fedcomm_token token) {
  return run(comm, (glue_call){.kind = GLUE_ALLGATHER, .count = count, .element = type}, buffer, stream, token);
}
int fedcomm_device_allgatherv(fedcomm_comm comm, void *buffer, const size_t *counts, fedcomm_type type, void *stream, fedcomm_token token) {
  return run(comm, (glue_call){.kind = GLUE_ALLGATHERV, .counts = counts, .element = type}, buffer, stream, token);
}
