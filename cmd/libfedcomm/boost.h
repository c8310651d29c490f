/* What the Python package calls to run the built-in trainer. It ships with the library, so these may change.
 * Texts are JSON, for the types of package boosting. */
#include "glue.h"

int fedcomm_boost_model_open(const char *file, size_t bytes, uint64_t *model, const char **about);
int fedcomm_boost_model_close(uint64_t model);

/* model is the one to apply or to continue, or 0. */
int fedcomm_boost_new(const char *request, uint64_t model, uint64_t *task);
/* Copies one column. */
int fedcomm_boost_add(uint64_t task, const char *column, const double *values, size_t rows);
/* Starts the task on another thread. comm is 0 for one that needs no other party. predictions must live until it is closed. */
int fedcomm_boost_start(uint64_t task, fedcomm_comm comm, double *predictions, size_t count);
/* Returns what has happened since the last call, once the task has ended or after a tenth of a second. */
int fedcomm_boost_wait(uint64_t task, const char **news);
/* Cancels the task if it is running, and waits for it. */
int fedcomm_boost_close(uint64_t task);

/* For any trainer. Takes five numbers for each column, as in sitecheck.Moments, and sets its mark to 1 if it is standardised. */
int fedcomm_boost_standardised(const double *moments, size_t columns, int64_t *marks);
