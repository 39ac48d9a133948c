// A CUDA driver for the tests. Device memory is host memory between guard pages, and the kernels are the shipped ones.
//
// It writes each call of interest to FAKE_CUDA_LOG, and a line that starts with FAULT for each misuse or leak.
// FAKE_CUDA_FAIL=NAME:N makes the Nth call of NAME fail. FAKE_CUDA_BROKEN makes it misbehave: =kernels and =free give wrong
// results, =old is a driver before 450, =new fails launches with a code of CUDA 12.8, =stub is a toolkit's stub, and =pages has
// no virtual memory.
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static struct { unsigned x; } blockIdx, blockDim, threadIdx;
static float __int_as_float(int bits) { float value; memcpy(&value, &bits, 4); return value; }
#define __device__
#define KERNEL static
#include "../../assets/kernels.cu"

enum { OK, INVALID_VALUE, OUT_OF_MEMORY, STUB_LIBRARY = 34, NO_DEVICE = 100, UNSUPPORTED_PTX_VERSION = 222, CONTAINED = 226 };
enum { NOT_FOUND = 500, LAUNCH_FAILED = 719, NOT_SUPPORTED = 801 };
enum kind { GONE, MEMORY, RANGE, PAGES, MAPPING, STREAM, EVENT, MODULE, CONTEXT, GRAPH, EXECUTABLE };
static const size_t TOTAL = 2ul << 30, PAGE = 4096, GRANULE = 2 << 20;
static struct thing { enum kind kind; char *start; size_t size; } things[1 << 14];
static size_t count, used;

static void say(const char *format, ...) {
    FILE *log = fopen(getenv("FAKE_CUDA_LOG"), "a");
    va_list values;
    va_start(values, format);
    vfprintf(log, format, values);
    va_end(values);
    fputc('\n', log);
    fclose(log);
}

#define REQUIRE(holds) if (!(holds)) return say("FAULT in %s: %s", __func__, #holds), INVALID_VALUE

static int is_broken(const char *part) { return getenv("FAKE_CUDA_BROKEN") && !strcmp(getenv("FAKE_CUDA_BROKEN"), part); }

static int fails(const char *call) {
    static int calls;
    const char *plan = getenv("FAKE_CUDA_FAIL");
    return plan && !strncmp(plan, call, strcspn(plan, ":")) && ++calls == atoi(strchr(plan, ':') + 1);
}

static struct thing *add(enum kind kind, char *start, size_t size) {
    things[count] = (struct thing){kind, start, size};
    return &things[count++];
}

static struct thing *find(enum kind kind, const char *address) {
    for (size_t i = 0; i < count; i++)
        if (things[i].kind == kind && things[i].start <= address && address < things[i].start + things[i].size) return &things[i];
    return NULL;
}

static int is_ours(const char *address, size_t size) {
    struct thing *memory = find(MEMORY, address), *page;
    if (memory) return address + size <= memory->start + memory->size;
    for (const char *end = address + size; address < end; address = page->start + page->size)
        if (!(page = find(MAPPING, address))) return 0;
    return 1;
}

static int destroy(struct thing *thing, enum kind kind) {
    REQUIRE(thing && thing->kind == kind);
    thing->kind = GONE;
    return OK;
}

static char *addresses(size_t size) { return (char *)mmap(NULL, size + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) + PAGE; }

// Fresh memory holds rubbish, as on a real card.
static void back(char *start, size_t size) { mprotect(start, size, PROT_READ | PROT_WRITE), memset(start, 0xa5, size); }

__attribute__((destructor)) static void report_leaks(void) {
    for (size_t i = 0; i < count; i++)
        if (things[i].kind != GONE) say("FAULT: a leak of kind %d", things[i].kind);
}

#define NAME(known) if (code == known) return *name = "CUDA_ERROR_" #known, OK
int cuGetErrorName(int code, const char **name) {
    NAME(OUT_OF_MEMORY); NAME(UNSUPPORTED_PTX_VERSION); NAME(CONTAINED); NAME(LAUNCH_FAILED);
    return *name = NULL, INVALID_VALUE;
}

int cuInit(unsigned flags) { return is_broken("stub") ? STUB_LIBRARY : fails(__func__) ? NO_DEVICE : OK; }
int cuDriverGetVersion(int *version) { return *version = 12040, OK; }
int cuDeviceGetCount(int *devices) { return *devices = 1, OK; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, OK; }
int cuDeviceGetName(char *name, int length, int device) { return snprintf(name, length, "Fake GPU"), OK; }
int cuDeviceGetAttribute(int *value, int attribute, int device) { REQUIRE(attribute == 102); return *value = !is_broken("pages"), OK; }
static struct thing *context;
int cuDevicePrimaryCtxRetain(void **handle, int device) { return *handle = context = add(CONTEXT, 0, 0), OK; }
int cuDevicePrimaryCtxRelease_v2(int device) { return destroy(context, CONTEXT); }
int cuCtxSetCurrent(struct thing *handle) { REQUIRE(handle->kind == CONTEXT); return OK; }
int cuCtxSynchronize(void) { return OK; }
int cuMemGetInfo_v2(size_t *free, size_t *total) { return *free = TOTAL - used, *total = TOTAL, OK; }

