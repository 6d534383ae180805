// With dumps on, the driver misses a fault if the kernel has ended by the time it arrives, until the next kernel.
// So a call that tells the program that its kernels have succeeded is confirmed by a flush: an empty kernel.
#pragma once
#include "hooks.h"

// Never freed, so a pointer to one stays valid without the lock.
typedef struct Context {
  struct Context *next;
  u64 handle;
  u64 kernels;  // As in Launch.ordinal.
  u64 launched, confirmed;  // The number of kernels and graphs, and how many of those are known to have succeeded.
  u64 only_stream;          // That of all the unconfirmed ones, or 0.
  u64 last_noted;           // The stream that was last put into UNFLUSHED.
  u64 stuck_at;             // `launched` when a flush last found no room.
  u32 has_caller, more_callers;  // The threads that are inside a launch call.
  u64 function, byte, stream;    // What a flush launches or else sets, and its own stream.
  enum { UNPREPARED, PREPARING, PREPARED, UNABLE } state;
  bool is_crowded;  // Whether a flush has had to wait for other work.
} Context;

// These need the lock. context_of may release it during driver calls.
Context *context_of(u64 handle);
void forget_context(u64 handle);
typedef struct { Context *context; bool is_first; } InFlight;
InFlight launch_enters(Context *context, const Launch *launch);

// An atomic operation here would wait for the driver's write to the GPU, so a lone caller is spared it.
static inline void launch_leaves(InFlight call) {
  if (call.is_first) __atomic_store_n(&call.context->has_caller, 0, __ATOMIC_RELEASE);
  else if (call.context) __atomic_sub_fetch(&call.context->more_callers, 1, __ATOMIC_RELEASE);
}

// Taken before a call that waits. `covered` is what `confirmed` may become once that call has succeeded.
typedef struct { Context *context; u64 covered; } Wait;
Wait wait_in(u64 context, u64 stream);  // With the lock held. Stream 0 stands for all.
Wait partial_wait(u64 context);         // For a call that may leave kernels running.
int confirmed(Wait wait, int status);   // Returns what the program is to be told, unless the driver aborts it.

bool is_idle(const Context *context, u64 stream);
void prepare_flush(void);
void flush_in_stream(const Launch *place);  // With the lock held, which it releases meanwhile.
void flush_before_end(u64 context);

// syncs.c
void before_event(u64 event, u64 stream);
