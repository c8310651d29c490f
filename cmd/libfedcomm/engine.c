//go:build cgo

/* The engine's functions of fedcomm.h. */
#include "_cgo_export.h"

int fedcomm_engine_new(fedcomm_comm comm, const fedcomm_engine_options *options, fedcomm_engine *engine, fedcomm_token token) {
  return GO(goEngineNew(comm, options ? *options : (fedcomm_engine_options){0}, engine, token));
}
int fedcomm_engine_close(fedcomm_engine engine) { return GO(goEngineClose(engine)); }
int fedcomm_engine_stats(fedcomm_engine engine, const char **json) { return GO(goEngineStats(engine, (char **)json)); }

int fedcomm_allreduce_async(fedcomm_engine engine, const char *name, void *buffer, size_t count, fedcomm_type type, fedcomm_operator op, fedcomm_handle *handle) {
  return GO(goStart(engine, (char *)name, (glue_call){.kind = GLUE_ALLREDUCE, .count = count, .element = type, .op = op}, buffer, handle));
}
int fedcomm_broadcast_async(fedcomm_engine engine, const char *name, void *buffer, size_t count, fedcomm_type type, int root, fedcomm_handle *handle) {
  return GO(goStart(engine, (char *)name, (glue_call){.kind = GLUE_BROADCAST, .count = count, .element = type, .root = root}, buffer, handle));
}
int fedcomm_allgather_async(fedcomm_engine engine, const char *name, void *buffer, size_t count, fedcomm_type type, fedcomm_handle *handle) {
  return GO(goStart(engine, (char *)name, (glue_call){.kind = GLUE_ALLGATHER, .count = count, .element = type}, buffer, handle));
}
int fedcomm_join_async(fedcomm_engine engine, fedcomm_handle *handle) { return GO(goJoin(engine, handle)); }

int fedcomm_wait(fedcomm_handle handle, fedcomm_token token) { return GO(goWait(handle, token)); }
int fedcomm_poll(fedcomm_handle handle, int *done) { return GO(goPoll(handle, done)); }
int fedcomm_release(fedcomm_handle handle) { return GO(goRelease(handle)); }