// The stream that is being captured, and the graph so far. A capture allows no call that could wait for the device.
static struct thing *capturing, *captured;
int cuMemAlloc_v2(char **pointer, size_t size) {
  REQUIRE(!capturing);
    REQUIRE(size > 0);
    if (fails("cuMemAlloc") || size > TOTAL - used) return OUT_OF_MEMORY;
    back(*pointer = add(MEMORY, addresses(size), size)->start, size);
    return used += size, say("alloc %zu", size), OK;
}

int cuMemFree_v2(char *pointer) {
    struct thing *memory = find(MEMORY, pointer);
  REQUIRE(!capturing && memory && memory->start == pointer);
    mprotect(pointer, memory->size, PROT_NONE);
    used -= is_broken("free") ? memory->size - 1 : memory->size;
    return say("free %zu", memory->size), destroy(memory, MEMORY);
}

int cuMemsetD8_v2(char *to, unsigned char value, size_t size) { REQUIRE(is_ours(to, size)); return memset(to, value, size), OK; }
int cuMemcpyHtoD_v2(char *to, const void *from, size_t size) { REQUIRE(is_ours(to, size)); return memcpy(to, from, size), OK; }
int cuMemcpyDtoH_v2(void *to, const char *from, size_t size) { REQUIRE(is_ours(from, size)); return memcpy(to, from, size), OK; }
int cuMemcpyDtoD_v2(char *to, const char *from, size_t size) { REQUIRE(is_ours(from, size) && is_ours(to, size)); return memcpy(to, from, size), OK; }

// The first three fields of the properties: pinned, no handle type, on a device.
int cuMemGetAllocationGranularity(size_t *granule, const int *properties, int option) { return *granule = GRANULE, is_broken("pages") ? NOT_SUPPORTED : OK; }
int cuMemCreate(void **handle, size_t size, const int *properties, unsigned long long flags) {
    REQUIRE(size % GRANULE == 0 && properties[0] == 1 && properties[1] == 0 && properties[2] == 1);
    if (fails(__func__) || size > TOTAL - used) return OUT_OF_MEMORY;
    return used += size, *handle = add(PAGES, 0, size), OK;
}
int cuMemRelease(struct thing *pages) { return used -= pages->size, destroy(pages, PAGES); }
int cuMemAddressReserve(char **pointer, size_t size, size_t alignment, char *hint, unsigned long long flags) {
    REQUIRE(size % GRANULE == 0);
    return *pointer = add(RANGE, addresses(size), size)->start, OK;
}
int cuMemAddressFree(char *pointer, size_t size) {
    struct thing *range = find(RANGE, pointer);
    REQUIRE(range && range->start == pointer && range->size == size);
    return destroy(range, RANGE);
}
int cuMemMap(char *pointer, size_t size, size_t offset, struct thing *pages, unsigned long long flags) {
    REQUIRE(pages->kind == PAGES && pages->size == size && find(RANGE, pointer + size - 1) && !find(MAPPING, pointer));
    return add(MAPPING, pointer, size), say("map %zu", size), OK;
}
int cuMemSetAccess(char *pointer, size_t size, const int *access, size_t entries) {
    REQUIRE(is_ours(pointer, size) && entries == 1 && access[0] == 1 && access[2] == 3);
    return back(pointer, size), OK;
}
int cuMemUnmap(char *pointer, size_t size) {
    struct thing *mapping = find(MAPPING, pointer);
    REQUIRE(mapping && mapping->start == pointer && mapping->size == size);
    return mprotect(pointer, size, PROT_NONE), say("unmap %zu", size), destroy(mapping, MAPPING);
}

int cuStreamCreate(void **stream, unsigned flags) { return *stream = add(STREAM, 0, 0), OK; }
int cuStreamSynchronize(struct thing *stream) { REQUIRE(stream->kind == STREAM && !capturing); return OK; }
int cuStreamWaitEvent(struct thing *stream, struct thing *event, unsigned flags) {
  REQUIRE(stream->kind == STREAM && event->kind == EVENT && flags == 0);
  return say("wait for %s", !event->start ? "nothing" : event->start == (char *)stream ? "its own stream" : "another stream"), OK;
}
int cuStreamDestroy_v2(struct thing *stream) { return destroy(stream, STREAM); }
int cuEventCreate(void **event, unsigned flags) { return *event = add(EVENT, 0, 0), OK; }
int cuEventRecord(struct thing *event, struct thing *stream) { REQUIRE(event->kind == EVENT && stream->kind == STREAM); return event->start = (char *)stream, OK; }
int cuEventSynchronize(struct thing *event) { return OK; }
int cuEventElapsedTime(float *milliseconds, void *start, void *end) { REQUIRE(start != end); return *milliseconds = 0.25f, OK; }
int cuEventDestroy_v2(struct thing *event) { return destroy(event, EVENT); }

