// Gives each thread a slot in the record, where it notes the call that it is in.
#include "../stacks/stacks.h"
#include "hooks.h"

#include <sys/syscall.h>
#include <unistd.h>

static HostCalls *block;
static PER_THREAD ThreadSlot *own;
static PER_THREAD bool has_looked;

// A child does not inherit the record's mapping, and may have been forked inside a call.
static void after_fork(void) { block = NULL, own = NULL, has_looked = false; }

static void add_slots(Header *opened) {
  static bool is_registered;
  if (!*record_folder()) return;
  if (!is_registered) at_fork(NULL, NULL, after_fork), is_registered = true;
  HostCalls *fresh = add_block(HOST_CALLS, sizeof *fresh + THREAD_SLOTS * sizeof(ThreadSlot));
  u32 end = 1, latest = 0;
  EACH_HOOK(at) {
    u32 size = strlen((*at)->name) + 1;
    if (strcmp(fresh->names + latest, (*at)->name)) {
      if (end + size > sizeof fresh->names) continue;
      memcpy(fresh->names + (latest = end), (*at)->name, size), end += size;
    }
    (*at)->name_at = latest;
  }
  __atomic_store_n(&block, fresh, __ATOMIC_RELEASE);
}
AFTER_OPENING(add_slots)

// Nothing runs when a thread ends, so its slot is taken over once the kernel says that it is gone.
__attribute__((noinline)) static void claim_slot(HostCalls *calls) {
  KEEPING_ERRNO;
  has_looked = true;
  u32 thread = syscall(SYS_gettid);
  for (int tries = 0; tries < THREAD_SLOTS && !own; tries++) {
    ThreadSlot *slot = (ThreadSlot *)(calls + 1) + (TALLY(calls->claims, 1) - 1) % THREAD_SLOTS;
    u32 holder = LOAD(slot->thread);
    if (holder && (!syscall(SYS_tgkill, getpid(), holder, 0) || errno != ESRCH)) continue;
    if (!__atomic_compare_exchange_n(&slot->thread, &holder, thread, false, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED)) continue;
    STORE(slot->call, 0), STORE(slot->stream, 0);
    own = slot;
  }
}

ThreadSlot *thread_slot(void) {
  HostCalls *calls = has_looked ? NULL : __atomic_load_n(&block, __ATOMIC_ACQUIRE);
  if (calls) claim_slot(calls);
  return own;
}

bool call_begins(const Hook *hook, bool is_wait) {
  ThreadSlot *slot = own ?: thread_slot();
  if (!slot || slot->call) return false;
  u64 stack = is_wait ? stack_here() : 0;
  STORE(slot->call_since, about_now());
  __atomic_store_n(&slot->call, stack << 32 | hook->name_at, __ATOMIC_RELEASE);
  return true;
}

void call_ends(void) {
  if (own) STORE(own->call, 0);
}
