// Makes flushes. One that confirms a call comes after it, in a stream of its own, so that it changes no order and can
// be given up on: streams share hardware queues, and the work ahead may wait for the very thread that is flushing.
#include "flush.h"

#include <stdlib.h>
#include <time.h>

// Nanoseconds. A flush takes 6 us. The driver begins a dump within 35 ms of one, and later on a shared GPU.
enum { SLOW = 1000000, FIRST_PATIENCE = 1000000000, LATER_PATIENCE = 100000000 };

bool has_host_waits;
Context *all_contexts;

static void forget_parents(Header *fresh) { all_contexts = NULL; }
BEFORE_OPENING(forget_parents)

Context *known_context(u64 handle) {
  Item *item = item_find(CONTEXTS, 0, handle);
  return item ? (Context *)item->value : NULL;
}

static void flush_at_exit(void *unused) {
  if (is_inside) return;
  is_inside = true;
  for (Context *each = header ? LOAD(all_contexts) : NULL; each; each = each->next) flush_before_end(each->handle);
  is_inside = false;
}

Context *context_of(u64 handle) {
  Context *context = known_context(handle);
  Item *item = context || !handle ? NULL : item_add(CONTEXTS, 0, handle);
  if (!item || !(context = malloc(sizeof *context))) return context;
  // Handlers run in reverse, so this one runs before the runtime's and the driver's.
  if (has_dumps && !all_contexts) __cxa_atexit(flush_at_exit, NULL, NULL);
  *context = (Context){.next = all_contexts, .handle = handle, .is_flushed = has_dumps};
  __atomic_store_n(&all_contexts, context, __ATOMIC_RELEASE);
  item->value = (u64)context;
  return context;
}

static bool is_of(const Item *item, u64 handle) { return item->scope == handle; }

void forget_context(u64 handle) {
  Context *context = known_context(handle);
  if (context) STORE(context->is_flushed, false);
  item_remove(CONTEXTS, 0, handle);
  items_remove(UNFENCED, is_of, handle);
}

InFlight launch_enters(Context *context, u64 stream) {
  if (!context) return (InFlight){0};
  STORE(context->only_stream, context->launched == context->confirmed || context->only_stream == stream ? stream : 0);
  STORE(context->launched, context->launched + 1);
  bool is_first = !LOAD(context->has_caller);
  if (is_first) STORE(context->has_caller, 1);
  else __atomic_add_fetch(&context->more_callers, 1, __ATOMIC_RELAXED);
  return (InFlight){context, is_first};
}

Wait wait_in(u64 handle, u64 stream) {
  Context *context = known_context(handle);
  if (!context || !context->is_flushed || context->launched == context->confirmed) return (Wait){0};
  bool covers_all = (!stream || stream == context->only_stream) && !has_callers(context);
  bool is_fenced = covers_all && context->only_stream && context->fenced == context->launched;
  return (Wait){context, covers_all ? context->launched : 0, is_fenced};
}

Wait partial_wait(u64 handle) {
  if (!has_dumps || !record_lock()) return (Wait){0};
  Wait wait = {.context = wait_in(handle, 0).context};
  record_unlock();
  return wait;
}

Entered enter_context(const Context *context) {
  Entered entered = {.mode = RELAXED_CAPTURE};
  (void)ASK(cuThreadExchangeStreamCaptureMode, &entered.mode);
  entered.is_pushed = current_context() != context->handle && ASK(cuCtxPushCurrent_v2, context->handle);
  return entered;
}

void leave_context(Entered *entered) {
  u64 context;
  if (entered->is_pushed) (void)ASK(cuCtxPopCurrent_v2, &context);
  (void)ASK(cuThreadExchangeStreamCaptureMode, &entered->mode);
}

// Of threads that make one at the same time, the first keeps its own. The others' last until the context ends.
static int made(u64 *handle, int (*make)(u64 *, unsigned), unsigned flags) {
  u64 fresh, none = 0;
  if (__atomic_load_n(handle, __ATOMIC_ACQUIRE)) return SUCCESS;
  int status = make ? make(&fresh, flags) : NOT_READY;
  if (status == SUCCESS) __atomic_compare_exchange_n(handle, &none, fresh, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
  return status;
}

static int begin_flush(Context *context, const u64 *stream) {
  wait_out_dump();
  return made(&context->event, driver.cuEventCreate, 0) ?: made(&context->stream, driver.cuStreamCreate, NON_BLOCKING)
                                                        ?: driver.cuEventRecord(LOAD(context->event), LOAD(*stream));
}

static bool may_be_blocked(const Wait *wait) {
  return !has_dump_begun() && (wait->covered != LOAD(wait->context->launched) || LOAD(has_host_waits));
}

static int end_flush(const Wait *wait) {
  Context *context = wait->context;
  u64 began = now(), patience = LOAD(context->stuck_at) ? LATER_PATIENCE : FIRST_PATIENCE;
  int status;
  while ((status = driver.cuStreamQuery(context->stream)) == NOT_READY) {
    u64 taken = now() - began;
    if (taken < SLOW) continue;
    if (may_be_blocked(wait) && taken > patience) return STORE(context->stuck_at, LOAD(context->launched)), status;
    nap(), wait_out_dump();
  }
  return status;
}

static int flush(const Wait *wait) {
  Context *context = wait->context;
  WITHIN(context);
  bool is_still_stuck = LOAD(context->stuck_at) == LOAD(context->launched) && may_be_blocked(wait) &&
                        driver.cuStreamQuery(context->stream) == NOT_READY;
  return is_still_stuck ? NOT_READY : begin_flush(context, &context->stream) ?: end_flush(wait);
}

int confirmed(Wait wait, int status) {
  Context *context = wait.context;
  if (status != SUCCESS || !context || !LOAD(context->is_flushed)) return status;
  status = wait.is_fenced ? SUCCESS : flush(&wait);
  if (status == SUCCESS && record_lock()) {
    if (wait.covered > context->confirmed) context->confirmed = wait.covered;
    record_unlock();
  }
  // The fault comes as an error where the driver fails to dump, or no longer does since a debugger was attached.
  return is_fault(status) ? status : SUCCESS;
}

bool is_idle(const Context *context, u64 stream) {
  WITHIN(context);
  return ASK(cuStreamQuery, stream);
}

// A copy to the host would wait for the stream with the context locked, and no memory could be kept at a fault.
void wait_before_copy(Wait wait, u64 stream) {
  if (!wait.context || !keeps_memory()) return;
  WITHIN(wait.context);
  (void)ASK(cuStreamSynchronize, stream);
}

bool flush_in_stream(Context *context, u64 stream) {
  WITHIN(context);
  return begin_flush(context, &stream) == SUCCESS;
}

// No stream is waited for, since the program would not have. A kernel that was launched last gets a moment to run.
void flush_before_end(u64 handle) {
  Wait wait = partial_wait(handle);
  if (wait.context) nanosleep(&(struct timespec){0, SLOW}, NULL);
  confirmed(wait, SUCCESS);
}
