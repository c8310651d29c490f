//go:build cgo

/* All that fedcomm assumes of XGBoost's private layout is in this file.
 *
 * Each thread of XGBoost has a group, behind a thread-local pointer. The group holds a RabitComm, which knows the rank and
 * the world size, and a Coll, whose virtual methods Allreduce and Broadcast carry the collectives. Until the program
 * starts a communicator, the world size is -1 and there is no socket.
 *
 * The hook writes a rank and a size into the RabitComm, and points that one Coll at a copy of its table of virtual methods
 * in which those two are ours. No code is patched. The other methods find no peers, and throw.
 *
 * Most builds hide their symbols, so hook_learn finds each of these things by experiment, and then tests it. */
#define _GNU_SOURCE
#include "xgboost_hook.h"

#if defined(__linux__) && defined(__x86_64__)
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define COMM_CLASS "N7xgboost10collective9RabitCommE"
#define COLL_CLASS "N7xgboost10collective4CollE"
/* Coll's virtual methods start with two destructors and MakeCUDAVar. Two words come before the first. */
enum { ALLREDUCE_SLOT = 3, BROADCAST_SLOT = 4, TABLE_SLOTS = 10, TABLE_HEAD = 2 };
/* How far to search, in words: a group's members, a RabitComm's fields, and a method's arguments. */
enum { GROUP_WORDS = 8, COMM_WORDS = 8, ARGUMENTS = 8 };

typedef uintptr_t word;

/* Three adjacent fields of a RabitComm, and what they hold before a communicator starts. */
typedef struct {
  int32_t size, rank;
  int64_t timeout;
} world;
static const world NO_WORLD = {-1, 0, 1800};

static struct {
  int (*finalize)(void), (*world_size)(void), (*rank)(void);
  int (*allreduce)(void *data, size_t count, int element, int op);
  int (*broadcast)(void *data, size_t bytes, int root);
  void (*throw_error)(const char *);
} api;

static struct {
  size_t group;      /* the word of the thread-local block that points at the group */
  int comm, coll;    /* the words of the group that point at these */
  int world;         /* the word of the RabitComm at which its world starts */
  word comm_table;   /* tells a RabitComm from another communicator */
  int span;          /* the argument at which the buffer's length and address start */
  bool span_pointer; /* that argument points at the two instead */
  word table[TABLE_HEAD + TABLE_SLOTS];
} layout;

static _Thread_local struct {
  hook_answer answer;
  uint64_t context;
  world *world;
  word *coll, own_table;
} installed;

/* Copies memory that may not be mapped. The kernel checks the address, so this cannot crash. */
static bool peek(word address, void *copy, size_t bytes) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC)) return false;
  bool whole = write(ends[1], (void *)address, bytes) == (ssize_t)bytes && read(ends[0], copy, bytes) == (ssize_t)bytes;
  close(ends[0]);
  close(ends[1]);
  return whole;
}

static word word_at(word address, int index) {
  word value;
  return peek(address + index * sizeof(word), &value, sizeof value) ? value : 0;
}

/* Returns the word of a group that points at an object of a class, or -1. The C++ ABI says where a class's name is. */
static int find_member(word group, const char *class) {
  for (int i = 0; i < GROUP_WORDS; i++) {
    word table = word_at(word_at(group, i), 0);
    word type_info = word_at(table, -1);
    char name[64];
    if (peek(word_at(type_info, 1), name, strlen(class) + 1) && !memcmp(name, class, strlen(class) + 1)) return i;
  }
  return -1;
}

typedef struct {
  word *words;
  size_t length;
} block;

static int find_block(struct dl_phdr_info *library, size_t size, void *result) {
  bool is_xgboost = false;
  size_t bytes = 0;
  for (int i = 0; i < library->dlpi_phnum; i++) {
    const ElfW(Phdr) *segment = &library->dlpi_phdr[i];
    word start = library->dlpi_addr + segment->p_vaddr;
    if (segment->p_type == PT_TLS) bytes = segment->p_memsz;
    if (segment->p_type == PT_LOAD && (word)api.finalize - start < segment->p_memsz) is_xgboost = true;
  }
  if (is_xgboost && library->dlpi_tls_data) *(block *)result = (block){library->dlpi_tls_data, bytes / sizeof(word)};
  return is_xgboost;
}

