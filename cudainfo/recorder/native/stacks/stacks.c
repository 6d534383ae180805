// Gives the calling thread's stack: its Python frames if it has any, or else its native ones.
#include "stacks.h"

#include <stdlib.h>

static bool is_off;
PER_THREAD u32 current_pass;
PER_THREAD bool is_in_extension;

// Recent Python stacks, which spare the lock and the tables. A slot has the top half of a digest, and a stack.
enum { RECENT = 1 << 12 };
static u64 recent[RECENT];

// A child's record has other numbers.
static void after_fork(void) {
  python_after_fork(), current_pass = 0;
  if (python_minor()) memset(recent, 0, sizeof recent);
}

__attribute__((constructor)) static void start(void) {
  const char *stated = getenv("CUDAINFO_STACKS");
  is_off = stated && !strcmp(stated, "0");
  at_fork(NULL, NULL, after_fork);
}

static void note_flags(Header *fresh) { fresh->stack_flags = (is_off ? STACKS_OFF : 0) | python_minor() << 8; }
BEFORE_OPENING(note_flags)

__attribute__((noinline)) static bool keep_python_stack(u32 *kept) {
  Found found[MOST_DEPTH];
  u32 count = python_frames(found, MOST_DEPTH);
  if ((count || is_python_unknown()) && record_lock()) {
    if (count) *kept = keep_stack(found, count, true);
    else header->stack_flags |= UNKNOWN_PYTHON;
    record_unlock();
  }
  return count;
}

static bool python_stack(u32 *kept) {
  u64 digest;
  if (!python_digest(&digest)) return keep_python_stack(kept);
  if (!digest) return false;
  u64 slot = LOAD(recent[digest % RECENT]);
  if (slot >> 32 == digest >> 32) return *kept = slot, true;
  bool has_frames = keep_python_stack(kept);
  STORE(recent[digest % RECENT], digest >> 32 << 32 | *kept);
  return has_frames;
}

static inline u32 stack(bool is_brief) {
  u32 own = 0;
  if (!is_off && !(python_minor() && python_stack(&own))) {
    if (is_brief && current_pass && !is_in_extension) return current_pass;
    own = native_stack();
  }
  if (!current_pass || !record_lock()) return own;
  u32 joined = keep_frame((Frame){current_pass, IN_PASS, own});
  record_unlock();
  return joined ?: own;
}

u32 stack_here(void) { return stack(false); }
u32 brief_stack_here(void) { return stack(true); }

static bool is_in(const Found *found, const char *end) {
  Text file = python_function(found->code).file;
  return file.width == 1 && file.size >= strlen(end) && !memcmp(file.bytes + file.size - strlen(end), end, strlen(end));
}

// JITFunction.run calls the launcher, and has by then looked the kernel up by its constants and options.
Text triton_key(void) {
  Found found[2];
  bool is_tritons = !is_off && python_minor() && python_frames(found, 2) == 2 &&
                    is_in(&found[0], "/nvidia/driver.py") && is_in(&found[1], "/triton/runtime/jit.py");
  return is_tritons ? python_local(&found[1], "key") : (Text){0};
}

u32 native_stack_here(void) { return is_off ? 0 : native_stack(); }
