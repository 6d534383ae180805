// Macros that wrap functions of the driver and of NCCL. Their types are declared here, so building needs no toolkit.
#pragma once
#include "../record/record.h"
#include "host_calls.h"

enum { SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_READY = 600 };
enum { NON_BLOCKING = 1, PORTABLE = 1, RELAXED_CAPTURE = 2, MEMORY_TYPE_ATTRIBUTE = 2, HOST_MEMORY_TYPE = 1 };

typedef struct Hook {
  const char *symbol;  // With the version suffix, as in cuMemAlloc_v2.
  const char *name;    // Without the suffix.
  bool is_per_thread;  // Whether stream 0 means the per-thread default stream.
  void *handed_out;    // The wrapper that symbol lookups return instead of `own`.
  void *own;           // The driver's function.
  void *imported;      // The wrapper that replaces `next` in the import tables of objects linked to the driver.
  void *next;          // The driver's function, or that of a library that the user preloaded.
  void *beneath;       // What the guard has the hook call instead.
  u32 name_at;         // Among the names of HostCalls.
} Hook;

#define DRIVER_NAME "libcuda.so.1"
#define DUMPER_NAME "libcudadebugger.so"
#define ATEN_NAME "libtorch_cpu.so"
#define NCCL_NAME "libnccl.so.2"

extern __attribute__((visibility("hidden"))) Hook *__start_cudainfo_hooks[], *__stop_cudainfo_hooks[];
#define EACH_HOOK(at) for (Hook **at = __start_cudainfo_hooks; at < __stop_cudainfo_hooks; at++)

static inline bool is_nccl(const Hook *hook) { return *hook->symbol == 'n'; }
Hook *hook_of(const char *symbol);
void find_driver(void);
bool find_next(Hook *hook);
void *imported_from(const char *library, const char *symbol);  // NULL if that is not loaded, or lacks it.

// NCCL calls the driver, and those calls are recorded too, so its wrappers have a flag of their own.
extern PER_THREAD bool is_inside, is_in_nccl;

extern bool (*made_room)(void);  // Set by the guard, which can give up the freed memory that it holds.

// host_calls.c. Of nested calls, such as NCCL's to the driver, only the outermost begins.
ThreadSlot *thread_slot(void);  // NULL while there is no record, or if living threads hold every slot.
bool call_begins(const Hook *hook, bool is_wait);
void call_ends(void);
#define IS_WAIT(name) (__builtin_strstr(#name, "Synchronize") || __builtin_strstr(#name, "DtoH"))

#define UNPACK(...) __VA_ARGS__

