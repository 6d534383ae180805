// Gives the calling thread's stack: its Python frames if it has any, or else its native ones.
#include "stacks.h"

#include <stdlib.h>

static bool is_off;

__attribute__((constructor)) static void start(void) {
  const char *stated = getenv("CUDAINFO_STACKS");
  is_off = stated && !strcmp(stated, "0");
  at_fork(NULL, NULL, python_after_fork);
}

static void note_flags(Header *fresh) { fresh->stack_flags = (is_off ? STACKS_OFF : 0) | python_minor() << 8; }
BEFORE_OPENING(note_flags)

__attribute__((noinline)) static u32 python_stack(void) {
  Found found[MOST_DEPTH];
  u32 count = python_frames(found, MOST_DEPTH), kept = 0;
  if ((count || is_python_unknown()) && record_lock()) {
    if (count) kept = keep_stack(found, count, true);
    else header->stack_flags |= UNKNOWN_PYTHON;
    record_unlock();
  }
  return kept;
}

u32 stack_here(void) { return is_off ? 0 : (python_minor() ? python_stack() : 0) ?: native_stack(); }

u32 native_stack_here(void) { return is_off ? 0 : native_stack(); }
