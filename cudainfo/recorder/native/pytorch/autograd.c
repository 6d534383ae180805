// Ties what the backward pass does to the call that began it, and to the forward operation that made each node.
// The engine names both by their addresses: a pass by its GraphTask, and an operation by its Node.
#include "pytorch.h"
#include "../stacks/stacks.h"

// A node is over 256 bytes long, so neighbours never share a slot. Each slot has a node's fingerprint and its stack.
enum { NODE_SLOTS = 1 << 20, NODE_SHIFT = 8 };
static u64 nodes[NODE_SLOTS], records;

static void begin_afresh(Header *fresh) { STORE(records, records + 1); }
BEFORE_OPENING(begin_afresh)

static u64 *slot_of(const u64 *node) { return &nodes[((u64)node >> NODE_SHIFT) % NODE_SLOTS]; }

// Addresses are reused. The node's sequence number is its third or fourth word, by version, and neither changes.
static u32 fingerprint(const u64 *node) {
  return mix(mix(mix(mix(LOAD(records), (u64)node), node[0]), node[2]), node[3]) >> 32;
}

// A process that has not used the GPU gets no record for this.
void node_made(const u64 *node) {
  KEEPING_ERRNO;
  if (node && LOAD(header)) STORE(*slot_of(node), (u64)fingerprint(node) << 32 | stack_here());
}

u32 pass_begins(u64 task) {
  KEEPING_ERRNO;
  u32 stack = LOAD(header) ? stack_here() : 0;
  if (stack && record_lock()) {
    Item *item = item_add(PASSES, 0, task);
    if (item) item->value = stack, item->extra[0] = (u64)pthread_self(), item->extra[1] = current_pass;
    record_unlock();
  }
  return current_pass;
}

// An error in a node comes back this way too, so the calling thread never stays in its pass.
void pass_ends(u64 task, u32 outer) {
  current_pass = outer;
  if (LOAD(header) && record_lock()) item_remove(PASSES, 0, task), record_unlock();
}

// Returns the pass without the node. It holds afterwards, for the callbacks at its end, in which DDP waits.
u32 node_begins(u64 task, const u64 *node) {
  KEEPING_ERRNO;
  if (!LOAD(header) || !record_lock()) return current_pass = 0;
  const Item *item = item_find(PASSES, 0, task);
  u64 made = LOAD(*slot_of(node));
  // The calling thread has the call on its own stack.
  u32 call = !item ? 0 : item->extra[0] == (u64)pthread_self() ? item->extra[1] : item->value;
  // Each forward stack multiplies the backward thread's own, which must not fill the table.
  bool has_room = header->frames.count < header->frames.capacity / 2;
  u32 forward = item && has_room && made >> 32 == fingerprint(node) ? made : 0;
  u32 without_node = call ? keep_frame((Frame){call, PASS, 0}) : 0;
  current_pass = forward ? keep_frame((Frame){call, PASS, forward}) : without_node;
  record_unlock();
  return without_node;
}
