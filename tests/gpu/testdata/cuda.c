/* The stand-in driver. Device addresses fault when read as host memory, a freed
 * address is used again at once, work on a stream completes late, the current
 * context belongs to a thread, and IPC maps the same pages in another process.
 *
 * STANDIN_FAULT lists any of: exclusive (another process holds the GPU), no-ipc. */
#include "standin.h"

#ifndef CUDA_VERSION /* else NVIDIA's cuda.h came first, and checks every signature */
typedef enum {
	CUDA_SUCCESS = 0, CUDA_ERROR_INVALID_VALUE = 1, CUDA_ERROR_OUT_OF_MEMORY = 2, CUDA_ERROR_NOT_INITIALIZED = 3,
	CUDA_ERROR_DEVICE_UNAVAILABLE = 46, CUDA_ERROR_NO_DEVICE = 100, CUDA_ERROR_INVALID_DEVICE = 101, CUDA_ERROR_INVALID_CONTEXT = 201,
	CUDA_ERROR_ALREADY_MAPPED = 208, CUDA_ERROR_INVALID_HANDLE = 400, CUDA_ERROR_NOT_READY = 600,
	CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED = 713
} CUresult;
typedef enum {
	CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2, CU_POINTER_ATTRIBUTE_BUFFER_ID = 7, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
	CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE = 10, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR = 11,
	CU_POINTER_ATTRIBUTE_RANGE_SIZE = 12
} CUpointer_attribute;
enum { CU_MEMORYTYPE_DEVICE = 2, CU_STREAM_NON_BLOCKING = 1, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS = 1, CU_MEMHOSTREGISTER_PORTABLE = 1 };
typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUstream_st *CUstream;
typedef struct { char bytes[16]; } CUuuid;
typedef struct { char reserved[64]; } CUipcMemHandle;
#endif

enum { MOST_GPUS = 8, LATENESS_US = 300, DEVICE_BIAS = 100 /* a CUdevice is not an ordinal */ };
/* An allocation whose size ends like this stands for one from a stream-ordered pool. */
enum { UNEXPORTABLE_REMAINDER = 13 };

struct work { void (*run)(void *); void *argument; struct work *next; };
struct CUstream_st { CUcontext context; struct work *first, *last; int destroyed; pthread_cond_t changed; };
struct CUctx_st { int ordinal, retained; CUstream legacy; };
struct origin { int pid, fd; unsigned long long id, address; size_t size; };
struct allocation { CUdeviceptr address; char *pages; struct origin origin; int ordinal, imports; struct allocation *next; };
struct pinned { char *start; size_t size; struct pinned *next; };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const char *gpus;
static struct CUctx_st contexts[MOST_GPUS];
static struct allocation *allocations;
static struct pinned *pins;
static unsigned long long last_id;
static __thread CUcontext stack[8];
static __thread int depth;

static void unlock(int *unused) { (void)unused, pthread_mutex_unlock(&lock); }
#define LOCKED __attribute__((cleanup(unlock))) int held = pthread_mutex_lock(&lock)
#define NEED(condition, error) do { if (!(condition)) return CUDA_ERROR_##error; } while (0)
#define STARTED LOCKED; NEED(gpus, NOT_INITIALIZED)
#define IN_CONTEXT STARTED; NEED(depth > 0 && stack[depth - 1]->retained, INVALID_CONTEXT)
#define ON_DEVICE(d) STARTED; d -= DEVICE_BIAS; NEED(d >= 0 && d < (int)strlen(gpus), INVALID_DEVICE)

static void die(const char *why) {
	fprintf(stderr, "stand-in driver: %s\n", why);
	abort();
}

void standin_trace(const char *what) {
	cpu_set_t cores;
	int fd = getenv("STANDIN_TRACE") ? open(getenv("STANDIN_TRACE"), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600) : -1;
	if (fd < 0) return;
	sched_getaffinity(0, sizeof cores, &cores);
	dprintf(fd, "%d %s cores=%d\n", getpid(), what, CPU_COUNT(&cores));
	close(fd);
}

