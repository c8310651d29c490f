/* Finds the mean of numbers that are spread over the ranks. From the repository's root:
 *
 *   make lib
 *   cc examples/c/mean.c -Icmd/libfedcomm -Lbin -lfedcomm -Wl,-rpath,"$PWD/bin" -o bin/mean
 *   bin/fedcomm run -n 3 bin/mean
 */
#include <stdio.h>
#include <stdlib.h>

#include "fedcomm.h"

static void check(int status) {
  if (status == FEDCOMM_OK) return;
  fprintf(stderr, "mean: %s\n", fedcomm_error_message());
  exit(1);
}

int main(void) {
  fedcomm_comm comm;
  const char *settings[] = {"timeout=60s", NULL}; /* the rest comes from the environment */
  check(fedcomm_connect(settings, NULL, &comm, FEDCOMM_NO_TOKEN));

  int rank;
  check(fedcomm_rank(comm, &rank));
  double sum_and_count[2] = {10.0 * (rank + 1), 1};
  check(fedcomm_allreduce(comm, sum_and_count, 2, FEDCOMM_FLOAT64, FEDCOMM_SUM, FEDCOMM_NO_TOKEN));
  if (rank == 0) printf("the mean of %g numbers is %g\n", sum_and_count[1], sum_and_count[0] / sum_and_count[1]);

  check(fedcomm_close(comm));
  return 0;
}
