// With dumps on, a kernel whose fault arrives after its last instruction is reported as a success. The GPU halts all
// the same, and the driver notices only later. So a call that reports success is confirmed by a flush: the record of
// a timed event, which a halted GPU never completes. Unlike an empty kernel, it needs no code and no room on an SM.
#pragma once
#include "driver.h"

typedef struct Mark Mark;

// Never freed, so a pointer to one stays valid without the lock.
typedef struct Context {
  struct Context *next;
  u64 handle;
  u64 kernels;                   // As in Launch.ordinal.
  u64 launched, confirmed;       // The number of kernels and graphs, and of those that are known to have succeeded.
  u64 only_stream;               // That of all the unconfirmed ones, or 0.
  u32 has_caller, more_callers;  // The threads that are inside a launch call.
  u64 event, stream;             // The flushes' own.
  u64 stuck_at;                  // `launched` when a flush was last given up on.
  bool is_flushed;               // Not without dumps, or once the context has ended.
  u64 unfenced_stream;           // That of the latest launch, until it has a fence or can no longer get one.
  u64 unfenced_group;
  u64 fenced;  // `launched` at the latest fence.
  bool is_after_graph;
  Mark *spare_marks;
  u64 test_event;   // For the wait between pytest's tests.
  bool is_overdue;  // Whether that wait was last given up.
} Context;
extern Context *all_contexts;  // With those that have ended.

enum { FIRST_FAULT = 700, LAST_FAULT = 799 };
static inline bool is_fault(int status) { return status >= FIRST_FAULT && status <= LAST_FAULT; }

// Streams that synchronize with the legacy one count as that.
static inline u64 group_of(const Launch *it) { return it->flags & BLOCKING_STREAM ? LEGACY_STREAM : it->stream; }

// These need the lock.
Context *context_of(u64 handle), *known_context(u64 handle);
void forget_context(u64 handle);
typedef struct { Context *context; bool is_first; } InFlight;
InFlight launch_enters(Context *context, u64 stream);

// An atomic operation here would wait for the driver's write to the GPU, so a lone caller is spared it.
static inline void launch_leaves(InFlight call) {
  if (call.is_first) __atomic_store_n(&call.context->has_caller, 0, __ATOMIC_RELEASE);
  else if (call.context) __atomic_sub_fetch(&call.context->more_callers, 1, __ATOMIC_RELEASE);
}

static inline bool has_callers(const Context *context) {
  return __atomic_load_n(&context->has_caller, __ATOMIC_ACQUIRE) || LOAD(context->more_callers);
}

// Taken before a call that waits. `covered` is what `confirmed` may become once that call has succeeded.
// It has no context if there is nothing to confirm. If it `is_fenced`, the call cannot succeed on a halted GPU.
typedef struct { Context *context; u64 covered; bool is_fenced; } Wait;
Wait wait_in(u64 context, u64 stream);  // With the lock held. Stream 0 stands for all.
Wait partial_wait(u64 context);         // For a call that may leave kernels running.
int confirmed(Wait wait, int status);   // Returns what the program is to be told, unless the driver aborts it.

// While any thread captures a graph in the global mode, a query by a thread that is not relaxed spoils that capture.
typedef struct { int mode; bool is_pushed; } Entered;
Entered enter_context(const Context *context);
void leave_context(Entered *entered);
#define WITHIN(context) KEEPING_ERRNO; __attribute__((cleanup(leave_context))) Entered entered = enter_context(context)

extern bool has_host_waits;  // Whether a stream has been made to wait for a value or a callback.
bool is_idle(const Context *context, u64 stream);
void wait_before_copy(Wait wait, u64 stream);
bool flush_in_stream(Context *context, u64 stream);
void flush_before_end(u64 context);

// debugger.c. The first needs the lock, and returns whether a debugger is to be told.
bool count_launch(const Launch *launch);
void tell_of_launch(const Launch *launch, const Context *context, bool has_returned);

// progress.c. The first needs the lock, and may release it meanwhile. Pause while a context may end.
Mark *reserve_mark(Context *context, const Launch *launch);
void place_mark(Mark *mark, int status);
int marked(enum Action action, u64 stream, int status);  // Both at once, after the call that queued the work.
void note_event_wait(u64 stream);
void pause_watching(void), resume_watching(void);
void forget_marks(u64 context);

// fences.c. The first needs the lock.
void needs_fence(Context *context, const Launch *launch);
extern bool has_driver_work;  // Whether there has been a memset or a copy within the GPU, which may take a grid id.
void before_work(u64 stream);
void before_copy_to(u64 target, u64 stream);  // Tells the checks. A target of 0 is unknown.
void before_sync(u64 stream);
void before_host_wait(void);
void before_event(u64 event, u64 stream);
void before_event_wait(u64 event, u64 stream);
