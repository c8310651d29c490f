//go:build cgo

#include "_cgo_export.h"

/* LightGBM keeps its network per thread, and passes its callbacks no context. */
static _Thread_local struct {
  uint64_t handle, calls;
  void (*thrower)(const char *);
} network;

/* The exception unwinds only C and LightGBM, whose API catches it: Go has returned by now. */
static void finish(int status) {
  network.calls++;
  if (status != FEDCOMM_OK) network.thrower(fedcomm_error_message());
}

static void on_reduce_scatter(char *in, int32_t in_size, int type_size, int32_t *starts, int32_t *lengths, int ranks, char *out, int32_t out_size, glue_reducer *reducer) {
  finish(GO(goLightGBMReduceScatter(network.handle, in, in_size, out, out_size, starts, lengths, ranks, *reducer, type_size)));
}

static void on_allgather(char *in, int32_t in_size, int32_t *starts, int32_t *lengths, int ranks, char *out, int32_t out_size) {
  finish(GO(goLightGBMAllgather(network.handle, in, in_size, out, out_size, starts, lengths, ranks)));
}

int fedcomm_lightgbm_attach(fedcomm_comm comm, const char *plan, void (*thrower)(const char *), void **reduce_scatter, void **allgather, fedcomm_token token) {
  network.thrower = thrower;
  *reduce_scatter = (void *)on_reduce_scatter;
  *allgather = (void *)on_allgather;
  return GO(goLightGBMAttach(comm, (char *)plan, &network.handle, token));
}

int fedcomm_lightgbm_set_leaves(double *values, size_t count) { return GO(goLightGBMSetLeaves(network.handle, values, count)); }

int fedcomm_lightgbm_calls(uint64_t *calls) {
  *calls = network.calls;
  return FEDCOMM_OK;
}

int fedcomm_lightgbm_detach(void) { return GO(goLightGBMDetach(network.handle)); }

int fedcomm_stand_ins(fedcomm_comm comm, float *values, size_t columns, size_t rows, size_t total, int bins, float *stand_ins, fedcomm_token token) {
  return GO(goStandIns(comm, values, columns, rows, total, bins, stand_ins, token));
}

int fedcomm_census_new(fedcomm_comm comm, size_t columns, int64_t total, int bins, uint64_t *census) { return GO(goCensusNew(comm, columns, total, bins, census)); }
int fedcomm_census_count(uint64_t census, float *values, int64_t *starts, size_t columns) { return GO(goCensusCount(census, values, starts, columns)); }
int fedcomm_census_sum(uint64_t census, int *again, fedcomm_token token) { return GO(goCensusSum(census, again, token)); }
int fedcomm_census_edges(uint64_t census, size_t column, float *edges, size_t *count) { return GO(goCensusEdges(census, column, edges, count)); }
int fedcomm_census_close(uint64_t census) { return GO(goCensusClose(census)); }
