//go:build cgo

#define _GNU_SOURCE
#include "glue.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef __APPLE__
#include <crt_externs.h>
#define environ (*_NSGetEnviron())
#endif

int glue_forked;
static pthread_key_t message_key, text_key;
static _Thread_local int error_rank = -1;
static const char *library_path;

static void note_fork(void) { glue_forked = 1; }

__attribute__((constructor)) static void start(void) {
  pthread_atfork(NULL, NULL, note_fork);
  pthread_key_create(&message_key, free);
  pthread_key_create(&text_key, free);
  /* The path may be relative, and the program may change its directory later. */
  Dl_info info;
  if (dladdr((void *)start, &info)) library_path = realpath(info.dli_fname, NULL);
}

const char *glue_library_path(void) { return library_path ? library_path : "/libfedcomm"; }
char **glue_environment(void) { return environ; }

static const char *keep(pthread_key_t key, char *text) {
  free(pthread_getspecific(key));
  pthread_setspecific(key, text);
  return text;
}

const char *glue_keep_text(char *text) { return keep(text_key, text); }

void glue_set_error(char *message, int rank) {
  keep(message_key, message);
  error_rank = rank;
}

int glue_refuse_fork(void) {
  glue_set_error(strdup("this process was forked after its parent had loaded fedcomm, which cannot work in a fork; "
                        "start it afresh (in Python, with multiprocessing's \"spawn\"), or first use fedcomm after the fork"), -1);
  return FEDCOMM_FORKED;
}

const char *fedcomm_error_message(void) {
  const char *message = pthread_getspecific(message_key);
  return message ? message : "";
}

int fedcomm_error_rank(void) { return error_rank; }

/* Go's signal.Notify would take SIGINT from the program, so a handler of ours goes in front of the program's.
 * A later one of the program's may in turn pass the signal on to ours. So each of theirs gets another of
 * ours, since a single one would then call itself for ever. */
enum { MOST_HANDLERS = 4 };
static struct sigaction programs[MOST_HANDLERS];
static atomic_uint interrupts;
static int interrupt_descriptor;

static void on_interrupt(const struct sigaction *program, int number, siginfo_t *info, void *context) {
  /* The program's handler comes first, so that it has run by the time the call returns. */
  if (program->sa_flags & SA_SIGINFO) program->sa_sigaction(number, info, context);
  else program->sa_handler(number);
  if (glue_forked) return;
  int saved = errno;
  interrupts++;
  ssize_t ignored = write(interrupt_descriptor, "", 1); /* a full pipe wakes its reader too */
  (void)ignored;
  errno = saved;
}

#define HANDLER(i) \
  static void handler_##i(int number, siginfo_t *info, void *context) { on_interrupt(&programs[i], number, info, context); }
HANDLER(0) HANDLER(1) HANDLER(2) HANDLER(3)
static void (*const ours[MOST_HANDLERS])(int, siginfo_t *, void *) = {handler_0, handler_1, handler_2, handler_3};

unsigned glue_interrupts(void) { return interrupts; }

/* The program may have replaced our handler since the last call. Go calls this under a lock. */
unsigned glue_watch_interrupts(int descriptor) {
  struct sigaction action;
  sigaction(SIGINT, NULL, &action);
  if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) return interrupts;
  for (int i = 0; i < MOST_HANDLERS && action.sa_sigaction != ours[i]; i++) {
    if (programs[i].sa_handler && programs[i].sa_handler != action.sa_handler) continue;
    programs[i] = action;
    interrupt_descriptor = descriptor;
    action.sa_sigaction = ours[i];
    action.sa_flags |= SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGINT, &action, NULL);
    break;
  }
  return interrupts;
}
