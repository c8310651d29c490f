//go:build cgo

#include "_cgo_export.h"

int fedcomm_boost_model_open(const char *file, size_t bytes, uint64_t *model, const char **about) {
  return GO(goBoostModelOpen((void *)file, bytes, model, (char **)about));
}
int fedcomm_boost_model_close(uint64_t model) { return GO(goBoostModelClose(model)); }

int fedcomm_boost_new(const char *request, uint64_t model, uint64_t *task) { return GO(goBoostNew((char *)request, model, task)); }
int fedcomm_boost_add(uint64_t task, const char *column, const double *values, size_t rows) {
  return GO(goBoostAdd(task, (char *)column, (double *)values, rows));
}
int fedcomm_boost_start(uint64_t task, fedcomm_comm comm, double *predictions, size_t count) { return GO(goBoostStart(task, comm, predictions, count)); }
int fedcomm_boost_wait(uint64_t task, const char **news) { return GO(goBoostWait(task, (char **)news)); }
int fedcomm_boost_close(uint64_t task) { return GO(goBoostClose(task)); }

int fedcomm_boost_standardised(const double *moments, size_t columns, int64_t *marks) { return GO(goBoostStandardised((void *)moments, columns, marks)); }
