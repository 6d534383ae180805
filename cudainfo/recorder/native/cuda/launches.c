// Hooks for launches. A launch takes only 2 us, so driver queries are cached.
#include "flush.h"

#include <stdlib.h>

enum { COOPERATIVE_ATTRIBUTE = 2, CLUSTER_ATTRIBUTE = 4, OVERLAP_ATTRIBUTE = 6 };

typedef struct {
  Launch entry;
  InFlight in_flight;
  const Hook *hook;
  u64 function;
  Mark *mark;
  PlannedScan *scan;  // NULL without the check for NaNs.
} Call;

// Returns the number of kernels that it has launched, which take grid ids. Releases the lock meanwhile.
__attribute__((cold, noinline)) static u32 check_before(Call *call, u64 stream, bool is_in_graph, Passed passed) {
  char bytes[MOST_ARGUMENT_BYTES];
  if (call->entry.action == GRAPH) return nan_graph_launches(stream, has_scans(passed.graph)), 0;
  if (!(call->scan = malloc(sizeof *call->scan))) return 0;
  call->scan->scanner = NULL;
  return scan_before(call->scan, &call->entry, stream, is_in_graph, given_arguments(bytes, passed));
}

__attribute__((cold, noinline)) static void check_after(const Call *call, int status) {
  Context *context = call->in_flight.context;
  u32 scans = status == SUCCESS ? scan_after(call->scan, call->entry.number) : 0;
  if (scans && context && record_lock()) context->kernels += scans, record_unlock();
  free(call->scan);
}

// Recorded before the driver call, because a breakpoint or a fault can stop the process inside that call.
static void launch_begins(const Hook *hook, Call *call, u64 stream, u64 function, Passed passed) {
  Launch *launch = &call->entry;
  call->hook = hook, call->function = function;
  if (launch->action == KERNEL && !(launch->flags & COOPERATIVE)) launch->flags |= NOT_COOPERATIVE;
  launch->flags |= LOAD(has_driver_work) ? AFTER_DRIVER_WORK : BEFORE_DRIVER_WORK;
  launch->stack = brief_stack_here();
  wait_out_dump();
  bool is_in_graph = is_captured(stream = stream_meant(hook, stream));
  if (guard_calls.before_launch) guard_calls.before_launch(launch, function, passed, is_in_graph ? 0 : stream);
  if (is_in_graph) {
    if (!function || !record_lock()) return;
    captured(launch, function, passed);
    if (checks.nan) passed.layout = launchable(function).layout, check_before(call, stream, true, passed);
    return record_unlock();
  }
  if (stream <= PER_THREAD_STREAM) launch->context = current_context();
  if (!record_lock()) return;
  describe_stream(launch, stream);
  Launchable code = function ? launchable(function) : (Launchable){0};
  launch->kernel = code.kernel, passed.layout = code.layout;
  u32 scans = checks.nan ? check_before(call, stream, false, passed) : 0;
  Context *context = context_of(launch->context);
  launch->ordinal = context && launch->action == KERNEL ? context->kernels += 1 + scans : 1;
  launch->action == GRAPH ? keep_graph(launch, passed.graph) : keep_arguments(launch, passed);
  call->in_flight = launch_enters(context, launch->stream);
  needs_fence(context, launch);
  append_call(launch);
  header->launched++;
  Kernel *kernel = entry_at(&header->kernels, launch->kernel);
  if (!kernel->first_launch) kernel->first_launch = launch->number, kernel->stream = launch->stream;
  else if (kernel->stream != launch->stream) kernel->stream = 0;
  bool is_of_interest = launch->kernel && count_launch(launch);
  call->mark = reserve_mark(context, launch);
  record_unlock();
  if (is_of_interest) tell_of_launch(launch, context, false);
}

// Locks only after a failure, since locking would wait for the driver's write to the GPU.
static int launch_returns(const Call *call, int status) {
  const Launch *launch = &call->entry;
  if (call->hook) launch_ended(call->hook, status, launch, call->function);
  if (call->scan) check_after(call, status);
  if (!launch->number) return status;
  place_mark(call->mark, status);
  Launch *entry = call_slot(launch->number);
  u64 last = __atomic_load_n(&header->launches.count, __ATOMIC_RELAXED);
  if (__atomic_load_n(&entry->number, __ATOMIC_RELAXED) == launch->number) {
    if (status != SUCCESS) entry->action = FAILED;
    __atomic_store_n(&entry->returned, last, __ATOMIC_RELEASE);
  }
  launch_leaves(call->in_flight);
  Context *context = call->in_flight.context;
  if (status != SUCCESS && launch->action == KERNEL && context && record_lock()) {
    if (context->kernels) context->kernels--;
    record_unlock();
  }
  if (((Kernel *)entry_at(&header->kernels, launch->kernel))->is_awaited) tell_of_launch(launch, context, true);
  return status;
}

