// The ring buffer of NCCL's collectives, sends and receives.
#include "nccl.h"

enum { NOTHING = ~0u, INVALID_ARGUMENT = 4 };

static Collective *slot_of(u64 number) { return entry_at(&header->collectives, (number - 1) % MOST_COLLECTIVES); }

// The counter from which a call takes its sequence number. Call with the lock held.
static u64 *counter_of(const Collective *entry) {
  if (entry->operation < SEND) return &((Communicator *)entry_at(&header->communicators, entry->communicator))->called;
  Item *item = item_add(PEERS, (u64)entry->communicator << 8 | entry->operation, entry->peer);
  return item ? &item->value : NULL;
}

// Recorded before the call, which may never return.
static void begins(Collective *entry, u64 handle, void *call) {
  int communicator = communicator_of(handle, call);
  INSIDE;
  entry->stack = stack_here(), entry->communicator = communicator;
  entry->flags = entry->stream_handle && is_captured(entry->stream_handle) ? IS_CAPTURED : 0;
  if (communicator < 0 || !record_lock()) return;
  u64 *counter = counter_of(entry);
  if (counter) {
    entry->number = header->collectives.count + 1, entry->sequence = ++*counter;
    entry->time = about_now(), entry->last_launch = header->launches.count;
    publish(slot_of(entry->number), entry, sizeof *entry);
    __atomic_store_n(&header->collectives.count, entry->number, __ATOMIC_RELEASE);
  }
  record_unlock();
}

// NCCL checks its arguments first, and the other ranks never learn of a call that it has refused.
static int returns(const Collective *entry, int status) {
  INSIDE;
  if (has_succeeded(status) || !entry->number || !record_lock()) return status;
  u64 *counter = counter_of(entry);
  Collective *kept = slot_of(entry->number);
  if (status == INVALID_ARGUMENT && counter && *counter == entry->sequence && kept->number == entry->number)
    --*counter, kept->flags |= IS_REFUSED;
  record_unlock();
  return status;
}

#define RECORDED(name, operation_, reduction_, peer_, parameters, arguments)                               \
  static int name##_body(Hook *hook, int (*call) parameters, UNPACK parameters) {                          \
    Collective entry = {.stream_handle = stream, .elements = count, .operation = operation_, .type = type, \
                        .reduction = reduction_, .peer = peer_};                                           \
    begins(&entry, handle, call);                                                                          \
    return returns(&entry, BLOCKING(call arguments));                                                      \
  }                                                                                                        \
  WRAP_NCCL(name, name##_body, parameters, arguments)
#define PLAIN(name, operation, reduction, peer, parameters, arguments)                    \
  RECORDED(name, operation, reduction, peer, (UNPACK parameters, u64 handle, u64 stream), \
           (UNPACK arguments, handle, stream))

// From NCCL 2.31 on, each of these has a second form that also takes a configuration.
#define COLLECTIVE(name, operation, reduction, peer, parameters, arguments)                                     \
  PLAIN(name, operation, reduction, peer, parameters, arguments)                                                \
  RECORDED(name##Config, operation, reduction, peer, (UNPACK parameters, u64 handle, u64 stream, void *config), \
           (UNPACK arguments, handle, stream, config))

#define ONE u64 buffer, size_t count, u32 type
#define TWO u64 from, u64 to, size_t count, u32 type
COLLECTIVE(ncclAllReduce, ALL_REDUCE, how, NOTHING, (TWO, u32 how), (from, to, count, type, how))
COLLECTIVE(ncclReduceScatter, REDUCE_SCATTER, how, NOTHING, (TWO, u32 how), (from, to, count, type, how))
COLLECTIVE(ncclReduce, REDUCE, how, root, (TWO, u32 how, u32 root), (from, to, count, type, how, root))
COLLECTIVE(ncclAllGather, ALL_GATHER, NOTHING, NOTHING, (TWO), (from, to, count, type))
COLLECTIVE(ncclAlltoAll, ALL_TO_ALL, NOTHING, NOTHING, (TWO), (from, to, count, type))
COLLECTIVE(ncclBroadcast, BROADCAST, NOTHING, root, (TWO, u32 root), (from, to, count, type, root))
COLLECTIVE(ncclGather, GATHER, NOTHING, root, (TWO, u32 root), (from, to, count, type, root))
COLLECTIVE(ncclScatter, SCATTER, NOTHING, root, (TWO, u32 root), (from, to, count, type, root))
PLAIN(ncclBcast, BROADCAST, NOTHING, root, (ONE, u32 root), (buffer, count, type, root))
PLAIN(ncclSend, SEND, NOTHING, peer, (ONE, u32 peer), (buffer, count, type, peer))
PLAIN(ncclRecv, RECEIVE, NOTHING, peer, (ONE, u32 peer), (buffer, count, type, peer))

// The function has no parameter, but a wrapper needs one.
static int end_group(Hook *hook, int (*call)(u64), u64 unused) { return BLOCKING(call(unused)); }
WRAP_NCCL(ncclGroupEnd, end_group, (u64 unused), (unused))
