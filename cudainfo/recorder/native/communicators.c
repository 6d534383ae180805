// The table of NCCL's communicators. Each gets an id that is the same in all its ranks, from what they all pass in.
#include "nccl.h"
#include "stacks.h"

#include <unistd.h>

enum { NO_COLOR = -1, MOST_PENDING = 64 };
typedef struct { char bytes[128]; } UniqueId;

PER_THREAD bool is_in_nccl;

// A split that does not block stores its handle later, at the address that it was given.
static struct { u64 address, id; } pending[MOST_PENDING];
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

// An item's value is the index. Its extras are the number of its splits, and its id.
static void name(u64 handle, int index, u64 id) {
  INSIDE;
  if (!handle || !record_lock()) return;
  Item *item = item_add(COMMUNICATORS, 0, handle);
  if (item) item->value = index, item->extra[0] = 0, item->extra[1] = id;
  if (index >= 0) ((Communicator *)entry_at(&header->communicators, index))->handle = handle;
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
static u64 pending_id(u64 handle) {
  for (u64 age = 1, stored; age <= MOST_PENDING && age <= pending_count; age++) {
    u64 at = (pending_count - age) % MOST_PENDING;
    if (pending[at].address && peek(pending[at].address, &stored) && stored == handle)
      return pending[at].address = 0, pending[at].id;
  }
  return 0;
}

int communicator_of(u64 handle, void *beside) {
  INSIDE;
  if (!handle || !record_lock()) return -1;
  Item *item = item_find(COMMUNICATORS, 0, handle);
  int index = item ? (int)item->value : -1;
  bool is_new = index < 0 && header->communicators.count < header->communicators.capacity;
  Communicator found = {!is_new ? 0 : item ? item->extra[1] : pending_id(handle), handle};
  header->lost_collectives |= index < 0 && !is_new;
  record_unlock();
  // Only now is it sure to be ready: NCCL counts an earlier question as an error.
  is_new = is_new && ask(beside, "ncclCommCount", handle, &found.size);
  if (is_new && ask(beside, "ncclCommUserRank", handle, &found.rank)) name(handle, index = add(found), found.id);
  return index;
}

// The entry comes first, since the call returns only once every rank has made it.
#define JOIN(made, ids, id_count, size, rank, call) ({                                             \
    u64 id = mix_bytes(0, (const char *)(ids), (id_count) * sizeof(UniqueId));                     \
    int index = add((Communicator){id, 0, 0, size, rank}), status = BLOCKING(call);                \
    if (has_succeeded(status)) name(*made, index, id);                                             \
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
    name(made[rank], add((Communicator){id, 0, 0, size, rank}), id);
  return status;
}
WRAP_NCCL(ncclCommInitAll, join_all, (u64 *made, int size, const int *devices), (made, size, devices))

// Every rank of the parent takes part in every split, so all count them alike.
static u64 child_id(u64 parent, void *beside, u64 color) {
  int index = communicator_of(parent, beside);
  INSIDE;
  if (index < 0 || !record_lock()) return 0;
  Item *item = item_find(COMMUNICATORS, 0, parent);
  u64 id = item && item->extra[1] ? mix(mix(item->extra[1], ++item->extra[0]), color) : 0;
  record_unlock();
  return id;
}

static int child_made(int status, const u64 *made, u64 id) {
  INSIDE;
  if (!has_succeeded(status) || !id) return status;
  u64 handle = LOAD(*made);
  name(handle, -1, id);
  if (!handle && record_lock()) {
    pending[pending_count % MOST_PENDING].address = (u64)made, pending[pending_count++ % MOST_PENDING].id = id;
    record_unlock();
  }
  return status;
}

static int split(Hook *hook, int (*call)(u64, int, int, u64 *, void *), u64 parent, int color, int key, u64 *made,
                 void *how) {
  u64 id = child_id(parent, call, color);
  return child_made(BLOCKING(call(parent, color, key, made, how)), made, color == NO_COLOR ? 0 : id);
}
WRAP_NCCL(ncclCommSplit, split, (u64 parent, int color, int key, u64 *made, void *how), (parent, color, key, made, how))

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