// Wraps name + suffix in `body`, which gets the hook, the function to call, and the arguments.
// A call that passes through the recorder twice, via another library, is recorded once.
#define WRAP(name, suffix, body, parameters, arguments) WRAP_AS(name, name##suffix, false, body, parameters, arguments)
#define WRAP_STREAMED(name, body, parameters, arguments) \
  WRAP(name, , body, parameters, arguments) WRAP_AS(name, name##_ptsz, true, body, parameters, arguments)
#define WRAP_STREAMED_V2(name, body, parameters, arguments)                                 \
  WRAP_STREAMED(name, body, parameters, arguments) WRAP(name, _v2, body, parameters, arguments) \
  WRAP_AS(name, name##_v2_ptsz, true, body, parameters, arguments)
#define WRAP_SUFFIXED(name, suffix, per_thread, body, parameters, arguments) \
  WRAP(name, suffix, body, parameters, arguments)                            \
  WRAP_AS(name, name##suffix##per_thread, true, body, parameters, arguments)
#define WRAP_AS(...) WRAP_UNLESS(is_inside, __VA_ARGS__)
#define WRAP_UNLESS(is_inside, name, symbol, is_per_thread, body, parameters, arguments)                      \
  static int symbol##_handed_out parameters, symbol##_imported parameters;                                    \
  static Hook symbol##_hook = {#symbol, #name, is_per_thread, symbol##_handed_out, NULL, symbol##_imported, NULL, NULL, 0}; \
  __attribute__((used, section("cudainfo_hooks"))) static Hook *symbol##_entry = &symbol##_hook;              \
  static int symbol##_through(int (*call) parameters, UNPACK parameters) {                                    \
    if (is_inside) return call arguments;                                                                     \
    is_inside = true;                                                                                         \
    bool has_begun = call_begins(&symbol##_hook, IS_WAIT(name));                                              \
    int status = body(&symbol##_hook, symbol##_hook.beneath ?: call, UNPACK arguments);                       \
    if (status == OUT_OF_MEMORY && made_room && !is_nccl(&symbol##_hook) && made_room())                      \
      status = body(&symbol##_hook, symbol##_hook.beneath ?: call, UNPACK arguments);                         \
    if (has_begun) call_ends();                                                                               \
    is_inside = false;                                                                                        \
    return status;                                                                                            \
  }                                                                                                           \
  static int symbol##_handed_out parameters { return symbol##_through(symbol##_hook.own, UNPACK arguments); } \
  static int symbol##_imported parameters { return symbol##_through(symbol##_hook.next, UNPACK arguments); }

typedef struct { char bytes[64]; } IpcHandle;

// The driver's functions that the recorder calls itself. Old drivers lack some.
// None is called where it would fail, since cuda-gdb and compute-sanitizer report every failed call.
#define DRIVER_FUNCTIONS(EACH)                                                                              \
  EACH(cuArray3DGetDescriptor_v2, (void *shape, u64 array))                                                 \
  EACH(cuCtxFromGreenCtx, (u64 *context, u64 green))                                                        \
  EACH(cuCtxGetCurrent, (u64 *context))                                                                     \
  EACH(cuCtxGetDevice, (int *device))                                                                       \
  EACH(cuCtxPopCurrent_v2, (u64 *context))                                                                  \
  EACH(cuCtxPushCurrent_v2, (u64 context))                                                                  \
  EACH(cuDeviceGet, (int *device, int ordinal))                                                             \
  EACH(cuDeviceGetAttribute, (int *value, int attribute, int device))                                       \
  EACH(cuDeviceGetCount, (int *count))                                                                      \
  EACH(cuDevicePrimaryCtxGetState, (int device, unsigned *flags, int *is_active))                           \
  EACH(cuEventCreate, (u64 *event, unsigned flags))                                                         \
  EACH(cuEventRecord, (u64 event, u64 stream))                                                              \
  EACH(cuFuncGetAttribute, (int *value, int attribute, u64 function))                                       \
  EACH(cuFuncGetName, (const char **name, u64 function))                                                    \
  EACH(cuFuncGetParamInfo, (u64 function, size_t index, size_t *offset, size_t *size))                      \
  EACH(cuIpcGetMemHandle, (char *handle, u64 address))                                                      \
  EACH(cuGraphChildGraphNodeGetGraph, (u64 node, u64 *graph))                                               \
  EACH(cuGraphGetNodes, (u64 graph, u64 *nodes, size_t *count))                                             \
  EACH(cuGraphKernelNodeGetParams_v2, (u64 node, void *parameters))                                         \
  EACH(cuGraphNodeGetType, (u64 node, int *type))                                                           \
  EACH(cuKernelGetFunction, (u64 *function, u64 kernel))                                                    \
  EACH(cuKernelGetName, (const char **name, u64 kernel))                                                    \
  EACH(cuKernelGetParamInfo, (u64 kernel, size_t index, size_t *offset, size_t *size))                      \
  EACH(cuLaunchKernel, (u64 function, u32, u32, u32, u32, u32, u32, u32 shared, u64, void **, void **))     \
  EACH(cuMemGetAddressRange_v2, (u64 *base, size_t *size, u64 address))                                     \
  EACH(cuMemGetAllocationPropertiesFromHandle, (void *properties, u64 handle))                              \
  EACH(cuMemGetInfo_v2, (u64 *free, u64 *total))                                                            \
  EACH(cuMemHostAlloc, (void **address, size_t size, unsigned flags))                                       \
  EACH(cuMemHostGetDevicePointer_v2, (u64 *address, u64 host, unsigned flags))                              \
  EACH(cuMemcpyDtoHAsync_v2, (void *host, u64 address, size_t size, u64 stream))                            \
  EACH(cuMemHostRegister_v2, (void *host, size_t size, unsigned flags))                                     \
  EACH(cuMemsetD8Async, (u64 address, unsigned char value, size_t count, u64 stream))                       \
  EACH(cuModuleGetFunction, (u64 *function, u64 module, const char *name))                                  \
  EACH(cuModuleGetGlobal_v2, (u64 *address, size_t *size, u64 module, const char *name))                    \
  EACH(cuModuleLoadData, (u64 *module, const void *image))                                                  \
  EACH(cuOccupancyMaxActiveBlocksPerMultiprocessor, (int *, u64 function, int threads, size_t shared))      \
  EACH(cuPointerGetAttribute, (void *value, int attribute, u64 address))                                    \
  EACH(cuPointerGetAttributes, (unsigned count, int *attributes, void **values, u64 address))               \
  EACH(cuStreamCreate, (u64 *stream, unsigned flags))                                                       \
  EACH(cuStreamGetCaptureInfo_v2, (u64 stream, int *status, u64 *id, void *graph, void *nodes, void *count))\
  EACH(cuStreamGetCtx, (u64 stream, u64 *context))                                                          \
  EACH(cuStreamGetFlags, (u64 stream, unsigned *flags))                                                     \
  EACH(cuStreamIsCapturing, (u64 stream, int *status))                                                      \
  EACH(cuStreamQuery, (u64 stream))                                                                         \
  EACH(cuStreamSynchronize, (u64 stream))                                                                   \
  EACH(cuThreadExchangeStreamCaptureMode, (int *mode))                                                      \
  GUARDS_FUNCTIONS(EACH)                                                                                    \
  EACH(pthread_create, (pthread_t *, const pthread_attr_t *, void *(*)(void *), void *))
#define GUARDS_FUNCTIONS(EACH)                                                                      \
  EACH(cuCtxRecordEvent, (u64 context, u64 event))                                                  \
  EACH(cuCtxSynchronize, (void))                                                                    \
  EACH(cuDeviceCanAccessPeer, (int *can, int device, int peer))                                     \
  EACH(cuDeviceGetDefaultMemPool, (u64 *pool, int device))                                          \
  EACH(cuDeviceGetMemPool, (u64 *pool, int device))                                                 \
  EACH(cuMemAllocFromPoolAsync, (u64 *address, size_t size, u64 pool, u64 stream))                  \
  EACH(cuEventQuery, (u64 event))                                                                   \
  EACH(cuIpcCloseMemHandle, (u64 address))                                                          \
  EACH(cuIpcOpenMemHandle_v2, (u64 *address, IpcHandle handle, unsigned flags))                     \
  EACH(cuMemAddressReserve, (u64 *address, size_t size, size_t alignment, u64 wanted, u64 flags))   \
  EACH(cuMemAlloc_v2, (u64 *address, size_t size))                                                  \
  EACH(cuMemAllocAsync, (u64 *address, size_t size, u64 stream))                                    \
  EACH(cuMemCreate, (u64 *handle, size_t size, const void *properties, u64 flags))                  \
  EACH(cuMemExportToShareableHandle, (int *file, u64 handle, int type, u64 flags))                  \
  EACH(cuMemFree_v2, (u64 address))                                                                 \
  EACH(cuMemFreeAsync, (u64 address, u64 stream))                                                   \
  EACH(cuMemGetAllocationGranularity, (u64 *granularity, const void *properties, int option))       \
  EACH(cuMemImportFromShareableHandle, (u64 *handle, intptr_t file, int type))                      \
  EACH(cuMemMap, (u64 address, size_t size, size_t offset, u64 handle, u64 flags))                  \
  EACH(cuMemRelease, (u64 handle))                                                                  \
  EACH(cuMemSetAccess, (u64 address, size_t size, const void *each, size_t count))                  \
  EACH(cuMemUnmap, (u64 address, size_t size))                                                      \
  EACH(cuMemcpyHtoDAsync_v2, (u64 address, const void *host, size_t size, u64 stream))
#define DECLARE(function, parameters) int (*function) parameters;
extern struct Driver { DRIVER_FUNCTIONS(DECLARE) } driver;
#define ASK(function, ...) (driver.function && driver.function(__VA_ARGS__) == SUCCESS)

static inline u64 current_context(void) {
  u64 context = 0;
  return ASK(cuCtxGetCurrent, &context) ? context : 0;
}

static inline u64 stream_meant(const Hook *hook, u64 stream) {
  return stream ? stream : hook->is_per_thread ? PER_THREAD_STREAM : LEGACY_STREAM;
}

static inline bool is_captured(u64 stream) {
  int status = 0;
  return stream != LEGACY_STREAM && ASK(cuStreamIsCapturing, stream, &status) && status;
}
