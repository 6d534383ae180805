// Stands in for libcuda.so.1 in tests of how the recorder gets into a program. It hands out addresses, and can play
// a GPU that a missed fault has halted.
#include <cuda.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#undef cuGetProcAddress

// Each piece of work takes `work_time` milliseconds of its stream. A test adds to `time_skipped` to have it end.
int work_time, time_skipped;
static long busy_until[256], due[1 << 16];
int untimed_events;
static long milliseconds(void) {
  struct timespec time;
  return clock_gettime(CLOCK_MONOTONIC, &time), time.tv_sec * 1000 + time.tv_nsec / 1000000 + time_skipped;
}
static long *busy(CUstream stream) { return &busy_until[(size_t)stream % 256 ?: 1]; }
static CUresult works_in(CUstream stream) {
  if (work_time) *busy(stream) = (*busy(stream) > milliseconds() ? *busy(stream) : milliseconds()) + work_time;
  return CUDA_SUCCESS;
}
static long *due_of(CUevent event) { return (size_t)event - (size_t)due < sizeof due ? (long *)event : NULL; }

static CUdeviceptr next = 0x700000000000;
int is_started, early_questions;
CUresult cuInit(unsigned flags) { return flags ? CUDA_ERROR_INVALID_VALUE : (is_started = 1, CUDA_SUCCESS); }

// There are two devices. Each has a bit in `pageable`, and the primary context that `primary` says.
int pageable;
CUcontext primary[2] = {(CUcontext)0xC0, (CUcontext)0xC1};
CUresult cuDeviceGetCount(int *count) { return early_questions += !is_started, *count = 2, CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return *device = ordinal, CUDA_SUCCESS; }
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
  static const int limits[] = {0, 1024, 1024, 1024, 64, 0x7FFFFFFF, 65535, 65535, [12] = 65536, [16] = 132, [97] = 232448};
  early_questions += !is_started;
  if (which <= 97 && limits[which]) return *value = limits[which], CUDA_SUCCESS;
  return *value = pageable >> device & 1, which != CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS;
}
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) { return *context = primary[device], 0; }

// A test that pairs the record with a real dump gives that dump's context, and the addresses that it knows.
static CUcontext current = (CUcontext)0xC0;
void pretend(CUcontext context, CUdeviceptr address) { current = context, next = address - 4096; }
CUresult cuCtxGetCurrent(CUcontext *context) { return *context = current, CUDA_SUCCESS; }
CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) { return cuCtxGetCurrent(context); }
CUresult cuCtxSynchronize(void) { return CUDA_SUCCESS; }
CUresult cuStreamSynchronize(CUstream stream) { return CUDA_SUCCESS; }

// A test sets what launches return, what every kernel needs, and how much memory is left.
int launch_status, kernel_attributes[16] = {1024, [4] = 32, [8] = 49152};
size_t room = -1ul >> 1;
CUresult cuFuncGetAttribute(int *value, CUfunction_attribute which, CUfunction kernel) {
  return *value = kernel_attributes[which], CUDA_SUCCESS;
}
CUresult cuMemGetInfo(size_t *free, size_t *total) { return *free = room, *total = 80ul << 30, CUDA_SUCCESS; }
CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name) { return launch_status; }

// A test reads what was last loaded. One that sets `only_image` has every other refused.
const void *loaded_image, *only_image;
static CUresult load(const void *image) { return only_image && image != only_image ? 200 : (loaded_image = image, 0); }
CUresult cuModuleLoadData(CUmodule *module, const void *image) { return load(image); }
CUresult cuLibraryLoadData(CUlibrary *library, const void *image, CUjit_option *options, void **values, unsigned count,
                           CUlibraryOption *own_options, void **own_values, unsigned own_count) {
  return own_count == 7 ? load(image) : CUDA_ERROR_INVALID_VALUE;
}

// A test that sets `on_launch` runs the kernels itself, on the host's memory.
void (*on_launch)(CUfunction kernel, unsigned blocks, unsigned shared, CUstream stream, void **values);
CUdeviceptr module_variable;
CUresult cuModuleGetFunction(CUfunction *kernel, CUmodule module, const char *name) { return *kernel = (void *)name, 0; }
CUresult cuModuleGetGlobal(CUdeviceptr *address, size_t *size, CUmodule module, const char *name) {
  return *address = module_variable, CUDA_SUCCESS;
}
CUresult cuMemHostRegister(void *host, size_t size, unsigned flags) { return CUDA_SUCCESS; }
CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *host, unsigned flags) {
  return *address = (CUdeviceptr)host, !on_launch;
}
CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t count, CUstream stream) {
  if (on_launch) memset((void *)address, value, count);
  return CUDA_SUCCESS;
}

// Stream 0xCA is always being captured.
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  return *status = stream == (CUstream)0xCA, CUDA_SUCCESS;
}
CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) { return works_in(stream); }

