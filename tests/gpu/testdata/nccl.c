/* The stand-in NCCL. Ranks meet in a shared file. It has the real one's worst habits:
 *
 * - It waits for ever for a rank that is gone or that made another call.
 * - Its min and max drop a NaN.
 * - Before 2.30 it takes two MIG slices of one card for the same GPU.
 * - From 2.22 it connects at the first call, unless NCCL_RUNTIME_CONNECT is 0.
 * - A process runs its kernels in the order of their launch. Those of two communicators
 *   deadlock, unless NCCL_LAUNCH_ORDER_IMPLICIT is 1, which works from 2.26.
 * - An abort waits for every kernel of the process, and for the other ranks to abort or
 *   exit. From 2.25 the aborts of a group wait together.
 * - With NCCL_COMM_BLOCKING=0 a call does its work only as the caller asks for its state.
 *
 * STANDIN_FAULT lists any of: hang-init, crash-init, newer-cuda, system-error (at init),
 * hang-launch, hang-call, remote-error (these three spare calls of one byte), hang-abort,
 * slow-abort, and mig (all GPUs are slices of one card). */
#include "standin.h"
#include <math.h>
#include <signal.h>

#ifndef NCCL_VERSION_CODE /* else NVIDIA's nccl.h came first, and checks every signature */
typedef enum { ncclSuccess = 0, ncclUnhandledCudaError = 1, ncclSystemError = 2, ncclInvalidArgument = 4, ncclInvalidUsage = 5, ncclRemoteError = 6, ncclInProgress = 7 } ncclResult_t;
typedef enum { ncclSum = 0, ncclMax = 2, ncclMin = 3 } ncclRedOp_t;
typedef enum { ncclInt8, ncclUint8, ncclInt32, ncclUint32, ncclInt64, ncclUint64, ncclFloat16, ncclFloat32, ncclFloat64, ncclBfloat16 } ncclDataType_t;
typedef struct { char internal[128]; } ncclUniqueId;
typedef struct ncclComm *ncclComm_t;
typedef struct CUstream_st *cudaStream_t;
#elif NCCL_VERSION_CODE < 21400
#define ncclInProgress 7
#endif

enum { MOST_RANKS = 8, SLOT = 1 << 20, ALL = -1, NAME_AT = 96 /* in an id, so that one passed only in part fails */ };
enum { MOST_GROUPED = 64, POLLS_UNTIL_READY = 3, SLOW_ABORT_US = 500000 };
enum kind { REDUCE, BROADCAST };

struct terms { enum kind kind; size_t count; int type, op, root; };
struct meeting {
	atomic_ulong steps[MOST_RANKS];
	atomic_int processes[MOST_RANKS]; /* 0 once that rank has let go of its connections */
	char gpu[MOST_RANKS][64];
	struct terms terms[MOST_RANKS];
	_Alignas(8) char slots[MOST_RANKS][SLOT];
};
struct kernel { ncclComm_t comm, rival; struct terms terms; char *from, *to; unsigned long ticket; cudaStream_t stream; };
struct ncclComm {
	struct meeting *meeting;
	int rank, size, connected, polls_left, waiting;
	char gpu;
	atomic_int aborted, error, inside;
	struct kernel *kernels[MOST_GROUPED]; /* those that are waiting to be launched */
};

static atomic_ulong launched, finished;
static atomic_int launching, segments;
static ncclComm_t last_launched;
static __thread int grouping, grouped_aborts;
static __thread ncclComm_t grouped_calls, aborting[MOST_GROUPED];
static const char *last_error = "";

static int setting(const char *name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }
static int version(void) { return setting("STANDIN_NCCL", 22809); }
static int blocking(void) { return setting("NCCL_COMM_BLOCKING", 1); }
static void hang_on(const char *name) { while (standin_fault(name)) sleep(1); }

static ncclResult_t fail(ncclResult_t result, const char *why) {
	last_error = why;
	return result;
}

/* No two threads may use one communicator, or launch on one GPU, at once. */
static void leave(atomic_int **count) { --**count; }
static atomic_int *enter(atomic_int *count) {
	if ((*count)++) fputs("stand-in NCCL: two threads are inside at once\n", stderr), abort();
	return count;
}
#define ALONE(name, count) __attribute__((cleanup(leave))) atomic_int *name = enter(&count)