#define SHAPE u64 function, u32 gx, u32 gy, u32 gz, u32 bx, u32 by, u32 bz, u32 shared, u64 stream, void *values
#define SHAPE_ARGUMENTS function, gx, gy, gz, bx, by, bz, shared, stream, values

static int launch_kernel(Hook *hook, int (*call)(SHAPE, void *), SHAPE, void *extra) {
  Call launch = {.entry = {.action = KERNEL, .grid = {gx, gy, gz}, .block = {bx, by, bz}, .shared = shared}};
  launch_begins(hook, &launch, stream, function, (Passed){.values = values, .extra = extra});
  return launch_returns(&launch, call(SHAPE_ARGUMENTS, extra));
}
WRAP_STREAMED(cuLaunchKernel, launch_kernel, (SHAPE, void *extra), (SHAPE_ARGUMENTS, extra))

static int launch_together(Hook *hook, int (*call)(SHAPE), SHAPE) {
  Call launch = {.entry = {.action = KERNEL, .grid = {gx, gy, gz}, .block = {bx, by, bz}, .shared = shared}};
  launch.entry.flags = COOPERATIVE;
  launch_begins(hook, &launch, stream, function, (Passed){.values = values});
  return launch_returns(&launch, call(SHAPE_ARGUMENTS));
}
WRAP_STREAMED(cuLaunchCooperativeKernel, launch_together, (SHAPE), (SHAPE_ARGUMENTS))

typedef struct {
  u32 grid[3], block[3], shared;
  u64 stream;
  const struct { u32 id, unused, value[16]; } *attributes;
  u32 attribute_count;
} Configuration;

static int launch_configured(Hook *hook, int (*call)(const Configuration *, u64, void *, void *),
                             const Configuration *how, u64 function, void *values, void *extra) {
  Call launch = {.entry = {.action = KERNEL}};
  Launch *entry = &launch.entry;
  if (how) {
    entry->shared = how->shared;
    for (int axis = 0; axis < 3; axis++) entry->grid[axis] = how->grid[axis], entry->block[axis] = how->block[axis];
    for (u32 at = 0; how->attributes && at < how->attribute_count; at++) {
      const u32 id = how->attributes[at].id, *value = how->attributes[at].value;
      if (id == COOPERATIVE_ATTRIBUTE && *value) entry->flags |= COOPERATIVE;
      if (id == OVERLAP_ATTRIBUTE && *value) entry->flags |= MAY_OVERLAP;
      for (int axis = 0; id == CLUSTER_ATTRIBUTE && axis < 3; axis++) entry->cluster[axis] = value[axis];
    }
    launch_begins(hook, &launch, how->stream, function, (Passed){.values = values, .extra = extra});
  }
  return launch_returns(&launch, call(how, function, values, extra));
}
WRAP_STREAMED(cuLaunchKernelEx, launch_configured, (const Configuration *how, u64 function, void *values, void *extra),
              (how, function, values, extra))

static int launch_graph(Hook *hook, int (*call)(u64, u64), u64 graph, u64 stream) {
  Call launch = {.entry = {.action = GRAPH}};
  launch_begins(hook, &launch, stream, 0, (Passed){.graph = graph});
  return launch_returns(&launch, call(graph, stream));
}
WRAP_STREAMED(cuGraphLaunch, launch_graph, (u64 graph, u64 stream), (graph, stream))

// Captures are not matched with their nodes, so after such a change none is known to be cooperative or not.
static int changed_cooperation(int status) {
  if (status == SUCCESS && record_lock()) header->lost_captures |= LOST_COOPERATION, record_unlock();
  return status;
}

static int set_attribute(Hook *hook, int (*call)(u64, int, const void *), u64 node, int id, const void *value) {
  return id == COOPERATIVE_ATTRIBUTE ? changed_cooperation(call(node, id, value)) : call(node, id, value);
}
WRAP(cuGraphKernelNodeSetAttribute, , set_attribute, (u64 node, int id, const void *value), (node, id, value))

static int copy_attributes(Hook *hook, int (*call)(u64, u64), u64 to, u64 from) {
  return changed_cooperation(call(to, from));
}
WRAP(cuGraphKernelNodeCopyAttributes, , copy_attributes, (u64 to, u64 from), (to, from))