// The test makes the graphs: a node is its parameters, and a graph is a list of nodes that ends with NULL.
static CUgraphNodeParams *held(CUgraphNode node) { return (CUgraphNodeParams *)node; }
CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
  for (*count = 0; ((CUgraphNode *)graph)[*count]; ++*count)
    if (nodes) nodes[*count] = ((CUgraphNode *)graph)[*count];
  return CUDA_SUCCESS;
}
CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type) { return *type = held(node)->type, 0; }
CUresult cuGraphChildGraphNodeGetGraph(CUgraphNode node, CUgraph *graph) { return *graph = held(node)->graph.graph, 0; }
CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS *kernel) {
  return memcpy(kernel, &held(node)->kernel, sizeof *kernel), CUDA_SUCCESS;
}
CUresult cuGraphInstantiate(CUgraphExec *made, CUgraph graph, unsigned long long flags) { return *made = (void *)graph, 0; }
CUresult cuGraphExecNodeSetParams(CUgraphExec graph, CUgraphNode node, CUgraphNodeParams *to) { return CUDA_SUCCESS; }
CUresult cuGraphExecUpdate(CUgraphExec graph, CUgraph from, CUgraphExecUpdateResultInfo *result) { return !from; }
CUresult cuGraphNodeSetEnabled(CUgraphExec graph, CUgraphNode node, unsigned is_enabled) { return CUDA_SUCCESS; }
CUresult cuGraphExecDestroy(CUgraphExec graph) { return CUDA_SUCCESS; }
CUresult cuLaunchKernel(CUfunction kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                        unsigned shared, CUstream stream, void **values, void **extra) {
  if (on_launch && !launch_status) on_launch(kernel, gx, shared, stream, values);
  return launch_status ?: works_in(stream);
}
CUresult cuLaunchCooperativeKernel(CUfunction kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                                   unsigned bz, unsigned shared, CUstream stream, void **values) {
  return CUDA_SUCCESS;
}
CUresult cuGraphKernelNodeSetAttribute(CUgraphNode node, CUkernelNodeAttrID id, const CUkernelNodeAttrValue *value) {
  return CUDA_SUCCESS;
}
CUresult cuMemsetD8(CUdeviceptr address, unsigned char value, size_t count) { return CUDA_SUCCESS; }
CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void *source, size_t size, CUstream stream) { return works_in(stream); }
CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned flags) { return works_in(stream); }
CUresult cuStreamBatchMemOp(CUstream stream, unsigned count, CUstreamBatchMemOpParams *each, unsigned flags) { return 0; }

// As on the real GPU: a halted one completes everything but a timed event, and the driver then dumps and aborts.
// Without dumps, that is an error instead. A blocked queue holds up only the streams that were made here.
enum { RUNS, HALTED, HALTED_WITHOUT_DUMPS, BLOCKED };
int state, timed_records, timed_records_in_programs_streams, strict_queries;
void (*on_halt)(void);  // A test sets this to write the dump.
static char timed_event, made_stream;
static __thread CUstreamCaptureMode mode;
CUresult cuEventCreate(CUevent *event, unsigned flags) {
  return *event = flags ? (CUevent)&due[untimed_events++ % (1 << 16)] : (CUevent)&timed_event, CUDA_SUCCESS;
}
CUresult cuStreamCreate(CUstream *stream, unsigned flags) { return *stream = (CUstream)&made_stream, !flags; }
CUresult cuEventRecord(CUevent event, CUstream stream) {
  if (due_of(event)) *due_of(event) = *busy(stream);
  if (event != (CUevent)&timed_event) return CUDA_SUCCESS;
  timed_records++, timed_records_in_programs_streams += stream != (CUstream)&made_stream;
  if (state == HALTED) on_halt ? on_halt() : abort();
  return CUDA_SUCCESS;
}
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *wanted) {
  CUstreamCaptureMode before = mode;
  return mode = *wanted, *wanted = before, CUDA_SUCCESS;
}
// Stream 0xB5 is always busy.
int own_queries;
CUresult cuStreamQuery(CUstream stream) {
  own_queries += stream != (CUstream)&made_stream;
  if (stream != (CUstream)&made_stream) return stream == (CUstream)0xB5 ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
  strict_queries += mode != CU_STREAM_CAPTURE_MODE_RELAXED;
  return state == BLOCKED ? CUDA_ERROR_NOT_READY : state ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS;
}
int strict_event_queries;
CUresult cuEventQuery(CUevent event) {
  strict_event_queries += mode != CU_STREAM_CAPTURE_MODE_RELAXED;
  return due_of(event) && *due_of(event) > milliseconds() ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}
CUresult cuCtxRecordEvent(CUcontext context, CUevent event) { return cuEventRecord(event, NULL); }
CUresult cuEventSynchronize(CUevent event) { return CUDA_SUCCESS; }