int standin_fault(const char *name) { return getenv("STANDIN_FAULT") && strstr(getenv("STANDIN_FAULT"), name); }
char standin_current_gpu(void) { return depth > 0 ? gpus[stack[depth - 1]->ordinal] : 0; }

CUresult cuInit(unsigned flags) {
	LOCKED;
	const char *visible = getenv("STANDIN_GPUS") ? getenv("STANDIN_GPUS") : "abcd";
	standin_trace("cuInit");
	NEED(flags == 0, INVALID_VALUE);
	NEED(*visible && strlen(visible) <= MOST_GPUS, NO_DEVICE);
	gpus = strdup(visible);
	return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
	*text = error == CUDA_ERROR_NO_DEVICE ? "no CUDA-capable device is detected" : "refused by the stand-in";
	return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) { return *version = 12090, CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int *count) { STARTED; return *count = strlen(gpus), CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice *d, int ordinal) { STARTED; return *d = ordinal + DEVICE_BIAS, CUDA_SUCCESS; }
CUresult cuDeviceGetName(char *name, int n, CUdevice d) { ON_DEVICE(d); return snprintf(name, n, "Stand-in %c", gpus[d]), CUDA_SUCCESS; }
CUresult cuDeviceGetUuid_v2(CUuuid *id, CUdevice d) { ON_DEVICE(d); return memset(id, gpus[d], sizeof *id), CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRelease_v2(CUdevice d) { ON_DEVICE(d); NEED(contexts[d].retained, INVALID_CONTEXT); return contexts[d].retained--, CUDA_SUCCESS; }
CUresult cuCtxPushCurrent_v2(CUcontext c) { STARTED; NEED(c && c->retained && depth < 8, INVALID_CONTEXT); return stack[depth++] = c, CUDA_SUCCESS; }
CUresult cuCtxPopCurrent_v2(CUcontext *c) { IN_CONTEXT; return *c = stack[--depth], CUDA_SUCCESS; }

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice d) {
	ON_DEVICE(d);
	standin_trace("cuDevicePrimaryCtxRetain");
	NEED(!standin_fault("exclusive"), DEVICE_UNAVAILABLE);
	*context = &contexts[d];
	contexts[d].ordinal = d, contexts[d].retained++;
	return CUDA_SUCCESS;
}

/* Streams. */

static void *serve(void *argument) {
	CUstream s = argument;
	LOCKED;
	while (s->first || !s->destroyed) {
		struct work *w = s->first;
		if (!w) {
			pthread_cond_wait(&s->changed, &lock);
			continue;
		}
		pthread_mutex_unlock(&lock);
		usleep(LATENESS_US);
		w->run(w->argument);
		pthread_mutex_lock(&lock);
		s->first = w->next;
		free(w->argument), free(w);
		pthread_cond_broadcast(&s->changed);
	}
	return NULL;
}

static CUstream new_stream(void) {
	CUstream s = calloc(1, sizeof *s);
	pthread_t thread;
	s->context = stack[depth - 1];
	pthread_cond_init(&s->changed, NULL);
	if (pthread_create(&thread, NULL, serve, s)) die("cannot start a stream's thread");
	pthread_detach(thread);
	return s;
}

/* resolve returns NULL for a stream that this thread may not use. */
static CUstream resolve(CUstream s) {
	CUcontext c = stack[depth - 1];
	if ((uintptr_t)s <= 2) return c->legacy ? c->legacy : (c->legacy = new_stream());
	return s->context == c && !s->destroyed ? s : NULL;
}
#define ON_STREAM(s) IN_CONTEXT; s = resolve(s); NEED(s, INVALID_HANDLE)

static void enqueue(CUstream s, void (*run)(void *), void *argument) {
	struct work *w = calloc(1, sizeof *w);
	w->run = run, w->argument = argument;
	*(s->first ? &s->last->next : &s->first) = w, s->last = w;
	pthread_cond_broadcast(&s->changed);
}

