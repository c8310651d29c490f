/* The stand-in NCCL. Ranks meet in a shared file. Like the real one it waits for
 * ever for a rank that is gone or that made another call, and its min and max drop
 * a NaN. A process runs its kernels strictly in the order of their launch, so ranks
 * that launch in different orders deadlock.
 *
 * STANDIN_FAULT lists any of: hang-init, hang-launch, hang-call, hang-abort,
 * system-error (at init), remote-error (during a call). */
#include "standin.h"
#include <math.h>

#ifndef NCCL_VERSION_CODE /* else NVIDIA's nccl.h came first, and checks every signature */
typedef enum { ncclSuccess = 0, ncclUnhandledCudaError = 1, ncclSystemError = 2, ncclInvalidArgument = 4, ncclInvalidUsage = 5, ncclRemoteError = 6 } ncclResult_t;
typedef enum { ncclSum = 0, ncclMax = 2, ncclMin = 3 } ncclRedOp_t;
typedef enum { ncclInt8, ncclUint8, ncclInt32, ncclUint32, ncclInt64, ncclUint64, ncclFloat16, ncclFloat32, ncclFloat64, ncclBfloat16 } ncclDataType_t;
typedef struct { char internal[128]; } ncclUniqueId;
typedef struct ncclComm *ncclComm_t;
typedef struct CUstream_st *cudaStream_t;
#endif

enum { MOST_RANKS = 8, SLOT = 1 << 20, ALL = -1, NAME_AT = 96 /* in an id, so that one passed only in part fails */ };
enum kind { REDUCE, BROADCAST };

struct terms { enum kind kind; size_t count; int type, op, root; };
struct meeting {
	atomic_ulong steps[MOST_RANKS];
	char gpu[MOST_RANKS][64];
	struct terms terms[MOST_RANKS];
	_Alignas(8) char slots[MOST_RANKS][SLOT];
};
struct ncclComm { struct meeting *meeting; int rank, size; char gpu; atomic_int aborted, error; };
struct kernel { ncclComm_t comm; struct terms terms; char *from, *to; unsigned long ticket; cudaStream_t stream; };

static atomic_ulong launched, finished;
static atomic_int inside;
static __thread int grouping, grouped;
static __thread struct kernel *group[4 * MOST_RANKS];
static const char *last_error = "";

static int fault(const char *name) { return getenv("STANDIN_FAULT") && strstr(getenv("STANDIN_FAULT"), name); }
static void hang_on(const char *name) { while (fault(name)) sleep(1); }

static void leave(int *unused) { (void)unused, inside--; }
static int enter(void) {
	if (inside++) fputs("stand-in NCCL: two threads are inside at once\n", stderr), abort();
	return 0;
}
#define ALONE __attribute__((cleanup(leave))) int entered = enter()

/* meet is a barrier, and returns 0 once this rank has aborted. */
static int meet(ncclComm_t c) {
	unsigned long step = ++c->meeting->steps[c->rank];
	for (int r = 0; r < c->size; r++)
		while (c->meeting->steps[r] < step && !c->aborted) usleep(50);
	return !c->aborted;
}

