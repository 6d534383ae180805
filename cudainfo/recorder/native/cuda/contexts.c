// Hooks for the start of the driver, and for the calls that destroy a context and with it nearly all of its resources.
#include "flush.h"

enum { MOST_DEVICES = 256, PAGEABLE_ATTRIBUTE = 88 };
static u64 primary_contexts[MOST_DEVICES];

// A device's one value is whether it may use pageable memory. Its context is its primary one, or 0.
// Call only after the driver has started, so that the question can neither start it nor fail.
static void note_device(const Hook *hook, int device, u64 context) {
  int is_able;
  if (!ASK(cuDeviceGetAttribute, &is_able, PAGEABLE_ATTRIBUTE, device)) return;
  resource_made(hook, (Resource){.kind = DEVICE, .flags = OUTLIVES_CONTEXT, .context = context, .handle = device,
                                 .values = {is_able}});
}

static void note_devices(const Hook *hook) {
  int count, device;
  if (!ASK(cuDeviceGetCount, &count)) return;
  for (int ordinal = 0; ordinal < count; ordinal++)
    if (ASK(cuDeviceGet, &device, ordinal) && !resource_find(DEVICE, device).serial) note_device(hook, device, 0);
}

// Creating the record early distinguishes a program with no allocations from one whose calls are not seen.
static int initialise(Hook *hook, int (*call)(unsigned), unsigned flags) {
  int status = call(flags);
  if (status == SUCCESS && record_lock()) record_unlock(), note_devices(hook);
  return status;
}
WRAP(cuInit, , initialise, (unsigned flags), (flags))

static bool ends_with(const Resource *resource, const u64 *context) {
  return resource->context == *context && !(resource->flags & OUTLIVES_CONTEXT);
}

static void context_ended(const Hook *hook, u64 began, u64 context) {
  if (!context) return;
  resources_ended(hook, began, ends_with, &context);
  forget_marks(context), launches_ended(context);
  if (guard_calls.after_end) guard_calls.after_end(context);
}

static void context_ends(u64 context) {
  flush_before_end(context);
  if (context && guard_calls.before_end) guard_calls.before_end(context);
  pause_watching();
}

static int destroy(Hook *hook, int (*call)(u64), u64 context) {
  context_ends(context);
  u64 began = now();
  int status = call(context);
  if (status == SUCCESS) context_ended(hook, began, context);
  return resume_watching(), status;
}
WRAP(cuCtxDestroy, , destroy, (u64 context), (context))
WRAP(cuCtxDestroy, _v2, destroy, (u64 context), (context))

// Its resources belong to the primary context, and live on.
static int destroy_green(Hook *hook, int (*call)(u64), u64 green) {
  u64 context;
  pause_watching();
  if (green && ASK(cuCtxFromGreenCtx, &context, green)) {
    forget_marks(context);
    if (record_lock()) forget_context(context), record_unlock();
  }
  return resume_watching(), call(green);
}
WRAP(cuGreenCtxDestroy, , destroy_green, (u64 green), (green))

static int retain(Hook *hook, int (*call)(u64 *, int), u64 *context, int device) {
  int status = call(context, device);
  if (status != SUCCESS || (unsigned)device >= MOST_DEVICES) return status;
  if (__atomic_exchange_n(&primary_contexts[device], *context, __ATOMIC_RELAXED) != *context)
    note_device(hook, device, *context);
  return status;
}
WRAP(cuDevicePrimaryCtxRetain, , retain, (u64 *context, int device), (context, device))

static u64 primary_context(int device) {
  return (unsigned)device < MOST_DEVICES ? __atomic_load_n(&primary_contexts[device], __ATOMIC_RELAXED) : 0;
}

static int reset(Hook *hook, int (*call)(int), int device) {
  context_ends(primary_context(device));
  u64 began = now();
  int status = call(device);
  if (status == SUCCESS) context_ended(hook, began, primary_context(device));
  return resume_watching(), status;
}
WRAP(cuDevicePrimaryCtxReset, , reset, (int device), (device))
WRAP(cuDevicePrimaryCtxReset, _v2, reset, (int device), (device))

// Libraries retain and release in passing, so this waits for no kernel.
static int release(Hook *hook, int (*call)(int), int device) {
  confirmed(partial_wait(primary_context(device)), SUCCESS);
  pause_watching();
  u64 began = now();
  int status = call(device), is_active = 1;
  unsigned flags;
  if (status == SUCCESS && ASK(cuDevicePrimaryCtxGetState, device, &flags, &is_active) && !is_active)
    context_ended(hook, began, primary_context(device));
  return resume_watching(), status;
}
WRAP(cuDevicePrimaryCtxRelease, , release, (int device), (device))
WRAP(cuDevicePrimaryCtxRelease, _v2, release, (int device), (device))
