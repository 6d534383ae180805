// Hooks for the work that can follow a kernel in its stream and would run on a halted GPU: copies, events, callbacks.
// Each is fenced off by a flush in that stream. It must come straight after the kernel, since one that follows a copy
// is carried out by the copy engine, which has not halted.
#include "flush.h"

bool has_driver_work;

// Once another stream has had work, a fence could queue behind that, and so change what waits for what.
static void give_up_fence(Context *context) {
  if (context->unfenced_stream) item_add(UNFENCED, context->handle, context->unfenced_group);
  context->unfenced_stream = 0;
}

void needs_fence(Context *context, const Launch *launch) {
  if (!context || !context->is_flushed) return;
  if (context->unfenced_stream != launch->stream) give_up_fence(context);
  context->unfenced_stream = launch->stream, context->unfenced_group = group_of(launch);
  context->is_after_graph = launch->action == GRAPH;
}

// Returns a wait for what no fence covers. A timed event is a fence itself. Releases the lock meanwhile.
static Wait fence(u64 stream, bool is_own_fence, Launch *place) {
  describe_stream(place, stream);
  Wait wait = wait_in(place->context, place->stream);
  Context *context = wait.context;
  if (!context) return wait;
  bool is_next = context->unfenced_stream == place->stream;
  // A graph may end in a copy, and a launch that is still in its call may come after the fence.
  bool is_sure = is_next && !context->is_after_graph && !has_callers(context);
  if (is_sure && place->stream == group_of(place)) item_remove(UNFENCED, context->handle, place->stream);
  if (is_sure) context->unfenced_stream = 0;
  else if (is_next) give_up_fence(context);
  bool is_covered = !item_find(UNFENCED, context->handle, group_of(place)) &&
                    !(context->unfenced_stream && context->unfenced_group == group_of(place));
  if (is_next && !is_own_fence) {
    u64 launched = context->launched;
    record_unlock();
    bool is_made = flush_in_stream(context, stream);
    record_lock();
    if (is_sure && is_made) context->fenced = launched;
  }
  return is_covered ? (Wait){0} : wait;
}

void before_work(u64 stream) {
  if (!has_dumps || is_captured(stream)) return;
  Launch place = {.context = current_context()};
  if (record_lock()) fence(stream, false, &place), record_unlock();
}

// A fence takes a quarter of the time of a flush afterwards, but serves only while one stream has had all launches.
void before_sync(u64 stream) {
  Context *context = partial_wait(current_context()).context;
  if (context && LOAD(context->only_stream)) before_work(stream);
}

void before_host_wait(void) {
  STORE(has_host_waits, true);
  Context *context = partial_wait(current_context()).context;
  if (context && record_lock()) give_up_fence(context), record_unlock();
}

// An event that no fence covers gets an item: its wait, and a serial number. That is 0 if a graph may record it again.
void before_event(u64 event, u64 stream) {
  static u64 serials;
  if (!has_dumps) return;
  bool is_in_graph = is_captured(stream);
  Launch place = {.context = current_context()};
  if (!record_lock()) return;
  Wait wait = is_in_graph ? (Wait){.context = context_of(place.context)}
                          : fence(stream, item_find(TIMED, 0, event), &place);
  Item *item = item_find(EVENTS, 0, event);
  bool is_lasting = item && !item->extra[1];
  if (!is_lasting && !wait.context) item_remove(EVENTS, 0, event);
  else if (!is_lasting && (item = item_add(EVENTS, 0, event)))
    item->value = (u64)wait.context, item->extra[0] = wait.covered, item->extra[1] = is_in_graph ? 0 : ++serials;
  record_unlock();
}

// What follows such an event is not covered either.
void before_event_wait(u64 event, u64 stream) {
  note_event_wait(stream);
  if (!has_dumps || !record_lock()) return;
  bool is_covered = !item_find(EVENTS, 0, event);
  record_unlock();
  Launch place = {.context = is_covered || is_captured(stream) ? 0 : current_context()};
  if (!place.context || !record_lock()) return;
  describe_stream(&place, stream);
  item_add(UNFENCED, place.context, group_of(&place));
  record_unlock();
}

static int create_event(Hook *hook, int (*call)(u64 *, unsigned), u64 *event, unsigned flags) {
  int status = call(event, flags);
  if (status != SUCCESS || !has_dumps || !record_lock()) return status;
  // The handle may be that of an event whose context has ended.
  item_remove(EVENTS, 0, *event);
  if (flags & DISABLE_TIMING) item_remove(TIMED, 0, *event);
  else item_add(TIMED, 0, *event);
  record_unlock();
  return status;
}
WRAP(cuEventCreate, , create_event, (u64 *event, unsigned flags), (event, flags))

