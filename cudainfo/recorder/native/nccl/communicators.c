// The table of NCCL's communicators. Each gets an id that is the same in all its ranks, from what they all pass in.
#include "nccl.h"

#include <unistd.h>

enum { NO_COLOR = -1, MOST_PENDING = 64 };
typedef struct { char bytes[128]; } UniqueId;

// A split that does not block stores its handle later, at the address that it was given.
static struct { u64 address; int index; } pending[MOST_PENDING];
static u64 pending_count;

void count_call(int change) {
  INSIDE;
  if (!record_lock()) return;
  if (change > 0 || header->in_nccl) header->in_nccl += change;
  record_unlock();
}

static int add(Communicator communicator) {
  INSIDE;
  if (!record_lock()) return -1;
  bool has_room = header->communicators.count < header->communicators.capacity;
  int index = has_room ? (int)append_entry(&header->communicators, &communicator) : -1;
  header->lost_collectives |= !has_room;
  record_unlock();
  return index;
}

static Communicator *entry_of(int index) { return entry_at(&header->communicators, index); }

// An item's value is the index, and its first extra the number of its splits.
static void name(u64 handle, int index) {
  INSIDE;
  if (!handle || index < 0 || !record_lock()) return;
  Item *item = item_add(COMMUNICATORS, 0, handle);
  if (item) item->value = index, item->extra[0] = 0;
  entry_of(index)->handle = handle;
  record_unlock();
}

static bool ask(void *beside, const char *question, u64 handle, u32 *answer) {
  Dl_info info;
  void *library = dladdr(beside, &info) ? dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
  int (*function)(u64, u32 *) = (library ? look_up(library, question) : NULL) ?: look_up(RTLD_DEFAULT, question);
  dlerror();
  return function && function(handle, answer) == SUCCESS;
}

// Call with the lock held. The latest split wins, since an address can be used again.
static int pending_index(u64 handle) {
  for (u64 age = 1, stored; age <= MOST_PENDING && age <= pending_count; age++) {
    u64 at = (pending_count - age) % MOST_PENDING;
    if (pending[at].address && peek(pending[at].address, &stored) && stored == handle)
      return pending[at].address = 0, pending[at].index;
  }
  return -1;
}

int communicator_of(u64 handle, void *beside) {
  INSIDE;
  if (!handle || !record_lock()) return -1;
  Item *item = item_find(COMMUNICATORS, 0, handle);
  int index = item ? (int)item->value : pending_index(handle);
  bool is_whole = index >= 0 && entry_of(index)->size, is_full = index < 0 && header->lost_collectives;
  record_unlock();
  if (is_whole || is_full) return index;
  // Only now is it sure to be ready: NCCL counts an earlier question as an error.
  u32 size, rank;
  if (!ask(beside, "ncclCommCount", handle, &size) || !ask(beside, "ncclCommUserRank", handle, &rank)) return -1;
  if (index < 0 && (index = add((Communicator){0})) < 0) return -1;
  if (!item) name(handle, index);
  if (record_lock()) entry_of(index)->rank = rank, entry_of(index)->size = size, record_unlock();
  return index;
}

// The entry comes first, since the call returns only once every rank has made it.
#define JOIN(made, ids, id_count, size, rank, call) ({                                             \
    u64 id = mix_bytes(0, (const char *)(ids), (id_count) * sizeof(UniqueId));                     \
    int index = add((Communicator){id, 0, 0, size, rank}), status = BLOCKING(call);                \
    if (has_succeeded(status)) name(*made, index);                                                 \
    status; })

static int join(Hook *hook, int (*call)(u64 *, int, UniqueId, int), u64 *made, int size, UniqueId unique, int rank) {
  return JOIN(made, &unique, 1, size, rank, call(made, size, unique, rank));
}
WRAP_NCCL(ncclCommInitRank, join, (u64 *made, int size, UniqueId unique, int rank), (made, size, unique, rank))

static int join_as(Hook *hook, int (*call)(u64 *, int, UniqueId, int, void *), u64 *made, int size, UniqueId unique,
                   int rank, void *how) {
  return JOIN(made, &unique, 1, size, rank, call(made, size, unique, rank, how));
}
WRAP_NCCL(ncclCommInitRankConfig, join_as, (u64 *made, int size, UniqueId unique, int rank, void *how),
          (made, size, unique, rank, how))

static int join_many(Hook *hook, int (*call)(u64 *, int, int, int, UniqueId *, void *), u64 *made, int size, int rank,
                     int count, UniqueId *ids, void *how) {
  return JOIN(made, ids, ids && count > 0, size, rank, call(made, size, rank, count, ids, how));
}
WRAP_NCCL(ncclCommInitRankScalable, join_many, (u64 *made, int size, int rank, int count, UniqueId *ids, void *how),
          (made, size, rank, count, ids, how))

static int join_all(Hook *hook, int (*call)(u64 *, int, const int *), u64 *made, int size, const int *devices) {
  int status = BLOCKING(call(made, size, devices));
  u64 id = mix(now(), getpid());
  for (int rank = 0; has_succeeded(status) && rank < size; rank++)
    name(made[rank], add((Communicator){id, 0, 0, size, rank}));
  return status;
}
WRAP_NCCL(ncclCommInitAll, join_all, (u64 *made, int size, const int *devices), (made, size, devices))

// Every rank of the parent takes part in every split, so all count them alike.
static u64 child_id(u64 parent, void *beside, u64 color) {
  int index = communicator_of(parent, beside);
  INSIDE;
  if (index < 0 || !record_lock()) return 0;
  Item *item = item_find(COMMUNICATORS, 0, parent);
  u64 id = item && entry_of(index)->id ? mix(mix(entry_of(index)->id, ++item->extra[0]), color) : 0;
  record_unlock();
  return id;
}

// The entry is made at once, so that a rank that never uses the communicator is still known to belong to it.
static int split(Hook *hook, int (*call)(u64, int, int, u64 *, void *), u64 parent, int color, int key, u64 *made,
                 void *how) {
  u64 id = child_id(parent, call, color);
  int status = BLOCKING(call(parent, color, key, made, how));
  if (!has_succeeded(status) || color == NO_COLOR) return status;
  int index = add((Communicator){.id = id});
  u64 handle = LOAD(*made);
  name(handle, index);
  INSIDE;
  if (!handle && record_lock()) {
    pending[pending_count % MOST_PENDING].address = (u64)made, pending[pending_count++ % MOST_PENDING].index = index;
    record_unlock();
  }
  return status;
}
WRAP_NCCL(ncclCommSplit, split, (u64 parent, int color, int key, u64 *made, void *how), (parent, color, key, made, how))

// It waits for every rank, like a split, but puts nothing into a stream.
#define WINDOW u64 handle, u64 buffer, size_t size, void *made, int flags
static int register_window(Hook *hook, int (*call)(WINDOW), WINDOW) {
  return BLOCKING(call(handle, buffer, size, made, flags));
}
WRAP_NCCL(ncclCommWindowRegister, register_window, (WINDOW), (handle, buffer, size, made, flags))

// The handle can be used again.
static int leave(Hook *hook, int (*call)(u64), u64 handle) {
  {
    INSIDE;
    if (record_lock()) item_remove(COMMUNICATORS, 0, handle), record_unlock();
  }
  return call(handle);
}
WRAP_NCCL(ncclCommDestroy, leave, (u64 handle), (handle))
WRAP_NCCL(ncclCommAbort, leave, (u64 handle), (handle))
