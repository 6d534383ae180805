// The block that says what each thread is doing. cudainfo/recorder/host_calls.py reads these declarations too, so
// they keep to the form of record/layout.h.
#pragma once
#include "../base/base.h"

enum { THREAD_SLOTS = 256 };

// Only its thread writes to a slot. `call` and `stream` are written last, and are 0 outside a call or a callback.
typedef struct {
  u64 call;  // The offset of its name; in the top half its stack, which only the calls that are made to wait have.
  u64 call_since;
  u64 callback;  // A stack that holds just its function; in the top half the stack that queued it.
  u64 callback_since, stream;
  u32 thread, unused[9];  // Keeps two threads' calls out of one cache line.
} ThreadSlot;

// THREAD_SLOTS slots follow.
typedef struct {
  u64 claims;  // Slots are tried in turn, so only that many have been used.
  char names[4096];
} HostCalls;
