// Hooks for the host functions and callbacks that a stream runs. Each notes in its thread's slot that it is running.
#include "flush.h"

#include <stdlib.h>

typedef struct { void *function, *data; u64 stream, stacks; } Queued;

// NULL if the driver is to get the program's own function. A captured one must: its node can be read back and replayed.
static Queued *before_queuing(u64 stream, void *function, void *data) {
  before_work(stream), before_host_wait();
  KEEPING_ERRNO;
  Queued *queued = function && *record_folder() && !is_captured(stream) ? malloc(sizeof *queued) : NULL;
  if (!queued) return NULL;
  *queued = (Queued){function, data, stream, (u64)stack_here() << 32 | stack_of_function(function)};
  return giving_up(queued), queued;
}

static int after_queuing(Queued *queued, int status) {
  if (status != SUCCESS) free(queued);
  return status;
}

static Queued callback_begins(Queued *given) {
  KEEPING_ERRNO;
  taken(given);
  Queued queued = *given;
  free(given);
  ThreadSlot *slot = thread_slot();
  if (!slot) return queued;
  STORE(slot->callback, queued.stacks), STORE(slot->callback_since, about_now());
  __atomic_store_n(&slot->stream, queued.stream, __ATOMIC_RELEASE);
  return queued;
}

static void callback_ends(void) {
  ThreadSlot *slot = thread_slot();
  if (slot) STORE(slot->stream, 0);
}

static void run_host_function(void *given) {
  Queued queued = callback_begins(given);
  ((void (*)(void *))queued.function)(queued.data);
  callback_ends();
}

static void run_callback(u64 stream, int status, void *given) {
  Queued queued = callback_begins(given);
  ((void (*)(u64, int, void *))queued.function)(stream, status, queued.data);
  callback_ends();
}

#define QUEUE(runner, ...)                                                      \
  Queued *queued = before_queuing(stream_meant(hook, stream), function, data); \
  int status = call(stream, queued ? (void *)runner : function, queued ?: data, ##__VA_ARGS__); \
  return marked(HOST_FUNCTION, stream_meant(hook, stream), after_queuing(queued, status))

#define HOST_CALL u64 stream, void *function, void *data
static int call_host(Hook *hook, int (*call)(HOST_CALL), HOST_CALL) { QUEUE(run_host_function); }
WRAP_STREAMED(cuLaunchHostFunc, call_host, (HOST_CALL), (stream, function, data))

#define CALLBACK HOST_CALL, unsigned flags
static int call_host_v2(Hook *hook, int (*call)(CALLBACK), CALLBACK) { QUEUE(run_host_function, flags); }
WRAP_SUFFIXED(cuLaunchHostFunc, _v2, _ptsz, call_host_v2, (CALLBACK), (stream, function, data, flags))

static int call_back(Hook *hook, int (*call)(CALLBACK), CALLBACK) { QUEUE(run_callback, flags); }
WRAP_STREAMED(cuStreamAddCallback, call_back, (CALLBACK), (stream, function, data, flags))
