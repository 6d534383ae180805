// Hooks for what makes a stream wait with no kernel on the GPU: a value in memory, and events behind such a wait.
#include "flush.h"

enum { CONDITION_BITS = 3, WAIT_32 = 1, WAIT_64 = 4 };

// Events are many, and alone they hold up nothing but for a kernel. So they are kept only after a wait for a value.
static bool has_value_waits;

static int waits_for_value(const Hook *hook, int status, u64 stream, u64 address, u64 value, u32 flags, u32 size) {
  if (status != SUCCESS) return status;
  STORE(has_value_waits, true);
  before_host_wait();
  Launch wait = {.action = VALUE_WAIT, .condition = (flags & CONDITION_BITS) | size << 8, .subject = address};
  wait.value_low = value, wait.value_high = size == 4 ? 0 : value >> 32;
  note_in_stream(hook, wait, stream);
  return marked(VALUE_WAIT, stream_meant(hook, stream), status);
}

static int wait_32(Hook *hook, int (*call)(u64, u64, u32, u32), u64 stream, u64 address, u32 value, u32 flags) {
  return waits_for_value(hook, call(stream, address, value, flags), stream, address, value, flags, 4);
}
WRAP_STREAMED_V2(cuStreamWaitValue32, wait_32, (u64 stream, u64 address, u32 value, u32 flags),
                 (stream, address, value, flags))

static int wait_64(Hook *hook, int (*call)(u64, u64, u64, u32), u64 stream, u64 address, u64 value, u32 flags) {
  return waits_for_value(hook, call(stream, address, value, flags), stream, address, value, flags, 8);
}
WRAP_STREAMED_V2(cuStreamWaitValue64, wait_64, (u64 stream, u64 address, u64 value, u32 flags),
                 (stream, address, value, flags))

typedef struct { u32 kind; u64 address, value; u32 flags; u64 rest[2]; } MemoryOperation;

static int batch(Hook *hook, int (*call)(u64, u32, MemoryOperation *, u32), u64 stream, u32 count,
                 MemoryOperation *operations, u32 flags) {
  int status = call(stream, count, operations, flags);
  for (const MemoryOperation *each = operations; status == SUCCESS && each < operations + count; each++)
    if (each->kind == WAIT_32 || each->kind == WAIT_64)
      waits_for_value(hook, status, stream, each->address, each->value, each->flags, each->kind == WAIT_32 ? 4 : 8);
  return status;
}
WRAP_STREAMED_V2(cuStreamBatchMemOp, batch, (u64 stream, u32 count, MemoryOperation *operations, u32 flags),
                 (stream, count, operations, flags))

static int uses_event(const Hook *hook, int status, enum Action action, u64 event, u64 stream) {
  if (status == SUCCESS && LOAD(has_value_waits))
    note_in_stream(hook, (Launch){.action = action, .subject = event}, stream);
  return status;
}

static int record_event(Hook *hook, int (*call)(u64, u64), u64 event, u64 stream) {
  before_event(event, stream_meant(hook, stream));
  return uses_event(hook, call(event, stream), EVENT_RECORD, event, stream);
}
WRAP_STREAMED(cuEventRecord, record_event, (u64 event, u64 stream), (event, stream))

static int record_event_as(Hook *hook, int (*call)(u64, u64, u32), u64 event, u64 stream, u32 flags) {
  before_event(event, stream_meant(hook, stream));
  return uses_event(hook, call(event, stream, flags), EVENT_RECORD, event, stream);
}
WRAP_STREAMED(cuEventRecordWithFlags, record_event_as, (u64 event, u64 stream, u32 flags), (event, stream, flags))

static int wait_for_event(Hook *hook, int (*call)(u64, u64, u32), u64 stream, u64 event, u32 flags) {
  before_event_wait(event, stream_meant(hook, stream));
  return uses_event(hook, call(stream, event, flags), EVENT_WAIT, event, stream);
}
WRAP_STREAMED(cuStreamWaitEvent, wait_for_event, (u64 stream, u64 event, u32 flags), (stream, event, flags))
