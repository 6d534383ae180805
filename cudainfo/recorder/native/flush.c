// Launches flushes. One normally follows the program's call, in a stream of its own, so that it changes no order and
// can be given up on: the GPU may be full of blocks that wait for the very thread that is flushing.
#include "flush.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { NON_BLOCKING = 1, HIGHEST_PRIORITY = -100, RELAXED_CAPTURE = 2, FIRST_FAULT = 700, LAST_FAULT = 799 };
// Nanoseconds. A dump begins within 35 ms of a flush, or 75 ms on a shared GPU. A flush alone takes 10 us.
enum { PATIENCE = 250000000, SLOW = 1000000 };

static const char PTX[] = ".version 6.0\n.target sm_50\n.address_size 64\n.visible .entry cudainfo_flush() { ret; }\n";
static Context *contexts;

void contexts_forget(void) { contexts = NULL; }

// While any thread captures a graph in the global mode, a strict thread's query would spoil that capture.
typedef struct { int mode; bool is_pushed; } Entered;

static Entered enter(const Context *context) {
  Entered entered = {RELAXED_CAPTURE};
  (void)ASK(cuThreadExchangeStreamCaptureMode, &entered.mode);
  entered.is_pushed = current_context() != context->handle && ASK(cuCtxPushCurrent_v2, context->handle);
  return entered;
}

static void leave(Entered *entered) {
  u64 context;
  if (entered->is_pushed) (void)ASK(cuCtxPopCurrent_v2, &context);
  (void)ASK(cuThreadExchangeStreamCaptureMode, &entered->mode);
}

#define WITHIN(context) KEEPING_ERRNO; __attribute__((cleanup(leave))) Entered entered = enter(context)

// Without the PTX compiler, the driver's own kernel for memset serves. That is second best, as it takes memory.
static bool load(Context *context) {
  WITHIN(context);
  u64 module;
  if (!ASK(cuStreamCreateWithPriority, &context->stream, NON_BLOCKING, HIGHEST_PRIORITY)) return false;
  if (ASK(cuModuleLoadData, &module, PTX) && ASK(cuModuleGetFunction, &context->function, module, "cudainfo_flush"))
    return true;
  return ASK(cuMemAlloc_v2, &context->byte, 1);
}

static void flush_at_exit(void *unused) {
  if (is_inside) return;
  is_inside = true;
  for (Context *each = header ? contexts : NULL; each; each = each->next) flush_before_end(each->handle);
  is_inside = false;
}

// Loading can wait for the GPU to be idle, so it is done before the context's first launch.
static void prepare(Context *context) {
  static bool has_handler;
  bool is_mine = context->state == UNPREPARED;
  context->state = PREPARING;
  record_unlock();
  bool is_loaded = is_mine && load(context);
  if (!is_mine) nap();
  // Handlers run in reverse, so this one runs before the runtime's and the driver's.
  else if (!__atomic_exchange_n(&has_handler, true, __ATOMIC_RELAXED)) __cxa_atexit(flush_at_exit, NULL, NULL);
  if (is_mine && !is_loaded && driver.cuStreamCreateWithPriority)
    dprintf(2, "cudainfo: the driver refuses an empty kernel, so a fault at the very end of a kernel can be missed.\n");
  record_lock();
  if (is_mine) context->state = is_loaded ? PREPARED : UNABLE;
}

static Context *known_context(u64 handle) {
  Item *item = item_find(CONTEXTS, 0, handle);
  return item ? (Context *)item->value : NULL;
}

Context *context_of(u64 handle) {
  Context *context = known_context(handle);
  if (!context && handle && (context = malloc(sizeof *context))) {
    *context = (Context){.next = contexts, .handle = handle, .state = has_dumps ? UNPREPARED : UNABLE};
    contexts = context;
    Item *item = item_add(CONTEXTS, 0, handle);
    if (item) item->value = (u64)context;
  }
  while (context && context->state < PREPARED) prepare(context);
  return context;
}

// For a call that can hold a stream up before any kernel is launched.
void prepare_flush(void) {
  u64 handle = has_dumps ? current_context() : 0;
  if (handle && record_lock()) context_of(handle), record_unlock();
}

static bool is_of(const Item *item, u64 handle) { return item->scope == handle; }

void forget_context(u64 handle) {
  Context *context = known_context(handle);
  if (context) STORE(context->state, UNABLE);
  item_remove(CONTEXTS, 0, handle);
  items_remove(UNFLUSHED, is_of, handle);
}

