/* Makes each of the engine's calls on two ranks. */
#include <fedcomm.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, fedcomm_error_message()), exit(1)))
#define OK(call) CHECK((call) == FEDCOMM_OK)

int main(void) {
  fedcomm_comm comm;
  fedcomm_engine engine;
  fedcomm_handle handles[3], handle;
  int rank, done;
  OK(fedcomm_connect(NULL, NULL, &comm, FEDCOMM_NO_TOKEN));
  OK(fedcomm_rank(comm, &rank));
  CHECK(fedcomm_engine_new(comm, &(fedcomm_engine_options){.cycle_time = -2}, &engine, FEDCOMM_NO_TOKEN) == FEDCOMM_INVALID);
  CHECK(fedcomm_engine_new(comm, &(fedcomm_engine_options){.negotiation = 12345}, &engine, FEDCOMM_NO_TOKEN) == FEDCOMM_CLOSED);
  OK(fedcomm_engine_new(comm, NULL, &engine, FEDCOMM_NO_TOKEN));

  double sum = rank + 1;
  int32_t sent = 10 + rank, gathered[2] = {rank + 5, rank + 5};
  for (int i = 0; i < 3; i++) {
    int which = rank ? i : 2 - i;
    if (which == 0) OK(fedcomm_allreduce_async(engine, "sum", &sum, 1, FEDCOMM_FLOAT64, FEDCOMM_SUM, &handles[0]));
    if (which == 1) OK(fedcomm_broadcast_async(engine, "sent", &sent, 1, FEDCOMM_INT32, 1, &handles[1]));
    if (which == 2) OK(fedcomm_allgather_async(engine, "gathered", gathered, 2, FEDCOMM_INT32, &handles[2]));
  }
  for (int i = 0; i < 3; i++) {
    OK(fedcomm_wait(handles[i], FEDCOMM_NO_TOKEN));
    OK(fedcomm_poll(handles[i], &done));
    CHECK(done);
    OK(fedcomm_release(handles[i]));
    CHECK(fedcomm_wait(handles[i], FEDCOMM_NO_TOKEN) == FEDCOMM_CLOSED);
  }
  CHECK(sum == 3 && sent == 11 && gathered[0] == 5 && gathered[1] == 6);
  const char *json;
  OK(fedcomm_engine_stats(engine, &json));
  CHECK(strstr(json, "\"operations\":3"));

  CHECK(fedcomm_allgather_async(engine, "x", NULL, 2, FEDCOMM_INT32, &handle) == FEDCOMM_INVALID);
  CHECK(fedcomm_allgather_async(engine, "x", gathered, 2, FEDCOMM_INT32, NULL) == FEDCOMM_INVALID);
  OK(fedcomm_allgather_async(engine, NULL, gathered, 2, FEDCOMM_INT32, &handle));
  CHECK(fedcomm_wait(handle, FEDCOMM_NO_TOKEN) == FEDCOMM_INVALID);
  OK(fedcomm_release(handle));

  OK(fedcomm_join_async(engine, &handle));
  OK(fedcomm_wait(handle, FEDCOMM_NO_TOKEN));
  OK(fedcomm_engine_close(engine));
  OK(fedcomm_release(handle));
  CHECK(fedcomm_join_async(engine, &handle) == FEDCOMM_CLOSED);
  OK(fedcomm_close(comm));
  puts("done");
  return 0;
}
