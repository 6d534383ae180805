// The table of tensors. A freed one keeps its entry for a while, since the GPU may not have run its kernels yet.
#include "pytorch.h"
#include "../nan/nan.h"
#include "../stacks/stacks.h"

// Freed slots, oldest first. Those that were live during a graph's capture wait apart, since it can be replayed later.
typedef struct { u32 slots[MOST_TENSORS]; u64 first, end; } Queue;
static Queue freed, freed_of_graphs;
enum { FREED_KEPT = 1 << 13, OF_GRAPHS_KEPT = 1 << 14 };

static u64 serials, last_capture;
static u32 pytorch_flags;

static void begin_afresh(Header *fresh) {
  freed.first = freed.end = freed_of_graphs.first = freed_of_graphs.end = 0;
  fresh->pytorch_flags = LOAD(pytorch_flags);
}
BEFORE_OPENING(begin_afresh)

void note_pytorch(u32 flags) {
  __atomic_or_fetch(&pytorch_flags, flags, __ATOMIC_RELAXED);
  if (LOAD(header) && record_lock()) header->pytorch_flags = LOAD(pytorch_flags), record_unlock();
}

void graph_captures(u64 time) { last_capture = time; }

static bool take_from(Queue *queue, u64 kept, u64 *slot) {
  if (queue->end - queue->first <= kept) return false;
  *slot = queue->slots[queue->first++ % MOST_TENSORS];
  // The next entry has long left the cache, and the next lock would wait for the writes to it.
  const char *next = entry_at(&header->tensors, queue->slots[queue->first % MOST_TENSORS]);
  for (u32 at = 0; at < sizeof(Tensor) + 63; at += 64) __builtin_prefetch(next + at, 1);
  return true;
}

static bool take_slot(u64 *slot) {
  if (take_from(&freed, FREED_KEPT, slot) || take_from(&freed_of_graphs, OF_GRAPHS_KEPT, slot)) return true;
  if (header->tensors.count < MOST_TENSORS) return *slot = header->tensors.count++, true;
  return take_from(&freed_of_graphs, 0, slot) || take_from(&freed, 0, slot);
}

static void end(u64 slot, u32 stack) {
  Tensor *entry = entry_at(&header->tensors, slot);
  entry->ended_from = stack, progress->in_tensors -= entry->block;
  if (checks.nan) nan_tensor_freed(entry->address);
  __atomic_store_n(&entry->ended, now(), __ATOMIC_RELEASE);
  Queue *queue = entry->made <= last_capture ? &freed_of_graphs : &freed;
  queue->slots[queue->end++ % MOST_TENSORS] = slot;
}

Tensor *block_made(u64 address, u64 size, u32 device) {
  KEEPING_ERRNO;
  Tensor tensor = {.address = address, .block = size, .device = device, .made_from = brief_stack_here()};
  Tensor *entry = NULL;
  if (!record_lock()) return NULL;
  Item *item = item_add(BLOCKS, 0, address);
  if (item && item->extra[0]) end(item->value, 0);  // Its free was not reported.
  if (item && take_slot(&item->value)) {
    item->extra[0] = tensor.serial = ++serials, tensor.made = now();
    publish(entry = entry_at(&header->tensors, item->value), &tensor, sizeof tensor);
    if (checks.nan) nan_tensor_made(entry);
    progress->in_tensors += size;
  } else {
    item_remove(BLOCKS, 0, address);
    header->lost_tensors++;
  }
  record_unlock();
  return entry;
}

// A forked child that frees its parent's tensors gets no record for that.
u32 block_freed(u64 address) {
  if (!LOAD(header) || !LOAD(pytorch_flags)) return 0;
  KEEPING_ERRNO;
  u32 stack = brief_stack_here();
  if (!record_lock()) return stack;
  Item *item = item_find(BLOCKS, 0, address);
  if (item) end(item->value, stack), item_remove(BLOCKS, 0, address);
  return record_unlock(), stack;
}
