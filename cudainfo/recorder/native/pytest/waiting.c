// The pytest plugin calls this after a test, so that what the test did wrong shows before the next one begins.
#include "../guard/guard.h"

#include <time.h>

enum { SPINNING = 1000000 };
// Nanoseconds. The wait is given up, since a fixture's kernel may run until the host tells it to end.
#define FIRST_PATIENCE 10000000000ull
#define LATER_PATIENCE 100000000ull

// A driver before 555 has no event for a whole context, and so is waited for without a limit.
static bool is_overdue(Context *context) {
  if (!context->test_event && !ASK(cuEventCreate, &context->test_event, DISABLE_TIMING)) return false;
  if (!ASK(cuCtxRecordEvent, context->handle, context->test_event)) return false;
  u64 began = now(), patience = context->is_overdue ? LATER_PATIENCE : FIRST_PATIENCE;
  while (!has_dump_begun() && driver.cuEventQuery(context->test_event) == NOT_READY) {
    if (now() - began > patience) return true;
    if (now() - began > SPINNING) nanosleep(&(struct timespec){0, SPINNING}, NULL);
  }
  return false;
}

// Through the wrapper, which flushes, and records that the launches have ended.
static int synchronized(Context *context) {
  WITHIN(context);
  context->is_overdue = !has_dump_begun() && is_overdue(context);
  return context->is_overdue ? NOT_READY : ((int (*)(u64))hook_of("cuCtxSynchronize")->handed_out)(0);
}

// Returns whether the process can still use the GPU. After a dump that is not lost, it does not return.
__attribute__((visibility("default"))) int cudainfo_wait_for_gpu(void) {
  static u64 checked;
  if (!LOAD(header) || !record_lock()) return true;
  u64 launched = header->launched;
  Context *latest = all_contexts;
  record_unlock();
  bool is_idle = true, has_faulted = false;
  for (Context *each = latest; each; each = each->next) {
    if (!LOAD(each->is_flushed) || LOAD(each->launched) == LOAD(each->confirmed)) continue;
    int status = synchronized(each);
    is_idle &= status == SUCCESS, has_faulted |= is_fault(status);
  }
  if (has_faulted || has_dump_begun()) return wait_out_dump(), false;
  if (checks.guard && is_idle && launched != checked) checked = launched, check_and_go_on();
  return true;
}