/* meet is a barrier, and returns 0 once this rank has aborted. */
static int meet(ncclComm_t c) {
	unsigned long step = ++c->meeting->steps[c->rank];
	for (int r = 0; r < c->size; r++)
		while (c->meeting->steps[r] < step && !c->aborted) usleep(50);
	return !c->aborted;
}

ncclResult_t ncclGetVersion(int *code) { return *code = version(), ncclSuccess; }
const char *ncclGetLastError(ncclComm_t comm) { return (void)comm, last_error; }

const char *ncclGetErrorString(ncclResult_t r) {
	switch (r) {
	case ncclUnhandledCudaError: return "unhandled cuda error";
	case ncclSystemError: return "unhandled system error";
	case ncclRemoteError: return "remote process exited";
	default: return "invalid usage";
	}
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
	static atomic_int made;
	standin_trace("ncclGetUniqueId");
	return snprintf(id->internal + NAME_AT, sizeof *id - NAME_AT, "%d-%d", getpid(), ++made), ncclSuccess;
}

/* connect_ranks takes room in /dev/shm. A rank that finds none leaves the others waiting. */
static ncclResult_t connect_ranks(ncclComm_t c) {
	if (c->connected) return ncclSuccess;
	if (c->size > 1 && segments >= setting("STANDIN_SHM", 1000)) return fail(ncclSystemError, "cannot create a shared memory segment");
	segments++;
	c->connected = 1;
	meet(c);
	return ncclSuccess;
}

