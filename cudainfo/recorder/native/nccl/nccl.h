// What the hooks of NCCL's functions share.
#pragma once
#include "../hooks/hooks.h"
#include "../stacks/stacks.h"

enum { IN_PROGRESS = 7 };
static inline bool has_succeeded(int status) { return status == SUCCESS || status == IN_PROGRESS; }

#define WRAP_NCCL(name, body, parameters, arguments) \
  WRAP_UNLESS(is_in_nccl, name, name, false, body, parameters, arguments)

// The recorder's own work within such a wrapper still counts as inside, for signal handlers.
static inline void restore_inside(const bool *before) { is_inside = *before; }
#define INSIDE __attribute__((cleanup(restore_inside))) const bool was_inside = is_inside; is_inside = true

// A host that blocks in NCCL waits for its peers with no kernel on its GPU.
void count_call(int change);
#define BLOCKING(call) ({ count_call(1); int status_ = call; count_call(-1); status_; })

// The index of a communicator that is in use, or -1. `beside` is any function of its copy of NCCL.
int communicator_of(u64 handle, void *beside);

// unwrapped.c. For a symbol that has no hook.
bool may_communicate(const char *symbol);
void *watched(const char *symbol, void *function);  // What to call instead, or NULL if it is no function of NCCL's.