/* Returns XGBoost's thread-local variables, for the calling thread. */
static block thread_locals(void) {
  block found = {NULL, 0};
  dl_iterate_phdr(find_block, &found);
  return found;
}

/* Finalizing clears the pointer to the group, and asking for the world size makes a new group. */
static const char *find_group(void) {
  api.finalize();
  block locals = thread_locals();
  word *before = malloc(locals.length * sizeof(word));
  if (!locals.length || !before) {
    free(before);
    return "XGBoost's thread-local variables cannot be read";
  }
  memcpy(before, locals.words, locals.length * sizeof(word));
  api.world_size();
  int found = 0;
  for (size_t i = 0; i < locals.length; i++) {
    if (before[i] || !locals.words[i]) continue;
    int comm = find_member(locals.words[i], COMM_CLASS), coll = find_member(locals.words[i], COLL_CLASS);
    if (comm < 0 || coll < 0) continue;
    layout.group = i;
    layout.comm = comm;
    layout.coll = coll;
    found++;
  }
  free(before);
  return found == 1 ? NULL : "XGBoost's communicator group was not found";
}

static word *member(int index) {
  api.world_size(); /* makes this thread's group */
  word *group = (word *)thread_locals().words[layout.group];
  return (word *)group[index];
}

static const char *find_world(void) {
  word comm = (word)member(layout.comm);
  layout.comm_table = word_at(comm, 0);
  for (layout.world = 1; layout.world < COMM_WORDS; layout.world++) {
    world fields;
    if (peek(comm + layout.world * sizeof(word), &fields, sizeof fields) && !memcmp(&fields, &NO_WORLD, sizeof fields)) return NULL;
  }
  return "XGBoost's rank and world size were not found";
}

/* While hook_learn tries a layout, it may be the wrong one. */
static _Thread_local bool probing;

/* The first argument is where the method's Result goes. That is one pointer, and null means success. */
static word take_call(int is_broadcast, const word *arguments) {
  const word *span = &arguments[layout.span], *rest = span + 2;
  word pointed[2] = {0, 0};
  if (layout.span_pointer) {
    rest = span + 1;
    if (probing) peek(*span, pointed, sizeof pointed);
    span = probing ? pointed : (word *)*span;
  }
  hook_call call = {.bytes = span[0], .data = (void *)span[1], .is_broadcast = is_broadcast};
  if (is_broadcast) {
    call.root = (int32_t)rest[0];
  } else {
    call.element = (int8_t)rest[0];
    call.op = (int32_t)rest[1];
  }
  const char *failure = installed.answer(installed.context, call);
  /* The exception unwinds only this file and XGBoost, whose API catches it. */
  if (failure) api.throw_error(failure);
  *(word *)arguments[0] = 0;
  return arguments[0];
}

static word on_allreduce(word a, word b, word c, word d, word e, word f, word g, word h) { return take_call(0, (word[]){a, b, c, d, e, f, g, h}); }
static word on_broadcast(word a, word b, word c, word d, word e, word f, word g, word h) { return take_call(1, (word[]){a, b, c, d, e, f, g, h}); }

static const char *copy_table(void) {
  word table = *member(layout.coll);
  if (!peek(table - TABLE_HEAD * sizeof(word), layout.table, sizeof layout.table)) return "XGBoost's virtual methods cannot be read";
  layout.table[TABLE_HEAD + ALLREDUCE_SLOT] = (word)on_allreduce;
  layout.table[TABLE_HEAD + BROADCAST_SLOT] = (word)on_broadcast;
  return NULL;
}