static ncclResult_t in_progress(ncclComm_t c) {
	c->polls_left = POLLS_UNTIL_READY;
	return ncclInProgress;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int size, ncclUniqueId id, int rank) {
	char path[4096];
	standin_trace("ncclCommInitRank");
	hang_on("hang-init");
	if (standin_fault("crash-init")) _exit(1);
	if (!standin_current_gpu()) return ncclUnhandledCudaError;
	if (standin_fault("newer-cuda")) return fail(ncclUnhandledCudaError, "Cuda failure 'CUDA driver version is insufficient for CUDA runtime version'");
	if (size > MOST_RANKS || rank < 0 || rank >= size || !id.internal[NAME_AT]) return ncclInvalidArgument;
	snprintf(path, sizeof path, "%s/nccl-%s", getenv("STANDIN_DIR"), id.internal + NAME_AT);
	int fd = standin_fault("system-error") ? -1 : open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	if (fd < 0 || ftruncate(fd, sizeof(struct meeting))) return fail(ncclSystemError, "cannot create a shared memory segment");
	ncclComm_t c = calloc(1, sizeof *c);
	c->meeting = mmap(NULL, sizeof(struct meeting), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	c->rank = rank, c->size = size, c->gpu = standin_current_gpu();
	close(fd);
	char identity = version() < 23000 && standin_fault("mig") ? '*' : c->gpu;
	snprintf(c->meeting->gpu[rank], sizeof *c->meeting->gpu, "%c %s", identity, getenv("NCCL_HOSTID") ? getenv("NCCL_HOSTID") : "");
	meet(c);
	unlink(path);
	for (int r = 0; r < size; r++)
		if (r != rank && !strcmp(c->meeting->gpu[r], c->meeting->gpu[rank])) return fail(ncclInvalidUsage, "Duplicate GPU detected");
	if (version() < 22200 || !setting("NCCL_RUNTIME_CONNECT", 1)) {
		ncclResult_t r = connect_ranks(c);
		if (r) return r;
	}
	c->meeting->processes[rank] = getpid();
	*comm = c;
	return blocking() ? ncclSuccess : in_progress(c);
}

static int holds_connections(struct meeting *m, int rank) {
	int process = m->processes[rank];
	return process && kill(process, 0) == 0;
}

static void finish_aborts(void) {
	hang_on("hang-abort");
	while (finished < launched) usleep(100); /* freeing memory waits for the device */
	for (int i = 0; i < grouped_aborts; i++) aborting[i]->meeting->processes[aborting[i]->rank] = 0;
	if (standin_fault("slow-abort")) usleep(SLOW_ABORT_US);
	for (int i = 0; i < grouped_aborts; i++) {
		for (int r = 0; r < aborting[i]->size; r++)
			while (holds_connections(aborting[i]->meeting, r)) usleep(100);
		segments -= aborting[i]->connected;
		standin_trace("communicator freed");
	}
	grouped_aborts = 0;
}

ncclResult_t ncclCommAbort(ncclComm_t c) {
	ALONE(user, c->inside);
	standin_trace("ncclCommAbort");
	if (c->aborted++) return ncclInvalidArgument;
	aborting[grouped_aborts++] = c;
	if (!grouping || version() < 22500) finish_aborts();
	return ncclSuccess;
}

static size_t size_of(int type) {
	if (type == ncclInt8 || type == ncclUint8) return 1;
	if (type == ncclFloat16 || type == ncclBfloat16) return 2;
	return type == ncclInt32 || type == ncclUint32 || type == ncclFloat32 ? 4 : 8;
}

static float widen(uint16_t bits) { return (union { uint32_t u; float f; }){(uint32_t)bits << 16}.f; }
static uint16_t narrow(float f) { return (union { float f; uint32_t u; }){f}.u >> 16; }

#define EACH(T, value) for (size_t i = 0; i < n / sizeof(T); i++) { T a = ((T *)to)[i], b = ((T *)from)[i]; ((T *)to)[i] = value; } break
#define INTEGER(T) EACH(T, op == ncclSum ? (T)((uint64_t)a + (uint64_t)b) : (a < b) == (op == ncclMin) ? a : b)
#define REAL(a, b) (op == ncclSum ? a + b : op == ncclMin ? fmin(a, b) : fmax(a, b))

static void combine(char *to, char *from, size_t n, int type, int op) {
	switch (type) {
	case ncclInt8: INTEGER(int8_t);
	case ncclUint8: INTEGER(uint8_t);
	case ncclInt32: INTEGER(int32_t);
	case ncclUint32: INTEGER(uint32_t);
	case ncclInt64: INTEGER(int64_t);
	case ncclUint64: INTEGER(uint64_t);
	case ncclFloat16: EACH(_Float16, REAL(a, b));
	case ncclFloat32: EACH(float, REAL(a, b));
	case ncclFloat64: EACH(double, REAL(a, b));
	case ncclBfloat16: EACH(uint16_t, narrow(REAL(widen(a), widen(b))));
	}
}

/* The plugin tries a new communicator with calls of one byte. */
static int faulty(struct terms t, const char *name) { return t.count * size_of(t.type) > 1 && standin_fault(name); }

static void exchange(struct kernel *k) {
	ncclComm_t c = k->comm;
	struct meeting *m = c->meeting;
	struct terms t = m->terms[c->rank] = k->terms;
	int stuck = !meet(c) || faulty(t, "hang-call") || faulty(t, "remote-error");
	if (faulty(t, "remote-error")) c->error = ncclRemoteError;
	for (struct terms *o = m->terms; o < m->terms + c->size; o++)
		stuck |= o->kind != t.kind || o->count != t.count || o->type != t.type || o->op != t.op || o->root != t.root;
	while (stuck && !c->aborted) usleep(1000);

	for (size_t at = 0, total = t.count * size_of(t.type); at < total && !c->aborted; at += SLOT) {
		size_t n = total - at < SLOT ? total - at : SLOT;
		if (t.kind == REDUCE || t.root == c->rank) memcpy(m->slots[c->rank], k->from + at, n);
		if (!meet(c)) return;
		if (t.kind == BROADCAST) {
			memcpy(k->to + at, m->slots[t.root], n);
		} else if (t.root == ALL || t.root == c->rank) {
			memcpy(k->to + at, m->slots[0], n);
			for (int r = 1; r < c->size; r++) combine(k->to + at, m->slots[r], n, t.type, t.op);
		}
		meet(c);
	}
}

static void run(void *argument) {
	struct kernel *k = argument;
	while (k->rival && !k->rival->aborted && !k->comm->aborted) usleep(1000);
	while (finished < k->ticket && !k->comm->aborted) usleep(50);
	exchange(k);
	finished++;
}

static ncclResult_t start_kernels(ncclComm_t c) {
	ALONE(launcher, launching);
	int ordered = version() >= 22600 && setting("NCCL_LAUNCH_ORDER_IMPLICIT", 0), failed = 0;
	for (int i = 0; i < c->waiting; i++) {
		struct kernel *k = c->kernels[i];
		if (!ordered && finished < launched && last_launched != c) k->rival = last_launched;
		last_launched = c;
		k->ticket = launched++;
		failed |= standin_enqueue(k->stream, run, k);
	}
	c->waiting = 0;
	return failed ? ncclUnhandledCudaError : ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t c, ncclResult_t *error) {
	ALONE(user, c->inside);
	if (c->aborted) return ncclInvalidArgument;
	if (c->polls_left && --c->polls_left == 0) c->error = start_kernels(c);
	*error = c->polls_left ? ncclInProgress : c->error;
	return ncclSuccess;
}

ncclResult_t ncclGroupStart() { return grouping++, ncclSuccess; }

ncclResult_t ncclGroupEnd() {
	if (!grouping) return ncclInvalidUsage;
	if (--grouping) return ncclSuccess;
	if (grouped_aborts) finish_aborts();
	ncclComm_t c = grouped_calls;
	if (!c) return ncclSuccess;
	grouped_calls = NULL;
	ncclResult_t r = connect_ranks(c);
	if (r) return r;
	return blocking() ? start_kernels(c) : in_progress(c);
}

static ncclResult_t launch(struct terms t, const void *from, void *to, ncclComm_t c, cudaStream_t stream) {
	ALONE(user, c->inside);
	size_t n = t.count * size_of(t.type);
	struct kernel given = {c, NULL, t, standin_memory((uintptr_t)from, n), standin_memory((uintptr_t)to, n), 0, stream};
	if (c->gpu != standin_current_gpu()) return ncclUnhandledCudaError;
	if (c->polls_left) return fail(ncclInvalidArgument, "the communicator is not ready");
	if (c->aborted || !given.from || !given.to || (uintptr_t)to % size_of(t.type) || t.root >= c->size || t.type > ncclBfloat16) return ncclInvalidArgument;
	if (t.op != ncclSum && t.op != ncclMin && t.op != ncclMax) return ncclInvalidArgument;
	if (n > 1) {
		standin_trace("ncclLaunch");
		hang_on("hang-launch");
	}
	ncclGroupStart();
	grouped_calls = c;
	c->kernels[c->waiting++] = memcpy(malloc(sizeof given), &given, sizeof given);
	return ncclGroupEnd();
}

ncclResult_t ncclAllReduce(const void *from, void *to, size_t n, ncclDataType_t type, ncclRedOp_t op, ncclComm_t c, cudaStream_t s) {
	return launch((struct terms){REDUCE, n, type, op, ALL}, from, to, c, s);
}

ncclResult_t ncclReduce(const void *from, void *to, size_t n, ncclDataType_t type, ncclRedOp_t op, int root, ncclComm_t c, cudaStream_t s) {
	return launch((struct terms){REDUCE, n, type, op, root}, from, to, c, s);
}

ncclResult_t ncclBroadcast(const void *from, void *to, size_t n, ncclDataType_t type, int root, ncclComm_t c, cudaStream_t s) {
	return launch((struct terms){BROADCAST, n, type, ncclSum, root}, from, to, c, s);
}

ncclResult_t ncclReduceScatter(const void *from, void *to, size_t n, ncclDataType_t type, ncclRedOp_t op, ncclComm_t c, cudaStream_t s) {
	ncclResult_t r = ncclGroupStart();
	for (int root = 0; root < c->size && !r; root++) r = ncclReduce((char *)from + root * n * size_of(type), to, n, type, op, root, c, s);
	ncclResult_t end = ncclGroupEnd();
	return r ? r : end;
}

ncclResult_t ncclAllGather(const void *from, void *to, size_t n, ncclDataType_t type, ncclComm_t c, cudaStream_t s) {
	ncclResult_t r = ncclGroupStart();
	for (int root = 0; root < c->size && !r; root++) r = ncclBroadcast(from, (char *)to + root * n * size_of(type), n, type, root, c, s);
	ncclResult_t end = ncclGroupEnd();
	return r ? r : end;
}