static int destroy_event(Hook *hook, int (*call)(u64), u64 event) {
  if (has_dumps && record_lock()) item_remove(EVENTS, 0, event), item_remove(TIMED, 0, event), record_unlock();
  return call(event);
}
WRAP(cuEventDestroy, , destroy_event, (u64 event), (event))
WRAP(cuEventDestroy, _v2, destroy_event, (u64 event), (event))

void before_copy_to(u64 target, u64 stream) {
  if (checks.nan) nan_copied_to(target);
  if (guard_calls.before_copy) guard_calls.before_copy(target, stream);
}

// The target comes first, unless it is named in memory. A memset of one row has its value and its count next.
static void note_write(const char *name, const u64 *words, u64 stream) {
  u64 element = strstr(name, "MemsetD8") ? 1 : strstr(name, "MemsetD16") ? 2 : strstr(name, "MemsetD32") ? 4 : 0;
  if (checks.nan && element && words[1] << (64 - 8 * element)) nan_set(*words, words[2] * element);
  else before_copy_to(strstr(name, "Batch") || strstr(name, "3D") ? 0 : *words, stream);
}

// Every parameter of these is an integer or a pointer, so only their number matters. syncs.c has those that can block.
#define FENCED_IN(stream, name, suffix, per_thread, parameters, arguments)                \
  static int name##suffix##_body(Hook *hook, int (*call) parameters, UNPACK parameters) { \
    if (!__builtin_strstr(#name, "Hto")) STORE(has_driver_work, true);                    \
    if (checks.nan || checks.guard)                                                       \
      note_write(#name, (u64[9]){UNPACK arguments}, stream_meant(hook, stream));          \
    int status = (before_work(stream_meant(hook, stream)), call arguments);               \
    if (__builtin_strstr(#name, "Memset")) return status;                                 \
    return marked(COPY, stream_meant(hook, stream), status);                              \
  }                                                                                       \
  WRAP_SUFFIXED(name, suffix, per_thread, name##suffix##_body, parameters, arguments)
#define WORDS_1 u64 a
#define WORDS_3 u64 a, u64 b, u64 c
#define WORDS_4 WORDS_3, u64 d
#define WORDS_5 WORDS_4, u64 e
#define WORDS_7 WORDS_5, u64 f, u64 g
#define WORDS_8 WORDS_7, u64 h
#define NAMES_1 a
#define NAMES_3 a, b, c
#define NAMES_4 NAMES_3, d
#define NAMES_5 NAMES_4, e
#define NAMES_7 NAMES_5, f, g
#define NAMES_8 NAMES_7, h
#define FENCED(name, suffix, count) FENCED_IN(0, name, suffix, _ptds, (WORDS_##count), (NAMES_##count))
#define FENCED_ASYNC(name, suffix, count) \
  FENCED_IN(stream, name, suffix, _ptsz, (WORDS_##count, u64 stream), (NAMES_##count, stream))

FENCED(cuMemcpyDtoD, _v2, 3)
FENCED(cuMemcpyDtoA, _v2, 4)
FENCED(cuMemcpyAtoD, _v2, 4)
FENCED(cuMemcpyAtoA, _v2, 5)
FENCED(cuMemcpyPeer, , 5)
FENCED_ASYNC(cuMemcpyHtoDAsync, _v2, 3)
FENCED_ASYNC(cuMemcpyDtoDAsync, _v2, 3)
FENCED_ASYNC(cuMemcpyHtoAAsync, _v2, 4)
FENCED_ASYNC(cuMemcpyPeerAsync, , 5)
FENCED_ASYNC(cuMemcpy3DPeerAsync, , 1)
FENCED_ASYNC(cuMemcpyBatchAsync, , 8)
FENCED_ASYNC(cuMemcpyBatchAsync, _v2, 7)
FENCED_ASYNC(cuMemcpy3DBatchAsync, , 4)
FENCED_ASYNC(cuMemcpy3DBatchAsync, _v2, 3)
#define MEMSETS(bits)                       \
  FENCED(cuMemsetD##bits, _v2, 3)           \
  FENCED(cuMemsetD2D##bits, _v2, 5)         \
  FENCED_ASYNC(cuMemsetD##bits##Async, , 3) \
  FENCED_ASYNC(cuMemsetD2D##bits##Async, , 5)
MEMSETS(8)
MEMSETS(16)
MEMSETS(32)
