// The pytest plugin calls this after a test, so that what the test did wrong shows before the next one begins.
#include "../guard/guard.h"

#include <time.h>

enum { MOST_CONTEXTS = 64, FIRST_FAULT = 700, LAST_FAULT = 799, SPINNING = 1000000 };
// Nanoseconds. The wait is given up, since a fixture's kernel may run until the host tells it to end.
#define FIRST_PATIENCE 10000000000ull
#define LATER_PATIENCE 100000000ull

typedef struct { Context *context; u64 event; bool is_stuck; } Awaited;
static Awaited awaited[MOST_CONTEXTS];

static void forget_parents(Header *fresh) { memset(awaited, 0, sizeof awaited); }
BEFORE_OPENING(forget_parents)

// Removes nothing. A context that has ended gives up its place.
static bool note_context(const Item *item, u64 unused) {
  Awaited *spare = NULL;
  for (Awaited *each = awaited + MOST_CONTEXTS; each-- > awaited;) {
    if (each->context == (Context *)item->value) return false;
    if (!each->context || !each->context->is_flushed) spare = each;
  }
  if (spare) *spare = (Awaited){.context = (Context *)item->value};
  return false;
}

// A driver before 555 has no event for a whole context, and so is waited for without a limit.
static bool is_stuck(Awaited *each) {
  if (!each->event && !ASK(cuEventCreate, &each->event, DISABLE_TIMING)) return false;
  if (!ASK(cuCtxRecordEvent, each->context->handle, each->event)) return false;
  u64 began = now(), patience = each->is_stuck ? LATER_PATIENCE : FIRST_PATIENCE;
  while (!has_dump_begun() && driver.cuEventQuery(each->event) == NOT_READY) {
    if (now() - began > patience) return true;
    if (now() - began > SPINNING) nanosleep(&(struct timespec){0, SPINNING}, NULL);
  }
  return false;
}

// Through the wrapper, which flushes, and records that the launches have ended.
static int synchronized(Awaited *each) {
  WITHIN(each->context);
  each->is_stuck = !has_dump_begun() && is_stuck(each);
  return each->is_stuck ? NOT_READY : ((int (*)(u64))hook_of("cuCtxSynchronize")->handed_out)(0);
}

// Returns whether the process can still use the GPU. After a dump that is not lost, it does not return.
__attribute__((visibility("default"))) int cudainfo_wait_for_gpu(void) {
  static u64 checked;
  if (!LOAD(header) || !record_lock()) return true;
  u64 launched = header->launched;
  items_remove(CONTEXTS, note_context, 0);
  record_unlock();
  bool is_idle = true, has_faulted = false;
  for (Awaited *each = awaited; each < awaited + MOST_CONTEXTS; each++) {
    Context *context = each->context;
    if (!context || !LOAD(context->is_flushed) || LOAD(context->launched) == LOAD(context->confirmed)) continue;
    int status = synchronized(each);
    is_idle &= status == SUCCESS, has_faulted |= status >= FIRST_FAULT && status <= LAST_FAULT;
  }
  if (has_faulted || has_dump_begun()) return wait_out_dump(), false;
  if (checks.guard && is_idle && launched != checked) checked = launched, check_and_go_on();
  return true;
}
