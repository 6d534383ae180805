// The calling thread's native stack. Unwinding takes ten times as long as a launch, so it is done once for each stack.
// It leaves a trail of the return addresses and their places, which later calls only have to compare.
#include "stacks.h"

#include <stdlib.h>

enum { MOST_NATIVE = 96, MOST_STEPS = 1 << 16, GO_ON = 0, STOP = 5 };

static struct {
  int (*backtrace)(int (*visit)(void *context, void *argument), void *argument);
  u64 (*pc_of)(void *context), (*stack_pointer_of)(void *context);
} unwinder;

typedef struct { const u64 *place; u64 pc; } Step;
typedef struct { u32 count, kept; Step steps[]; } Trail;

typedef struct {
  u64 start;  // Frames below this address are the unwinder's own.
  u32 count;
  bool has_trail;
  Step steps[MOST_NATIVE];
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
  stack->steps[stack->count++] = (Step){place, pc};
  return GO_ON;
}

// The names stay valid, since a file with a frame on this thread's stack cannot be unloaded.
static int place_frames(struct dl_phdr_info *info, size_t size, void *argument) {
  Unwound *stack = argument;
  for (u32 at = 0; at < stack->count; at++) {
    if (!has_address(info, stack->steps[at].pc) || has_address(info, (u64)&unwinder)) continue;
    u64 identity = mix_bytes(0, info->dlpi_name, strlen(info->dlpi_name));
    stack->found[at] = (Found){(u64)info->dlpi_name, identity, stack->steps[at].pc - info->dlpi_addr, 0};
  }
  return 0;
}

static bool free_trail(const Item *item, u64 unused) { return free((void *)item->value), true; }

static void leave_trail(const Unwound *stack, u64 key, u32 kept) {
  static u64 steps;
  if ((steps += stack->count) > MOST_STEPS) items_remove(TRAILS, free_trail, steps = 0);
  Trail *trail = malloc(sizeof *trail + stack->count * sizeof(Step));
  Item *item = trail ? item_add(TRAILS, 0, key) : NULL;
  if (!item) return free(trail);
  *trail = (Trail){stack->count, kept};
  memcpy(trail->steps, stack->steps, stack->count * sizeof(Step));
  free_trail(item, 0);
  item->value = (u64)trail;
}

// Where the stack leaves a trail, the address found there is the key to the next. Leaves the missing key in `key`.
static const Trail *follow_trails(u64 *key) {
  for (const Item *item; (item = item_find(TRAILS, 0, *key));) {
    const Trail *trail = (Trail *)item->value;
    u32 at = 0;
    while (at < trail->count && *trail->steps[at].place == trail->steps[at].pc) at++;
    if (at == trail->count) return trail;
    *key = mix(mix(*key, at), *trail->steps[at].place);
  }
  return NULL;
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
  const u64 start = (u64)((u64 *)__builtin_frame_address(0) + 1);
  u64 key = mix(mix(thread, LOAD(unloads_seen)), start);
  if (!record_lock()) return 0;
  const Trail *trail = follow_trails(&key);
  u32 kept = trail ? trail->kept : 0;
  record_unlock();
  return trail ? kept : unwind(start, key);
}

// Frames are named by the byte before their return address. Other stacks' items have no scope.
u32 stack_of_function(void *function) {
  u64 unloads = LOAD(unloads_seen);
  if (!record_lock()) return 0;
  Item *item = item_find(STACKS, (u64)function, unloads);
  u32 kept = item ? item->value : 0;
  record_unlock();
  if (item || !walk_begins()) return kept;
  Unwound stack = {.count = 1, .steps = {{NULL, (u64)function + 1}}};
  each_object(place_frames, &stack);
  walk_ends();
  if (!record_lock()) return 0;
  kept = stack.found->code ? keep_stack(stack.found, 1, false) : 0;
  if ((item = item_add(STACKS, (u64)function, unloads))) item->value = kept;
  return record_unlock(), kept;
}