const char *hook_install(hook_answer answer, uint64_t context, int rank, int size) {
  word *comm = member(layout.comm);
  world *fields = (world *)&comm[layout.world];
  if (*comm != layout.comm_table || fields->size != NO_WORLD.size) {
    return "XGBoost's own communicator is running on this thread; do not start it inside fedcomm's context";
  }
  installed.answer = answer;
  installed.context = context;
  installed.world = fields;
  installed.coll = member(layout.coll);
  installed.own_table = *installed.coll;
  *installed.coll = (word)&layout.table[TABLE_HEAD];
  fields->size = size;
  fields->rank = rank;
  return NULL;
}

void hook_remove(void) {
  if (!installed.coll) return;
  *installed.coll = installed.own_table;
  installed.world->size = NO_WORLD.size;
  installed.world->rank = NO_WORLD.rank;
  installed.coll = NULL;
}

static const char *expect(uint64_t context, hook_call got) {
  hook_call *want = (hook_call *)context;
  bool same = got.data == want->data && got.bytes == want->bytes && got.is_broadcast == want->is_broadcast &&
              got.element == want->element && got.op == want->op && got.root == want->root;
  if (!same) return "not the expected call";
  *(char *)got.data = 1;
  return NULL;
}

/* Makes known calls through the public API, and reports whether each arrived as it was made. */
static bool calls_arrive(hook_call *want) {
  static const int sizes[] = {2, 4, 8, 0, 1, 2, 4, 8, 1, 2, 4, 8}; /* by the type's number */
  char data[8 * 7];
  for (int element = 1; element < 12; element++) {
    for (int op = 0; op < 3 && sizes[element]; op++) {
      data[0] = 0;
      *want = (hook_call){.data = data, .bytes = 7 * sizes[element], .element = element, .op = op};
      if (api.allreduce(data, 7, element, op) || !data[0]) return false;
    }
  }
  data[0] = 0;
  *want = (hook_call){.data = data, .bytes = 11, .is_broadcast = 1, .root = 2};
  if (api.broadcast(data, 11, 2) || !data[0]) return false;
  /* These two are not what is expected, so they must fail. */
  return api.broadcast(data, 5, 2) && api.allreduce(data, 1, 2, 2);
}

/* Releases pass the buffer in three ways. The first two arguments are the result and the object. */
static const char *find_arguments(void) {
  hook_call want = {0};
  const char *failure = hook_install(expect, (uint64_t)&want, 1, 3);
  if (failure) return failure;
  bool found = false;
  probing = true;
  for (int way = 0; way < 2 * (ARGUMENTS - 5) && !found; way++) {
    layout.span = 2 + way / 2;
    layout.span_pointer = way % 2;
    found = api.rank() == 1 && api.world_size() == 3 && calls_arrive(&want);
  }
  probing = false;
  hook_remove();
  return found ? NULL : "XGBoost's allreduce and broadcast did not arrive as they were made";
}

static const char *find_api(void *library) {
  api.finalize = dlsym(library, "XGCommunicatorFinalize");
  api.world_size = dlsym(library, "XGCommunicatorGetWorldSize");
  api.rank = dlsym(library, "XGCommunicatorGetRank");
  api.allreduce = dlsym(library, "XGCommunicatorAllreduce");
  api.broadcast = dlsym(library, "XGCommunicatorBroadcast");
  api.throw_error = dlsym(library, "_ZSt21__throw_runtime_errorPKc");
  bool whole = api.finalize && api.world_size && api.rank && api.allreduce && api.broadcast && api.throw_error;
  return whole ? NULL : "XGBoost lacks a communicator function, or does not use libstdc++";
}

const char *hook_learn(void *library) {
  const char *failure = find_api(library);
  if (!failure) failure = find_group();
  if (!failure) failure = find_world();
  if (!failure) failure = copy_table();
  if (!failure) failure = find_arguments();
  return failure;
}

#else

static const char unsupported[] = "the route needs Linux on x86-64";
const char *hook_learn(void *library) { return unsupported; }
const char *hook_install(hook_answer answer, uint64_t context, int rank, int size) { return unsupported; }
void hook_remove(void) {}

#endif