ncclResult_t ncclGetVersion(int *version) { return *version = getenv("STANDIN_NCCL") ? atoi(getenv("STANDIN_NCCL")) : 22809, ncclSuccess; }
const char *ncclGetLastError(ncclComm_t comm) { return (void)comm, last_error; }
const char *ncclGetErrorString(ncclResult_t r) { return r == ncclSystemError ? "unhandled system error" : r == ncclRemoteError ? "remote process exited" : "invalid usage"; }

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
	static atomic_int made;
	ALONE;
	standin_trace("ncclGetUniqueId");
	return snprintf(id->internal + NAME_AT, sizeof *id - NAME_AT, "%d-%d", getpid(), ++made), ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int size, ncclUniqueId id, int rank) {
	ALONE;
	char path[4096];
	standin_trace("ncclCommInitRank");
	hang_on("hang-init");
	if (!standin_current_gpu()) return ncclUnhandledCudaError;
	if (size > MOST_RANKS || rank < 0 || rank >= size || !id.internal[NAME_AT]) return ncclInvalidArgument;
	snprintf(path, sizeof path, "%s/nccl-%s", getenv("STANDIN_DIR"), id.internal + NAME_AT);
	int fd = fault("system-error") ? -1 : open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	if (fd < 0 || ftruncate(fd, sizeof(struct meeting))) return last_error = "cannot create a shared memory segment", ncclSystemError;
	ncclComm_t c = calloc(1, sizeof *c);
	c->meeting = mmap(NULL, sizeof(struct meeting), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	c->rank = rank, c->size = size, c->gpu = standin_current_gpu();
	close(fd);
	snprintf(c->meeting->gpu[rank], sizeof *c->meeting->gpu, "%c %s", c->gpu, getenv("NCCL_HOSTID") ? getenv("NCCL_HOSTID") : "");
	meet(c);
	unlink(path);
	for (int r = 0; r < size; r++)
		if (r != rank && !strcmp(c->meeting->gpu[r], c->meeting->gpu[rank])) return last_error = "Duplicate GPU detected", ncclInvalidUsage;
	return *comm = c, ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t c) {
	ALONE;
	standin_trace("ncclCommAbort");
	hang_on("hang-abort");
	return c->aborted++ ? ncclInvalidArgument : ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t c, ncclResult_t *error) {
	ALONE;
	return *error = c->error, c->aborted ? ncclInvalidArgument : ncclSuccess;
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

static void exchange(struct kernel *k) {
	ncclComm_t c = k->comm;
	struct meeting *m = c->meeting;
	struct terms t = m->terms[c->rank] = k->terms;
	int stuck = !meet(c) || fault("hang-call") || fault("remote-error");
	if (fault("remote-error")) c->error = ncclRemoteError;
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
	while (finished < k->ticket && !k->comm->aborted) usleep(50);
	exchange(k);
	finished++;
}

static ncclResult_t start(struct kernel *k) {
	k->ticket = launched++;
	return standin_enqueue(k->stream, run, k) ? ncclUnhandledCudaError : ncclSuccess;
}

static ncclResult_t launch(struct terms t, const void *from, void *to, ncclComm_t c, cudaStream_t stream) {
	ALONE;
	size_t n = t.count * size_of(t.type);
	struct kernel given = {c, t, standin_memory((uintptr_t)from, n), standin_memory((uintptr_t)to, n), 0, stream};
	if (c->gpu != standin_current_gpu()) return ncclUnhandledCudaError;
	if (c->aborted || !given.from || !given.to || (uintptr_t)to % size_of(t.type) || t.root >= c->size || t.type > ncclBfloat16) return ncclInvalidArgument;
	if (t.op != ncclSum && t.op != ncclMin && t.op != ncclMax) return ncclInvalidArgument;
	standin_trace("ncclLaunch");
	hang_on("hang-launch");
	struct kernel *k = memcpy(malloc(sizeof given), &given, sizeof given);
	return grouping ? (group[grouped++] = k, ncclSuccess) : start(k);
}

ncclResult_t ncclGroupStart() { return grouping++, ncclSuccess; }

ncclResult_t ncclGroupEnd() {
	ncclResult_t r = grouping-- == 1 ? ncclSuccess : ncclInvalidUsage;
	for (int i = 0; i < grouped && !r; i++) r = start(group[i]);
	return grouped = 0, r;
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
	ncclResult_t r = ncclSuccess;
	for (int root = 0; root < c->size && !r; root++) r = ncclReduce((char *)from + root * n * size_of(type), to, n, type, op, root, c, s);
	return r;
}

ncclResult_t ncclAllGather(const void *from, void *to, size_t n, ncclDataType_t type, ncclComm_t c, cudaStream_t s) {
	ncclResult_t r = ncclSuccess;
	for (int root = 0; root < c->size && !r; root++) r = ncclBroadcast(from, (char *)to + root * n * size_of(type), n, type, root, c, s);
	return r;
}
