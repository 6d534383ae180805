// Hooks for the calls that tell the program that work on the GPU has ended. Each is confirmed by a flush.
#include "flush.h"

enum { DEVICE_MEMORY_TYPE = 2, UNIFIED_MEMORY_TYPE = 4 };

// The entry's `returned` is the latest call number when the call began.
typedef struct { Launch entry; Wait wait; } Sync;

static Sync sync_begins(u64 context, u64 stream) {
  Sync sync = {.entry = {.action = stream ? STREAM_SYNC : CONTEXT_SYNC, .context = context ?: current_context()}};
  if (!record_lock()) return sync;
  if (stream) describe_stream(&sync.entry, stream);
  sync.entry.returned = header->launches.count;
  sync.wait = wait_in(sync.entry.context, sync.entry.stream);
  record_unlock();
  return sync;
}

// Recorded only once it is confirmed, so that the launch that faulted is still among those in flight.
static int sync_ends(Sync sync, int status) {
  status = confirmed(sync.wait, status);
  if (status != SUCCESS || !sync.entry.returned || !record_lock()) return status;
  append_call(&sync.entry);
  if (checks.nan) collect_sightings();
  return record_unlock(), status;
}

static int wait_for_stream(Hook *hook, int (*call)(u64), u64 stream) {
  before_sync(stream_meant(hook, stream));
  Sync sync = sync_begins(0, stream_meant(hook, stream));
  return sync_ends(sync, call(stream));
}
WRAP_STREAMED(cuStreamSynchronize, wait_for_stream, (u64 stream), (stream))

static int wait_for_context(Hook *hook, int (*call)(u64), u64 context) {
  // Any other stream may be another thread's, and be destroyed meanwhile.
  if (!context || context == current_context()) before_sync(LEGACY_STREAM);
  Sync sync = sync_begins(context, 0);
  return sync_ends(sync, call(context));
}
WRAP(cuCtxSynchronize, _v2, wait_for_context, (u64 context), (context))

// The first version of the function has no parameter, so the argument is garbage there.
static int wait_for_current_context(Hook *hook, int (*call)(u64), u64 unused) {
  return wait_for_context(hook, call, 0);
}
WRAP(cuCtxSynchronize, , wait_for_current_context, (u64 unused), (unused))

// A call that is made over and over is recorded only when it confirms a launch.
static int quiet_sync_ends(Sync sync, int status) {
  return sync.wait.covered ? sync_ends(sync, status) : confirmed(sync.wait, status);
}

static int ask_stream(Hook *hook, int (*call)(u64), u64 stream) {
  Sync sync = has_dumps ? sync_begins(0, stream_meant(hook, stream)) : (Sync){0};
  return quiet_sync_ends(sync, call(stream));
}
WRAP_STREAMED(cuStreamQuery, ask_stream, (u64 stream), (stream))

// fences.c leaves an item for each event that needs this.
typedef struct { Wait wait; u64 event, serial; } EventWait;

static EventWait event_wait_begins(u64 event) {
  EventWait begun = {.event = event};
  if (!has_dumps || !record_lock()) return begun;
  Item *item = item_find(EVENTS, 0, event);
  Context *context = item ? (Context *)item->value : NULL;
  if (context && context->confirmed < (item->extra[0] ?: context->launched))
    begun.wait = (Wait){.context = context, .covered = item->extra[0]}, begun.serial = item->extra[1];
  record_unlock();
  return begun;
}

static int event_wait_ends(EventWait begun, int status) {
  status = confirmed(begun.wait, status);
  if (status != SUCCESS || !begun.serial || !record_lock()) return status;
  Item *item = item_find(EVENTS, 0, begun.event);
  if (item && item->extra[1] == begun.serial) item_remove(EVENTS, 0, begun.event);
  record_unlock();
  return status;
}

static int wait_for_event(Hook *hook, int (*call)(u64), u64 event) {
  EventWait begun = event_wait_begins(event);
  return event_wait_ends(begun, call(event));
}
WRAP(cuEventSynchronize, , wait_for_event, (u64 event), (event))
WRAP(cuEventQuery, , wait_for_event, (u64 event), (event))

static int time_events(Hook *hook, int (*call)(float *, u64, u64), float *time, u64 first, u64 second) {
  EventWait one = event_wait_begins(first), other = event_wait_begins(second);
  return event_wait_ends(one, event_wait_ends(other, call(time, first, second)));
}
WRAP(cuEventElapsedTime, , time_events, (float *time, u64 first, u64 second), (time, first, second))
WRAP(cuEventElapsedTime, _v2, time_events, (float *time, u64 first, u64 second), (time, first, second))

// Unlike the query of one attribute, this one succeeds for any address.
static bool is_pageable(u64 address) {
  unsigned type = DEVICE_MEMORY_TYPE;
  return ASK(cuPointerGetAttributes, 1, (int[]){MEMORY_TYPE_ATTRIBUTE}, (void *[]){&type}, address) && !type;
}

