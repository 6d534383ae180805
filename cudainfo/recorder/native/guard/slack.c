// The bytes between an allocation's end and its alignment are mapped, so they hold a pattern that is checked later.
// The copies have a stream of their own, and come while no work of the program's can be using the slot.
#include "guard.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

// A small finite number in every float type, since a library may read it and multiply it by 0.
enum { PATTERN = 0x1B };

// After one copy that is late, the buffer is not the host's to use.
static bool has_copied(Pool *pool, bool is_begun) {
  int status = NOT_READY;
  for (u64 began = now(); is_begun && (status = driver.cuStreamQuery(pool->stream)) == NOT_READY;)
    if (now() - began > PATIENCE) return pool->pattern = NULL, false;
  return status == SUCCESS;
}

void fill_slack(Slot *slot) {
  Pool *pool = slot->pool;
  slot->has_pattern =
      slot->slack && pool->pattern &&
      has_copied(pool, ASK(cuMemcpyHtoDAsync_v2, slot->address + slot->size, memset(pool->pattern, PATTERN, MOST_SLACK),
                           slot->slack, pool->stream));
  // Counted beforehand, since the process may end without its handlers.
  if (slot->slack) TALLY(guard_coverage->unchecked_slack, 1);
}

// The program is stopped at once, while the record still has the launches that were given the memory.
static void report(const Slot *slot, u64 first, u64 end) {
  static const Hook hook = {.name = "--guard"};
  resource_made(&hook, (Resource){.kind = OVERRUN, .handle = slot->address,
                                  .values = {slot->size, first, end, slot->made, slot->slack, slot->freed_from}});
  fflush(NULL);
  dprintf(STDERR_FILENO, "cudainfo: The program is stopped, since it has written past the end of the %llu bytes at %#llx.\n",
          (unsigned long long)slot->size, (unsigned long long)slot->address);
  abort();
}

void check_slack(Slot *slot) {
  Pool *pool = slot->pool;
  if (!slot->has_pattern) return;
  slot->has_pattern = false;
  unsigned char *seen = pool->pattern ? (unsigned char *)pool->pattern + MOST_SLACK : NULL;
  if (!seen || !has_copied(pool, ASK(cuMemcpyDtoHAsync_v2, seen, slot->address + slot->size, slot->slack, pool->stream)))
    return;
  TALLY(guard_coverage->unchecked_slack, -1);
  u64 first = 0, end = slot->slack;
  while (first < end && seen[first] == PATTERN) first++;
  while (first < end && seen[end - 1] == PATTERN) end--;
  if (first < end) report(slot, first, end);
}

// A fault that the driver has missed says more than the slack does, so it is brought out first.
static void check_each(u64 context, bool goes_on) {
  LOCKED;
  u64 cursor = 0, flushed = 0, popped;
  for (Slot *slot; (slot = next_slot(&cursor));) {
    u64 its = slot->pool->context;
    if (!slot->has_pattern || !its || (context && its != context) || !ASK(cuCtxPushCurrent_v2, its)) continue;
    if (its == flushed || confirmed(partial_wait(its), SUCCESS) == SUCCESS) flushed = its, check_slack(slot);
    if (goes_on && !slot->list && !slot->has_pattern) fill_slack(slot);
    (void)ASK(cuCtxPopCurrent_v2, &popped);
  }
}

void check_all(u64 context) { check_each(context, false); }
void check_and_go_on(void) { check_each(0, true); }

static void at_exit(void *unused) {
  if (!is_inside) check_all(0);
}

// Handlers run in reverse, so this one runs before the runtime's and the driver's.
void check_at_exit(void) {
  static bool is_set;
  if (!__atomic_exchange_n(&is_set, true, __ATOMIC_RELAXED)) __cxa_atexit(at_exit, NULL, NULL);
}
