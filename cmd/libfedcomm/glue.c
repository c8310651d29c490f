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

/* Go's signal.Notify would take SIGINT from the program, so a handler of ours goes in front of the program's. */
static struct sigaction programs;
static atomic_uint interrupts;
static int interrupt_descriptor;

static void on_interrupt(int number, siginfo_t *info, void *context) {
  /* The program's handler comes first, so that it has run by the time the call returns. */
  if (programs.sa_flags & SA_SIGINFO) programs.sa_sigaction(number, info, context);
  else programs.sa_handler(number);
  if (glue_forked) return;
  int saved = errno;
  interrupts++;
  ssize_t ignored = write(interrupt_descriptor, "", 1); /* a full pipe wakes its reader too */
  (void)ignored;
  errno = saved;
}

unsigned glue_interrupts(void) { return interrupts; }

/* The program may have replaced our handler since the last call. Go calls this under a lock. */
unsigned glue_watch_interrupts(int descriptor) {
  struct sigaction action;
  sigaction(SIGINT, NULL, &action);
  if (action.sa_sigaction != on_interrupt && action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN) {
    programs = action;
    interrupt_descriptor = descriptor;
    action.sa_sigaction = on_interrupt;
    action.sa_flags |= SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGINT, &action, NULL);
  }
  return interrupts;
}