static void finish(CUstream s) { while (s->first) pthread_cond_wait(&s->changed, &lock); }

int standin_enqueue(CUstream s, void (*run)(void *), void *argument) { ON_STREAM(s); return enqueue(s, run, argument), CUDA_SUCCESS; }
CUresult cuStreamCreate(CUstream *s, unsigned flags) { IN_CONTEXT; NEED(flags == CU_STREAM_NON_BLOCKING, INVALID_VALUE); return *s = new_stream(), CUDA_SUCCESS; }
CUresult cuStreamDestroy_v2(CUstream s) { ON_STREAM(s); return s->destroyed = 1, pthread_cond_broadcast(&s->changed), CUDA_SUCCESS; }
CUresult cuStreamQuery(CUstream s) { ON_STREAM(s); return s->first ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS; }
CUresult cuStreamSynchronize(CUstream s) { ON_STREAM(s); return finish(s), CUDA_SUCCESS; }

/* Memory. */

static struct allocation *find(CUdeviceptr p, size_t n) {
	for (struct allocation *a = allocations; a; a = a->next)
		if (p >= a->address && p - a->address < a->origin.size && n <= a->origin.size - (p - a->address)) return a;
	return NULL;
}

char *standin_memory(CUdeviceptr p, size_t n) {
	LOCKED;
	struct allocation *a = find(p, n);
	return a ? a->pages + (p - a->address) : NULL;
}

