/* Makes every host call of fedcomm.h on 2 ranks, rightly and wrongly. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fedcomm.h"

#define EXPECT(truth) do { if (!(truth)) { fprintf(stderr, "line %d: %s\n", __LINE__, fedcomm_error_message()); exit(1); } } while (0)
#define OK(call) EXPECT((call) == FEDCOMM_OK)

static void *cancel_soon(void *token) {
  usleep(100000);
  EXPECT(strcmp(fedcomm_error_message(), "") == 0); /* each thread has its own */
  OK(fedcomm_cancel(*(fedcomm_token *)token));
  return NULL;
}

int main(void) {
  fedcomm_comm comm, group;
  const char *nothing[] = {NULL}, *no_value[] = {"rank", NULL}, *info;
  EXPECT(fedcomm_connect(NULL, nothing, &comm, 0) == FEDCOMM_INVALID);
  EXPECT(fedcomm_connect(no_value, NULL, &comm, 0) == FEDCOMM_INVALID);
  EXPECT(fedcomm_connect(NULL, NULL, NULL, 0) == FEDCOMM_INVALID);
  OK(fedcomm_connect(NULL, NULL, &comm, 0));
  int rank, size;
  OK(fedcomm_rank(comm, &rank));
  OK(fedcomm_size(comm, &size));
  OK(fedcomm_info(comm, &info));
  EXPECT(size == 2 && strstr(info, "\"world_ranks\":[0,1]"));

  int32_t *v;
  size_t counts[] = {1, 2}, huge[] = {SIZE_MAX, 2}, received;
  OK(fedcomm_alloc(comm, 3 * sizeof *v, (void **)&v));
  v[0] = v[1] = v[2] = rank + 1;
  EXPECT(fedcomm_allreduce(comm, NULL, 1, FEDCOMM_INT32, FEDCOMM_SUM, 0) == FEDCOMM_INVALID);
  EXPECT(fedcomm_allreduce(comm, v, SIZE_MAX, FEDCOMM_INT32, FEDCOMM_SUM, 0) == FEDCOMM_INVALID);
  EXPECT(fedcomm_allreduce(comm, v, 1, (fedcomm_type)261, FEDCOMM_SUM, 0) == FEDCOMM_INVALID);
  EXPECT(fedcomm_allreduce(comm, v, 1, FEDCOMM_INT32, (fedcomm_operator)257, 0) == FEDCOMM_INVALID);
  EXPECT(fedcomm_allgatherv(comm, v, huge, FEDCOMM_INT32, 0) == FEDCOMM_INVALID);
  EXPECT(fedcomm_allgatherv(comm, v, NULL, FEDCOMM_INT32, 0) == FEDCOMM_INVALID);
  OK(fedcomm_allgatherv(comm, v, counts, FEDCOMM_INT32, 0));
  OK(fedcomm_allreduce(comm, v, 3, FEDCOMM_INT32, FEDCOMM_SUM, 0));
  EXPECT(v[0] == 2 && v[2] == 4);
  OK(fedcomm_reduce_scatter(comm, v, counts, FEDCOMM_INT32, FEDCOMM_SUM, 0));
  OK(fedcomm_allgather(comm, v, 2, FEDCOMM_INT32, 0));
  EXPECT(v[0] == 4 && v[1] == 8);
  int reversed[] = {1, 0};
  OK(fedcomm_group(comm, "reversed", reversed, 2, &group, 0));
  v[0] = rank;
  OK(fedcomm_broadcast(group, v, 1, FEDCOMM_INT32, 0, 0));
  EXPECT(v[0] == 1);

  fedcomm_token token;
  pthread_t thread;
  OK(fedcomm_token_new(FEDCOMM_NO_TOKEN, -1, &token));
  pthread_create(&thread, NULL, cancel_soon, &token);
  EXPECT(fedcomm_receive(comm, v, 3, FEDCOMM_INT32, 1 - rank, 0, &received, token) == FEDCOMM_CANCELLED);
  pthread_join(thread, NULL);
  EXPECT(fedcomm_cancel(token) == FEDCOMM_CLOSED);
  OK(fedcomm_barrier(comm, 0));
  OK(fedcomm_send(comm, v, 2, FEDCOMM_INT32, 1 - rank, 0, 0));
  OK(fedcomm_receive(comm, v, 3, FEDCOMM_INT32, 1 - rank, 0, &received, 0));
  EXPECT(received == 2);

  if (rank == 0) {
    OK(fedcomm_send(comm, NULL, 0, FEDCOMM_UINT8, 1, 0, 0));
    EXPECT(fedcomm_barrier(comm, 0) == FEDCOMM_ABORTED && fedcomm_error_rank() == 1 && strstr(fedcomm_error_message(), "enough"));
  } else {
    OK(fedcomm_receive(comm, NULL, 0, FEDCOMM_UINT8, 0, 0, &received, 0));
    OK(fedcomm_abort(comm, "enough"));
  }
  OK(fedcomm_close(comm));
  OK(fedcomm_close(group));
  EXPECT(fedcomm_barrier(comm, 0) == FEDCOMM_CLOSED && v[1] == 8);
  OK(fedcomm_free(v));
  EXPECT(fedcomm_free(v) == FEDCOMM_INVALID);
  puts("done");
  return 0;
}
