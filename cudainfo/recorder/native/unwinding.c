// The calling thread's native stack. Unwinding takes ten times as long as a launch, so it is done once for each stack.
// It leaves a trail from each return address to the place of the next, which later calls only have to follow.
#include "stacks.h"

enum { MOST_NATIVE = 96, MOST_STEPS = 1 << 16, GO_ON = 0, STOP = 5 };

static struct {
  int (*backtrace)(int (*visit)(void *context, void *argument), void *argument);
  u64 (*pc_of)(void *context), (*stack_pointer_of)(void *context);
} unwinder;

typedef struct {
  u64 start;  // Frames below this address are the unwinder's own.
  u32 count;
  bool has_trail;
  u64 pcs[MOST_NATIVE];
  const u64 *places[MOST_NATIVE];
  Found found[MOST_NATIVE];
} Unwound;

// Loaded as late as glibc's own backtrace does, so that a program's own copy comes first.
static bool find_unwinder(void) {
  static bool has_tried;
  if (!__atomic_exchange_n(&has_tried, true, __ATOMIC_RELAXED)) {
    void *library = dlopen("libgcc_s.so.1", RTLD_LAZY);
    if (library) {
      unwinder.pc_of = look_up(library, "_Unwind_GetIP");
      unwinder.stack_pointer_of = look_up(library, "_Unwind_GetCFA");
      __atomic_store_n(&unwinder.backtrace, look_up(library, "_Unwind_Backtrace"), __ATOMIC_RELEASE);
    }
    dlerror();
  }
  return __atomic_load_n(&unwinder.backtrace, __ATOMIC_ACQUIRE);
}

// On x86-64 a return address lies just below its frame. Where it does not, as on AArch64, there is no trail.
static int visit_frame(void *context, void *argument) {
  Unwound *stack = argument;
  const u64 pc = unwinder.pc_of(context), *place = (u64 *)unwinder.stack_pointer_of(context) - 1;
  if (!pc || stack->count == MOST_NATIVE) return STOP;
  if ((u64)place < stack->start) return GO_ON;
  stack->has_trail &= *place == pc && (stack->count || (u64)place == stack->start);
  stack->pcs[stack->count] = pc, stack->places[stack->count++] = place;
  return GO_ON;
}

// The names stay valid, since a file with a frame on this thread's stack cannot be unloaded.
static int place_frames(struct dl_phdr_info *info, size_t size, void *argument) {
  Unwound *stack = argument;
  for (u32 at = 0; at < stack->count; at++) {
    if (!has_address(info, stack->pcs[at]) || has_address(info, (u64)&unwinder)) continue;
    u64 identity = mix_bytes(0, info->dlpi_name, strlen(info->dlpi_name));
    stack->found[at] = (Found){(u64)info->dlpi_name, identity, stack->pcs[at] - info->dlpi_addr};
  }
  return 0;
}

// A step's value is the next place or, at the trail's end, the stack.
static void leave_trail(const Unwound *stack, u64 key, u32 kept) {
  static u64 steps;
  if ((steps += stack->count) > MOST_STEPS) items_remove(TRAILS, NULL, steps = 0);
  for (u32 at = 0; at < stack->count; at++) {
    Item *step = item_add(TRAILS, 0, key = mix(key, stack->pcs[at]));
    if (!step) return;
    step->extra[0] = at + 1 == stack->count;
    step->value = step->extra[0] ? kept : (u64)stack->places[at + 1];
  }
}

__attribute__((noinline)) static u32 unwind(u64 start, u64 key) {
  Unwound stack = {.start = start, .has_trail = true};
  if (!find_unwinder() || !walk_begins()) return 0;
  unwinder.backtrace(visit_frame, &stack);
  each_object(place_frames, &stack);
  walk_ends();
  u32 count = 0;
  for (u32 at = 0; at < stack.count; at++)
    if (stack.found[at].code) stack.found[count++] = stack.found[at];
  if (!record_lock()) return 0;
  u32 kept = keep_stack(stack.found, count, false);
  if (stack.has_trail) leave_trail(&stack, key, kept);
  record_unlock();
  return kept;
}

__attribute__((noinline)) u32 native_stack(void) {
  static u64 threads;
  static PER_THREAD u64 thread;
  if (!thread) thread = __atomic_add_fetch(&threads, 1, __ATOMIC_RELAXED);
  const u64 *start = (u64 *)__builtin_frame_address(0) + 1, *place = start;
  const u64 first_key = mix(mix(thread, unloads_noticed()), (u64)start);
  if (!record_lock()) return 0;
  Item *step;
  for (u64 key = first_key; (step = item_find(TRAILS, 0, key = mix(key, *place))) && !step->extra[0];)
    place = (u64 *)step->value;
  u32 kept = step ? step->value : 0;
  record_unlock();
  return step ? kept : unwind((u64)start, first_key);
}
