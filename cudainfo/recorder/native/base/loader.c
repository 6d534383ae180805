// Walks the loaded objects without hanging a forked child.
// dl_iterate_phdr takes a lock that dlopen and dlclose also take, and that glibc does not reset in a child.
#include "base.h"

enum { MOST_INHERITED = 4096, MOST_NAPS = 10000 };

u64 unloads_seen;
static u64 walkers, forkers;
static PER_THREAD u64 own_walks;
static PER_THREAD bool is_forking;  // Other libraries' fork handlers run meanwhile.
static bool may_be_stuck;
static const char *is_single_threaded;
static const void *inherited[MOST_INHERITED];
static u64 inherited_count;

// Bounded, since what it waits for may in turn wait for this thread.
static void wait_until(const u64 *counter, u64 most) {
  for (int naps = 0; __atomic_load_n(counter, __ATOMIC_SEQ_CST) > most && naps < MOST_NAPS; naps++) nap();
}

bool walk_begins(void) {
  if (is_forking || LOAD(may_be_stuck)) return false;
  __atomic_add_fetch(&walkers, 1, __ATOMIC_SEQ_CST);
  for (int tries = 0; !own_walks && tries < 3 && __atomic_load_n(&forkers, __ATOMIC_SEQ_CST); tries++) {
    __atomic_sub_fetch(&walkers, 1, __ATOMIC_SEQ_CST);
    wait_until(&forkers, 0);
    __atomic_add_fetch(&walkers, 1, __ATOMIC_SEQ_CST);
  }
  own_walks++;
  return true;
}

void walk_ends(void) {
  own_walks--;
  __atomic_sub_fetch(&walkers, 1, __ATOMIC_SEQ_CST);
}

int each_object(int (*visit)(struct dl_phdr_info *, size_t, void *), void *argument) {
  if (!walk_begins()) return 0;
  int result = dl_iterate_phdr(visit, argument);
  walk_ends();
  return result;
}

// A handle that the child did not inherit proves that a dlopen has taken the lock since, so that it is free.
void note_handle(const void *handle) {
  if (!handle || !__atomic_load_n(&may_be_stuck, __ATOMIC_RELAXED) || inherited_count == MOST_INHERITED) return;
  for (u64 at = 0; at < inherited_count; at++)
    if (inherited[at] == handle) return;
  __atomic_store_n(&may_be_stuck, false, __ATOMIC_RELAXED);
}

// A walk of ours that a fork cut short would hang the child's first dlopen.
static void before_fork(void) {
  is_forking = true;
  __atomic_add_fetch(&forkers, 1, __ATOMIC_SEQ_CST);
  wait_until(&walkers, own_walks);
}

static void in_parent(void) {
  is_forking = false;
  __atomic_sub_fetch(&forkers, 1, __ATOMIC_SEQ_CST);
}

static void in_child(void) {
  is_forking = false, forkers = 0, walkers = own_walks, inherited_count = 0;
  may_be_stuck |= !is_single_threaded || !*is_single_threaded;
  for (const struct link_map *map = _r_debug.r_map; map && inherited_count < MOST_INHERITED; map = map->l_next)
    inherited[inherited_count++] = map;
}

__attribute__((constructor)) static void start(void) {
  if (!is_glibc()) return;
  is_single_threaded = look_up(RTLD_DEFAULT, "__libc_single_threaded");  // From glibc 2.32 on.
  dlerror();
  at_fork(before_fork, in_parent, in_child);
}