typedef void (*kernel_t)(count_t, count_t, count_t, count_t, count_t, count_t);
static struct function { const char *name; void *code; int parameters; } functions[] = {
    {"vs_fill", vs_fill, 3}, {"vs_copy", vs_copy, 3}, {"vs_add", vs_add, 4}, {"vs_relu", vs_relu, 3}, {"vs_matmul", vs_matmul, 6}, {"vs_noop", vs_noop, 0},
};

int cuModuleLoadData(void **module, const char *ptx) {
    REQUIRE(strstr(ptx, ".version") && !strstr(ptx, "fma."));
    if (is_broken("old")) return UNSUPPORTED_PTX_VERSION;
    return say("module"), *module = add(MODULE, strdup(ptx), 0), OK;
}
int cuModuleUnload(struct thing *module) { return destroy(module, MODULE); }

// The PTX must declare the kernel as the source does, with parameters of 64 bits.
int cuModuleGetFunction(struct function **function, struct thing *module, const char *name) {
    for (*function = functions; *function < functions + 6; ++*function) {
        const char *entry = strstr(module->start, name);
        if (strcmp((*function)->name, name) || !entry) continue;
        int declared = 0;
        for (const char *at = entry = strchr(strstr(strstr(module->start, ".entry"), name), '('); (at = strstr(at + 1, ".param .u64")) && at < strchr(entry, ')');) declared++;
        REQUIRE(declared == (*function)->parameters);
        return OK;
    }
    return NOT_FOUND;
}

// A kernel, or with no function a copy of p[2] bytes from p[1] to p[0].
struct node { struct function *function; unsigned blocks, threads; count_t p[6]; };

static int run(struct node node) {
  count_t *p = node.p;
  if (!node.function) return cuMemcpyDtoD_v2((char *)p[0], (char *)p[1], p[2]);
  blockDim.x = node.threads;
  // Threads run last to first, so that a kernel that relied on their order would show it.
  for (blockIdx.x = node.blocks; blockIdx.x-- > 0;)
    for (threadIdx.x = node.threads; threadIdx.x-- > (unsigned)is_broken("kernels");) ((kernel_t)node.function->code)(p[0], p[1], p[2], p[3], p[4], p[5]);
  return OK;
}

static int queue(struct thing *stream, struct node node) {
  REQUIRE(stream->kind == STREAM && (!capturing || capturing == stream));
  if (!capturing) return run(node);
  captured->start = realloc(captured->start, ++captured->size * sizeof node);
  return ((struct node *)captured->start)[captured->size - 1] = node, OK;
}

int cuMemcpyDtoDAsync_v2(count_t to, count_t from, size_t size, struct thing *stream) { return queue(stream, (struct node){.p = {to, from, size}}); }

int cuLaunchKernel(struct function *function, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads, unsigned block_y, unsigned block_z,
                   unsigned shared, struct thing *stream, count_t **parameters, void **extra) {
    REQUIRE(blocks > 0 && threads > 0 && threads <= 1024 && grid_y * grid_z * block_y * block_z == 1 && stream->kind == STREAM);
    if (fails(__func__)) return LAUNCH_FAILED;
    if (is_broken("new")) return CONTAINED;
    struct node node = {function, blocks, threads};
  for (int i = 0; i < function->parameters; i++) node.p[i] = *parameters[i];
  say("%s %s %ux%u", capturing ? "capture" : "launch", function->name, blocks, threads);
  return queue(stream, node);
}

int cuStreamBeginCapture_v2(struct thing *stream, int mode) {
  REQUIRE(stream->kind == STREAM && !capturing && mode <= 2);
  return capturing = stream, captured = add(GRAPH, 0, 0), OK;
}
int cuStreamEndCapture(struct thing *stream, void **graph) { REQUIRE(capturing == stream); return capturing = NULL, *graph = captured, OK; }
int cuGraphInstantiateWithFlags(void **executable, struct thing *graph, unsigned long long flags) {
  REQUIRE(graph->kind == GRAPH && flags == 0);
  return fails(__func__) ? OUT_OF_MEMORY : (*executable = add(EXECUTABLE, graph->start, graph->size), OK);
}
int cuGraphLaunch(struct thing *executable, struct thing *stream) {
  REQUIRE(executable->kind == EXECUTABLE && stream->kind == STREAM && !capturing);
  for (size_t i = 0; i < executable->size; i++) run(((struct node *)executable->start)[i]);
  return say("replay"), OK;
}
int cuGraphDestroy(struct thing *graph) { return destroy(graph, GRAPH); }
int cuGraphExecDestroy(struct thing *executable) { return destroy(executable, EXECUTABLE); }
