// The ring buffer of calls, and the streams that they are made in.
#include "flush.h"

static u64 streams_met = PER_THREAD_STREAM;  // Handles are reused, so streams get numbers.
static PER_THREAD u64 own_stream;

static u64 new_stream_number(void) { return __atomic_add_fetch(&streams_met, 1, __ATOMIC_RELAXED); }

void describe_stream(Launch *launch, u64 handle) {
  launch->stream_handle = handle;
  if (handle <= PER_THREAD_STREAM) {
    if (handle == PER_THREAD_STREAM && !own_stream) own_stream = new_stream_number();
    launch->stream = handle == LEGACY_STREAM ? LEGACY_STREAM : own_stream;
    launch->flags |= BLOCKING_STREAM;
    return;
  }
  Item *item = item_find(STREAMS, 0, handle), asked = {0};
  if (!item) {
    record_unlock();
    unsigned flags;
    if (!ASK(cuStreamGetCtx, handle, &asked.extra[0])) asked.extra[0] = 0;
    asked.extra[1] = ASK(cuStreamGetFlags, handle, &flags) && !(flags & NON_BLOCKING) ? BLOCKING_STREAM : 0;
    record_lock();
    if (!(item = item_add(STREAMS, 0, handle))) item = &asked;
    if (!item->value) {
      item->value = new_stream_number();
      item->extra[0] = asked.extra[0], item->extra[1] = asked.extra[1];
    }
  }
  launch->stream = item->value;
  launch->context = item->extra[0];
  launch->flags |= item->extra[1];
}

void append_call(Launch *launch) {
  launch->number = header->launches.count + 1;
  launch->time = launch->action <= GRAPH ? about_now() : now();
  publish(call_slot(launch->number), launch, sizeof *launch);
  __atomic_store_n(&header->launches.count, launch->number, __ATOMIC_RELEASE);
  for (int line = 0; line <= 128; line += 64) __builtin_prefetch((char *)call_slot(launch->number + 1) + line, 1);
}

void note_in_stream(const Hook *hook, Launch entry, u64 stream) {
  if (is_captured(stream = stream_meant(hook, stream))) return;
  entry.context = current_context(), entry.stack = stack_here();
  entry.flags = is_in_nccl ? INSIDE_NCCL : OUTSIDE_NCCL;
  if (!record_lock()) return;
  describe_stream(&entry, stream);
  entry.returned = header->launches.count + 1;
  append_call(&entry);
  record_unlock();
}

static int destroy_stream(Hook *hook, int (*call)(u64), u64 stream) {
  if (record_lock()) {
    Item *item = item_find(STREAMS, 0, stream);
    if (item) item_remove(EVENT_WAITS, item->extra[0], item->value);
    if (item) item_remove(UNFENCED, item->extra[0], item->value), item_remove(STREAMS, 0, stream);
    record_unlock();
  }
  return call(stream);
}
WRAP(cuStreamDestroy, , destroy_stream, (u64 stream), (stream))
WRAP(cuStreamDestroy, _v2, destroy_stream, (u64 stream), (stream))

static bool is_stream_of(const Item *stream, u64 context) { return stream->extra[0] == context; }

void launches_ended(u64 context) {
  if (!record_lock()) return;
  forget_context(context);
  if (checks.nan) nan_context_ended(context);
  items_remove(STREAMS, is_stream_of, context);
  items_remove(FUNCTIONS, NULL, 0);
  append_call(&(Launch){.action = CONTEXT_SYNC, .returned = header->launches.count, .context = context});
  record_unlock();
}
