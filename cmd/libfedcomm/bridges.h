/* What the Python package calls to bridge stock trainers. It ships with the library, so these may change. */
#include "glue.h"

/* options is JSON for the bridge's Options, and route gets JSON too. */
int fedcomm_xgboost_route(fedcomm_comm comm, const char *options, const char **route, fedcomm_token token);

/* The direct route. library is what dlopen gave for XGBoost's. Call this once, on a thread that does not train. */
int fedcomm_xgboost_learn(void *library);
/* Gives two ranks of a world inside this process, for calibration. */
int fedcomm_xgboost_pair(fedcomm_comm *pair);
int fedcomm_xgboost_rules_new(fedcomm_comm comm, const char *version, uint64_t *rules);
int fedcomm_xgboost_rules_close(uint64_t rules);
/* Between these two, the rules answer this thread's collective calls. Leaving returns their first failure. */
int fedcomm_xgboost_train(uint64_t rules, size_t bins, size_t first_bins);
int fedcomm_xgboost_enter(uint64_t rules, int phase, fedcomm_token token);
int fedcomm_xgboost_leave(uint64_t rules);

/* The other two routes. The token covers the bridge's whole life. */
int fedcomm_xgboost_start(fedcomm_comm comm, const char *options, uint64_t *bridge, const char **arguments, fedcomm_token token);
int fedcomm_xgboost_fail(uint64_t bridge, const char *reason, int in_call);
int fedcomm_xgboost_close(uint64_t bridge);

/* Gives the two functions for LGBM_NetworkInitWithFunctions, which serve this thread until it detaches.
 * They have no way to return an error, so they call thrower, which must throw a C++ exception. plan is JSON for a Plan. */
int fedcomm_lightgbm_attach(fedcomm_comm comm, const char *plan, void (*thrower)(const char *), void **reduce_scatter, void **allgather, fedcomm_token token);
/* Gives the leaf values of this thread's next tree. */
int fedcomm_lightgbm_set_leaves(double *values, size_t count);
/* Counts the calls that LightGBM has made on this thread. */
int fedcomm_lightgbm_calls(uint64_t *calls);
/* Returns the first failure of those calls. */
int fedcomm_lightgbm_detach(void);
/* A collective. values holds columns of rows, and stand_ins gets columns of total, the rows of all ranks. */
int fedcomm_stand_ins(fedcomm_comm comm, float *values, size_t columns, size_t rows, size_t total, int bins, float *stand_ins, fedcomm_token token);

/* These wrap trainer.Census. Column i's values lie from starts[i] to starts[i + 1]. count holds the room, and gets the length. */
int fedcomm_census_new(fedcomm_comm comm, size_t columns, int64_t total, int bins, uint64_t *census);
int fedcomm_census_count(uint64_t census, float *values, int64_t *starts, size_t columns);
int fedcomm_census_sum(uint64_t census, int *again, fedcomm_token token);
int fedcomm_census_edges(uint64_t census, size_t column, float *edges, size_t *count);
int fedcomm_census_close(uint64_t census);

typedef void (*glue_reducer)(const char *src, char *dst, int type_size, int32_t bytes);
static inline void glue_fold(glue_reducer reducer, void *src, void *dst, int type_size, int32_t bytes) { reducer(src, dst, type_size, bytes); }