// Streams that synchronize with the legacy one count as that.
static u64 group_of(const Launch *place) { return place->flags & BLOCKING_STREAM ? LEGACY_STREAM : place->stream; }

InFlight launch_enters(Context *context, const Launch *launch) {
  if (!context) return (InFlight){0};
  bool is_alone = context->launched == context->confirmed || context->only_stream == launch->stream;
  context->only_stream = is_alone ? launch->stream : 0;
  STORE(context->launched, context->launched + 1);
  if (context->last_noted != group_of(launch) && context->state == PREPARED)
    item_add(UNFLUSHED, context->handle, context->last_noted = group_of(launch));
  bool is_first = !LOAD(context->has_caller);
  if (is_first) STORE(context->has_caller, 1);
  else __atomic_add_fetch(&context->more_callers, 1, __ATOMIC_RELAXED);
  return (InFlight){context, is_first};
}

static bool has_callers(const Context *context) {
  return __atomic_load_n(&context->has_caller, __ATOMIC_ACQUIRE) || LOAD(context->more_callers);
}

Wait wait_in(u64 handle, u64 stream) {
  Context *context = known_context(handle);
  if (!context || context->state != PREPARED || context->launched == context->confirmed) return (Wait){0};
  bool covers_all = (!stream || stream == context->only_stream) && !has_callers(context);
  return (Wait){context, covers_all ? context->launched : 0};
}

Wait partial_wait(u64 handle) {
  if (!has_dumps || !record_lock()) return (Wait){0};
  Wait wait = {wait_in(handle, 0).context};
  record_unlock();
  return wait;
}

// A flush takes a grid id. It is counted afterwards, so that every ordinal stays a lower bound.
static int launch_flush(Context *context, u64 stream) {
  wait_out_dump();
  if (!context->function) return driver.cuMemsetD8Async(context->byte, 0, 1, stream);
  int status = driver.cuLaunchKernel(context->function, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL);
  if (status == SUCCESS && record_lock()) context->kernels++, record_unlock();
  return status;
}

// A fault stops the GPU, and the flush with it. If kernels of the program may be running, they can be the cause too.
static int wait_for_flush(Context *context, u64 covered) {
  int status;
  u64 began = now(), taken = 0;
  while ((status = driver.cuStreamQuery(context->stream)) == NOT_READY) {
    taken = now() - began;
    if (taken > (covered == LOAD(context->launched) ? LONGEST_WAIT : PATIENCE) && !has_dump_begun()) return NOT_READY;
    if (taken > SLOW) nap();
    wait_out_dump();
  }
  if (taken > SLOW && covered != LOAD(context->launched)) STORE(context->is_crowded, true);
  return status;
}

int confirmed(Wait wait, int status) {
  Context *context = wait.context;
  if (status != SUCCESS || !context || LOAD(context->state) != PREPARED) return status;
  WITHIN(context);
  u64 launched = LOAD(context->launched);
  bool is_still_stuck = launched == LOAD(context->stuck_at) && wait.covered != launched && !has_dump_begun() &&
                        driver.cuStreamQuery(context->stream) == NOT_READY;
  if (is_still_stuck) return SUCCESS;
  status = launch_flush(context, context->stream) ?: wait_for_flush(context, wait.covered);
  STORE(context->stuck_at, status == NOT_READY ? launched : 0);
  if (status == SUCCESS && record_lock()) {
    if (wait.covered > context->confirmed) context->confirmed = wait.covered;
    record_unlock();
  }
  // The fault comes as an error where the driver no longer dumps, as after a debugger was attached.
  return status >= FIRST_FAULT && status <= LAST_FAULT ? status : SUCCESS;
}

bool is_idle(const Context *context, u64 stream) {
  WITHIN(context);
  return ASK(cuStreamQuery, stream);
}

// Only a stream that has had a kernel gets one. Any other may be relied on to advance while the GPU is full.
void flush_in_stream(const Launch *place) {
  Context *context = wait_in(place->context, 0).context;
  if (!context || !item_find(UNFLUSHED, context->handle, group_of(place))) return;
  if (place->stream == group_of(place) && !has_callers(context))
    item_remove(UNFLUSHED, context->handle, place->stream), context->last_noted = 0;
  record_unlock();
  {
    WITHIN(context);
    launch_flush(context, place->stream_handle);
  }
  record_lock();
}

// No stream is asked about, since any may be in a capture. A kernel that was launched last is given a moment to run.
void flush_before_end(u64 handle) {
  Wait wait = partial_wait(handle);
  if (wait.context) nanosleep(&(struct timespec){0, SLOW}, NULL);
  confirmed(wait, SUCCESS);
}