/* place maps a file's pages, at the lowest free device address. */
static struct allocation *place(int fd, struct origin origin) {
	static const size_t span = 1ull << 34, grain = 2 << 20;
	static CUdeviceptr start;
	if (!start) start = (uintptr_t)mmap(NULL, span, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	CUdeviceptr address = start;
	struct allocation **link = &allocations;
	for (; *link && (*link)->address - address < origin.size; link = &(*link)->next)
		address = (*link)->address + ((*link)->origin.size / grain + 1) * grain;
	char *pages = mmap(NULL, origin.size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (pages == MAP_FAILED || address + origin.size > start + span) die("out of address space");
	struct allocation *a = malloc(sizeof *a);
	*a = (struct allocation){address, pages, origin, stack[depth - 1]->ordinal, 0, *link};
	return *link = a;
}

static void discard(struct allocation *a) {
	struct allocation **link = &allocations;
	while (*link != a) link = &(*link)->next;
	*link = a->next;
	munmap(a->pages, a->origin.size), free(a);
}

CUresult cuMemAlloc_v2(CUdeviceptr *p, size_t n) {
	IN_CONTEXT;
	NEED(n > 0, INVALID_VALUE);
	int fd = n <= 1ull << 31 ? memfd_create("device memory", MFD_CLOEXEC) : -1;
	NEED(fd >= 0 && ftruncate(fd, n) == 0, OUT_OF_MEMORY);
	struct allocation *a = place(fd, (struct origin){getpid(), fd, ++last_id, 0, n});
	return *p = a->origin.address = a->address, CUDA_SUCCESS;
}

CUresult cuMemFree_v2(CUdeviceptr p) {
	IN_CONTEXT;
	struct allocation *a = find(p, 1);
	NEED(a && a->address == p && !a->imports, INVALID_VALUE);
	return close(a->origin.fd), discard(a), CUDA_SUCCESS;
}

static int exportable(struct allocation *a) { return a && !a->imports && a->origin.size % 4096 != UNEXPORTABLE_REMAINDER; }

CUresult cuPointerGetAttributes(unsigned n, CUpointer_attribute *names, void **values, CUdeviceptr p) {
	STARTED;
	struct allocation *a = find(p, 1);
	for (unsigned i = 0; i < n; i++) switch (names[i]) {
		case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: *(unsigned *)values[i] = a ? CU_MEMORYTYPE_DEVICE : 0; break;
		case CU_POINTER_ATTRIBUTE_BUFFER_ID: *(unsigned long long *)values[i] = a ? (a->imports ? -1ull : a->origin.id) : 0; break;
		case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *(int *)values[i] = a ? a->ordinal : -2; break;
		case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE: *(char *)values[i] = exportable(a); break;
		case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: *(CUdeviceptr *)values[i] = a ? a->address : 0; break;
		case CU_POINTER_ATTRIBUTE_RANGE_SIZE: *(size_t *)values[i] = a ? a->origin.size : 0; break;
		default: return CUDA_ERROR_INVALID_VALUE;
	}
	return CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr p) {
	IN_CONTEXT;
	struct allocation *a = find(p, 1);
	NEED(exportable(a) && a->address == p, INVALID_VALUE);
	/* At the end, so that a handle that is passed only in part fails. */
	memcpy(handle->reserved + sizeof *handle - sizeof a->origin, &a->origin, sizeof a->origin);
	return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *p, CUipcMemHandle handle, unsigned flags) {
	IN_CONTEXT;
	struct origin o;
	char path[64];
	memcpy(&o, handle.reserved + sizeof handle - sizeof o, sizeof o);
	NEED(flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, INVALID_VALUE);
	NEED(o.pid != getpid() && !standin_fault("no-ipc"), INVALID_CONTEXT);
	for (struct allocation *a = allocations; a; a = a->next)
		NEED(a->origin.pid != o.pid || a->origin.address >= o.address + o.size || o.address >= a->origin.address + a->origin.size, ALREADY_MAPPED);
	snprintf(path, sizeof path, "/proc/%d/fd/%d", o.pid, o.fd);
	int fd = open(path, O_RDWR | O_CLOEXEC);
	NEED(fd >= 0, INVALID_HANDLE);
	struct allocation *a = place(fd, o);
	standin_trace("cuIpcOpenMemHandle");
	return close(fd), a->imports = 1, *p = a->address, CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr p) {
	IN_CONTEXT;
	struct allocation *a = find(p, 1);
	NEED(a && a->address == p && a->imports, INVALID_VALUE);
	standin_trace("cuIpcCloseMemHandle");
	return discard(a), CUDA_SUCCESS;
}

CUresult cuMemHostRegister_v2(void *start, size_t n, unsigned flags) {
	IN_CONTEXT;
	NEED(start && n && flags == CU_MEMHOSTREGISTER_PORTABLE, INVALID_VALUE);
	struct pinned *p = malloc(sizeof *p);
	*p = (struct pinned){start, n, pins};
	standin_trace("cuMemHostRegister");
	return pins = p, CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *start) {
	IN_CONTEXT;
	for (struct pinned **link = &pins, *p; (p = *link); link = &p->next)
		if (p->start == start) return *link = p->next, free(p), CUDA_SUCCESS;
	return CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
}

/* Copies. */

struct copy { char *to; const char *from; size_t n; };

static void run_copy(void *argument) {
	struct copy *c = argument;
	memcpy(c->to, c->from, c->n);
}

/* copy is late unless host is pageable: the driver must be done with that before it returns. */
static CUresult copy(char *to, const char *from, size_t n, const char *host, CUstream s) {
	ON_STREAM(s);
	NEED(to && from, INVALID_VALUE);
	int late = !host;
	for (struct pinned *p = pins; p; p = p->next) late |= host >= p->start && host + n <= p->start + p->size;
	if (late) {
		struct copy *c = malloc(sizeof *c);
		*c = (struct copy){to, from, n};
		return enqueue(s, run_copy, c), CUDA_SUCCESS;
	}
	return finish(s), memcpy(to, from, n), CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t n, CUstream s) { return copy(standin_memory(to, n), from, n, from, s); }
CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t n, CUstream s) { return copy(to, standin_memory(from, n), n, to, s); }
CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t n, CUstream s) { return copy(standin_memory(to, n), standin_memory(from, n), n, NULL, s); }