// Once there is a `poisoned` one, each int of memory is its index in its page, but for that one.
// `is_locked` plays a thread that waits inside the driver.
static CUdeviceptr poisoned;
static int is_locked;
void end_dump(int locks) { is_locked = locks, abort(); }
void poison(CUdeviceptr address) { poisoned = address; }
CUresult cuMemcpyDtoH(void *target, CUdeviceptr source, size_t size) {
  for (size_t at = 0; poisoned && at < size; at += 4)
    ((int *)target)[at / 4] = source + at == poisoned ? 7654321 : (source + at) % 4096 / 4;
  return CUDA_SUCCESS;
}
CUresult cuMemcpyDtoHAsync(void *target, CUdeviceptr source, size_t size, CUstream stream) {
  while (is_locked) pause();
  return cuMemcpyDtoH(target, source, size);
}
CUresult cuMemHostAlloc(void **address, size_t size, unsigned flags) { return !(*address = malloc(size)); }
CUresult cuCtxPushCurrent(CUcontext context) { return CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext context) { return CUDA_SUCCESS; }
CUresult cuDeviceGetByPCIBusId(CUdevice *device, const char *bus) { return *device = 0, CUDA_SUCCESS; }
CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address) {
  return memcpy(handle, (CUdeviceptr[8]){address, poisoned}, sizeof *handle), CUDA_SUCCESS;
}
CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data) { return works_in(stream); }
CUresult cuCtxDestroy(CUcontext context) { return CUDA_SUCCESS; }

// Address 0xB1 is pinned, and all others are pageable.
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *which, void **values, CUdeviceptr address) {
  return *(unsigned *)*values = address == 0xB1 ? CU_MEMORYTYPE_HOST : 0, CUDA_SUCCESS;
}

// A kernel is its name. fill takes a pointer, an int and a long, "large" takes 5,000 bytes, and others nothing.
int whole_size;  // If set, every kernel takes one parameter of that size.
int word_count;  // Or that many of 8 bytes.
CUresult cuKernelGetParamInfo(CUkernel kernel, size_t index, size_t *offset, size_t *size) {
  if (whole_size) return *offset = 0, *size = whole_size, index > 0;
  if (word_count) return *offset = 8 * index, *size = 8, index >= word_count;
  const char *name = (const char *)kernel;
  if (!strcmp(name, "large")) return *offset = 0, *size = 5000, index > 0;
  return *offset = 8 * index, *size = index == 1 ? 4 : 8, strncmp(name, "_Z4fill", 7) || index > 2;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) { return CUDA_SUCCESS; }

CUresult cuGraphAddMemAllocNode(CUgraphNode *made, CUgraph graph, const CUgraphNode *after, size_t count,
                                CUDA_MEM_ALLOC_NODE_PARAMS *node) {
  return node->dptr = 0xA000, CUDA_SUCCESS;
}
CUresult cuGraphAddNode(CUgraphNode *made, CUgraph graph, const CUgraphNode *after, const CUgraphEdgeData *edges,
                        size_t count, CUgraphNodeParams *node) {
  if (node->type != CU_GRAPH_NODE_TYPE_KERNEL) node->alloc.dptr = 0xB000;
  return CUDA_SUCCESS;
}
CUresult cuMemPoolImportPointer(CUdeviceptr *address, CUmemoryPool pool, CUmemPoolPtrExportData *exported) {
  return *address = 0xC000, CUDA_SUCCESS;
}
CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr wanted,
                             unsigned long long flags) {
  return *address = wanted, CUDA_SUCCESS;
}
CUresult cuMemAddressFree(CUdeviceptr address, size_t size) { return CUDA_SUCCESS; }
CUresult cuMemUnmap(CUdeviceptr address, size_t size) { return CUDA_SUCCESS; }
CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags) {
  return CUDA_SUCCESS;
}
CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *properties, CUmemGenericAllocationHandle handle) {
  return properties->location.type = handle, CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) { return CUDA_SUCCESS; }
CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
  if (size > __atomic_load_n(&room, __ATOMIC_RELAXED)) return CUDA_ERROR_OUT_OF_MEMORY;
  __atomic_sub_fetch(&room, size, __ATOMIC_RELAXED);
  *address = __atomic_add_fetch(&next, 4096, __ATOMIC_RELAXED);
  return size ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuKernelGetName(const char **name, CUkernel kernel) { return *name = (const char *)kernel, CUDA_SUCCESS; }
CUresult cuLaunchKernelEx(const CUlaunchConfig *how, CUfunction kernel, void **values, void **extra) {
  return how->gridDimX ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags) {
  CUdeviceptr exported[8];
  memcpy(exported, &handle, sizeof handle);
  if (exported[1]) return *address = exported[0], poisoned = exported[1], CUDA_SUCCESS;
  return *address = 0x1000 * handle.reserved[63], CUDA_SUCCESS;
}
CUresult cuIpcCloseMemHandle(CUdeviceptr address) { return CUDA_SUCCESS; }
CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *size, CUdeviceptr address) {
  return *base = address, *size = address / 0x1000, CUDA_SUCCESS;
}

static CUresult newer_version(void) { return CUDA_SUCCESS; }
CUresult cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *reason) {
  *function = !strcmp(name, "cuMemAlloc") ? (void *)cuMemAlloc : (void *)newer_version;
  if (!strcmp(name, "cuGetProcAddress")) *function = cuGetProcAddress_v2;
  return CUDA_SUCCESS;
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream) { return cuMemAlloc(address, size); }
CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) { return CUDA_SUCCESS; }
CUresult cuCtxGetDevice(CUdevice *device) { return *device = current == primary[1], CUDA_SUCCESS; }
