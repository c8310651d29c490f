//go:build cgo

#include "_cgo_export.h"

int fedcomm_xgboost_route(fedcomm_comm comm, const char *options, const char **route, fedcomm_token token) {
  return GO(goXGBoostRoute(comm, (char *)options, (char **)route, token));
}

static int hook_status(const char *failure) { return failure ? GO(goXGBoostHookFailed((char *)failure)) : FEDCOMM_OK; }

int fedcomm_xgboost_learn(void *library) { return hook_status(hook_learn(library)); }
int fedcomm_xgboost_pair(fedcomm_comm *pair) { return GO(goXGBoostPair(pair)); }
int fedcomm_xgboost_rules_new(fedcomm_comm comm, const char *version, uint64_t *rules) { return GO(goXGBoostRulesNew(comm, (char *)version, rules)); }
int fedcomm_xgboost_rules_close(uint64_t rules) { return GO(goXGBoostRulesClose(rules)); }
int fedcomm_xgboost_train(uint64_t rules, size_t bins, size_t first_bins) { return GO(goXGBoostTrain(rules, bins, first_bins)); }

static const char *answer(uint64_t rules, hook_call call) {
  return GO(goXGBoostAnswer(rules, call)) == FEDCOMM_OK ? NULL : fedcomm_error_message();
}

int fedcomm_xgboost_enter(uint64_t rules, int phase, fedcomm_token token) {
  int rank, size;
  int status = GO(goXGBoostEnter(rules, phase, &rank, &size, token));
  if (status != FEDCOMM_OK) return status;
  return hook_status(hook_install(answer, rules, rank, size));
}

int fedcomm_xgboost_leave(uint64_t rules) {
  hook_remove();
  return GO(goXGBoostLeave(rules));
}

int fedcomm_xgboost_start(fedcomm_comm comm, const char *options, uint64_t *bridge, const char **arguments, fedcomm_token token) {
  return GO(goXGBoostStart(comm, (char *)options, bridge, (char **)arguments, token));
}
int fedcomm_xgboost_fail(uint64_t bridge, const char *reason, int in_call) { return GO(goXGBoostFail(bridge, (char *)reason, in_call)); }
int fedcomm_xgboost_close(uint64_t bridge) { return GO(goXGBoostClose(bridge)); }