typedef struct { u64 x, y; u32 type; u64 host, device, array, pitch; } Side2D;
typedef struct { Side2D source, target; } Copy2D;
typedef struct { u64 x, y, z, level; u32 type; u64 host, device, array, context, pitch, height; } Side3D;
typedef struct { Side3D source, target; } Copy3D;
#define TARGET_OF(copy)                                                  \
  (!copy ? 0 : copy->target.type == HOST_MEMORY_TYPE ? copy->target.host \
             : copy->target.type == UNIFIED_MEMORY_TYPE ? copy->target.device : 0)

// Whether a blocking copy waits for its stream depends on its memory and its size, so the stream is asked.
static int copy_ends(Sync sync, int status) {
  if (status == SUCCESS && sync.wait.covered && !is_idle(sync.wait.context, sync.entry.stream_handle))
    sync.wait = (Wait){.context = sync.wait.context};
  return quiet_sync_ends(sync, status);
}

#define ANY_TARGET_OF(copy) (copy && copy->target.type == DEVICE_MEMORY_TYPE ? copy->target.device : TARGET_OF(copy))
#define FROM_DEVICE(name) __builtin_strstr(#name, "DtoH")  // These are sure to wait.
#define BLOCKING_COPY(name, suffix, written, parameters, arguments)               \
  static int name##_body(Hook *hook, int (*call) parameters, UNPACK parameters) { \
    if (written) before_copy_to(written, stream_meant(hook, 0));                  \
    before_work(stream_meant(hook, 0));                                           \
    Sync sync = has_dumps ? sync_begins(0, stream_meant(hook, 0)) : (Sync){0};    \
    if (FROM_DEVICE(name)) wait_before_copy(sync.wait, stream_meant(hook, 0));    \
    return copy_ends(sync, call arguments);                                       \
  }                                                                               \
  WRAP_SUFFIXED(name, suffix, _ptds, name##_body, parameters, arguments)

#define FLAT u64 target, u64 source, size_t size
BLOCKING_COPY(cuMemcpy, , target, (FLAT), (target, source, size))
BLOCKING_COPY(cuMemcpyDtoH, _v2, 0, (FLAT), (target, source, size))
BLOCKING_COPY(cuMemcpyHtoD, _v2, target, (FLAT), (target, source, size))
BLOCKING_COPY(cuMemcpyAtoH, _v2, 0, (u64 target, u64 array, size_t at, size_t size), (target, array, at, size))
BLOCKING_COPY(cuMemcpyHtoA, _v2, 0, (u64 array, size_t at, u64 source, size_t size), (array, at, source, size))
BLOCKING_COPY(cuMemcpy2D, _v2, ANY_TARGET_OF(copy), (const Copy2D *copy), (copy))
BLOCKING_COPY(cuMemcpy2DUnaligned, _v2, ANY_TARGET_OF(copy), (const Copy2D *copy), (copy))
BLOCKING_COPY(cuMemcpy3D, _v2, ANY_TARGET_OF(copy), (const Copy3D *copy), (copy))
BLOCKING_COPY(cuMemcpy3DPeer, , ANY_TARGET_OF(copy), (const Copy3D *copy), (copy))

// A copy to pageable memory can block, whatever its name.
#define ASYNC_COPY(name, suffix, target, written, parameters, arguments)                                   \
  static int name##_body(Hook *hook, int (*call)(UNPACK parameters, u64), UNPACK parameters, u64 stream) { \
    u64 meant = stream_meant(hook, stream), address = has_dumps ? target : 0;                              \
    if (written) before_copy_to(written, meant);                                                           \
    before_work(meant);                                                                                    \
    bool blocks = address && is_pageable(address) && !is_captured(meant);                                  \
    Sync sync = blocks ? sync_begins(0, meant) : (Sync){0};                                                \
    if (FROM_DEVICE(name)) wait_before_copy(sync.wait, meant);                                             \
    int status = call(UNPACK arguments, stream);                                                           \
    return blocks ? copy_ends(sync, status) : marked(COPY, meant, status);                                 \
  }                                                                                                        \
  WRAP_SUFFIXED(name, suffix, _ptsz, name##_body, (UNPACK parameters, u64 stream), (UNPACK arguments, stream))

ASYNC_COPY(cuMemcpyAsync, , size ? target : 0, target, (FLAT), (target, source, size))
ASYNC_COPY(cuMemcpyDtoHAsync, _v2, size ? target : 0, 0, (FLAT), (target, source, size))
ASYNC_COPY(cuMemcpyAtoHAsync, _v2, target, 0, (u64 target, u64 array, size_t at, size_t size),
           (target, array, at, size))
ASYNC_COPY(cuMemcpy2DAsync, _v2, TARGET_OF(copy), ANY_TARGET_OF(copy), (const Copy2D *copy), (copy))
ASYNC_COPY(cuMemcpy3DAsync, _v2, TARGET_OF(copy), ANY_TARGET_OF(copy), (const Copy3D *copy), (copy))
