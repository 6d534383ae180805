// The guard gives each allocation a slot: pages of its own, with unmapped ones on both sides.
#pragma once
#include "../cuda/flush.h"

#define PAGE (2ull << 20)
#define PATIENCE 2000000000ull  // Nanoseconds. Any wait for the GPU is given up, since its work may wait for the host.
enum { MOST_SLACK = 512, BINS = 256 };

#define NO_STREAM (~0ull)
static inline u64 span_of(u64 size) { return (size + PAGE - 1) / PAGE * PAGE; }

// As the driver has them.
enum { PINNED = 1, FILE_HANDLE = 1, ON_DEVICE = 1, ON_NUMA_NODE = 3, READ_WRITE = 3 };
typedef struct {
  int type, handle_types, location_type, location;
  u64 for_windows;
  unsigned char compression, has_rdma, rest[6];
} Properties;
typedef struct { int location_type, location, flags; } Access;

// A ring, whose head is no slot.
typedef struct Link { struct Link *previous, *next; } Link;
typedef struct { Link head; u64 count, bytes; } List;

// What the guard has in one context. Never freed.
typedef struct Pool {
  struct Pool *next;
  u64 context;  // 0 once that has ended, or in a forked child.
  bool is_parents;
  int device, has_handles, has_rdma;
  u64 total;
  u64 mapped, live, waste;  // Bytes on the GPU: all, those of the live slots, and what those do not use.
  u64 plain;                // What a plain run would have there in their place.
  u64 event;                // For all of the context's work.
  u64 stream, *pattern;  // For the slack.
  // A freed slot is `draining` until it is settled, if it must be. Otherwise it waits in `quarantine`, and is then spare.
  List draining, quarantine, spare[BINS];
  u64 of_graphs;  // How many of the draining slots a graph was given.
} Pool;

// PyTorch keeps its own account in SEGMENTs, which get pages only if one of their blocks goes unguarded.
enum Use { UNUSED, ALLOCATION, TENSOR, SEGMENT, IMPORT };

// Never freed, so a launch can look at one without the lock.
typedef struct Slot {
  Link link;
  List *list;  // NULL unless it is freed.
  Pool *pool;
  enum Use use;
  u64 base, span, handle;  // The handle is 0 while it has no pages.
  u64 address, size, made, ended;
  u64 block;   // A tensor's, as PyTorch's allocator knows it.
  u64 stream;  // Whose later work may have the slot at once: 0 if it is freed in none, or NO_STREAM.
  u64 serial;  // Of its free.
  // A tensor `is_borrowed` once another stream has launched with it. It is the predecessor of the next in its block.
  struct Slot *predecessor;
  u64 predecessors_serial;
  u32 slack, freed_from;
  bool has_pattern, is_borrowed, is_in_graph, is_condemned, is_on_host;
} Slot;

// A lock of its own, since it is held across the driver's calls. Those must not spoil another thread's capture.
int guard_lock(void);
void guard_unlock(const int *mode);
#define LOCKED KEEPING_ERRNO; __attribute__((cleanup(guard_unlock))) const int capture_mode = guard_lock()

// pages.c. But for slot_at, call with the lock held.
extern u64 arena, arena_size;
extern Pool *pools;
Slot *slot_at(u64 address);  // The one whose pages, or the gap behind them, have the address.
Slot *next_slot(u64 *cursor);
Pool *pool_of(u64 context);  // NULL if it cannot have guards.
u64 context_on(int device);
void end_pool(u64 context);
Slot *reserved(Pool *pool, enum Use use, u64 size);
bool mapped(Slot *slot, bool is_on_host);
bool map_handle(Slot *slot, u64 handle);
void release(Slot *slot);
void allow_peer(int device);
u64 free_memory(void);
u64 plainly_free(const Pool *pool);
void move_to(List *list, Slot *slot);  // To its end, or out of any.
static inline Slot *oldest(const List *list) { return list->count ? (Slot *)list->head.next : NULL; }

// slack.c. Call with the lock held, and the slot's context current.
void fill_slack(Slot *slot);
void check_slack(Slot *slot);  // Ends the process if it was written to.
void check_all(u64 context), check_at_exit(void);  // Without the lock. 0 stands for every context.
void check_and_go_on(void);                        // Likewise. What is live is checked again later.

// settling.c. Call with the lock held.
extern u32 captures;  // Those that are under way.
extern u64 frees;
bool is_settled(const Slot *slot);
bool may_be_idle(void);
void advance(bool is_urgent);  // Learns which frees are settled.
bool settled_within(u64 serial, u64 patience);

// freeing.c. Call with the lock held.
extern u32 condemned;  // How many slots are to be unmapped once they are settled.
void retire(Slot *slot, bool is_condemned);
bool may_be_temporary(const Slot *slot, const Launch *launch);  // NULL stands for any launch.
void drain(Pool *pool, const Launch *launch);
void let_go(Slot *slot, bool is_released);  // For a freed slot that the GPU is done with.
Slot *spare_slot(Pool *pool, enum Use use, u64 span, u32 slack, u64 stream);
void end_quarantine(Pool *pool);
void trim(Pool *pool, u64 kept);  // Releases settled spare slots, down to that many bytes.
void make_room(Pool *pool);       // Waits for the GPU, and releases all that is freed.

// launching.c
void before_launch(const Launch *launch, u64 function, Passed passed, u64 stream);
void before_copy(u64 target, u64 stream);

// placing.c. Call with the lock held.
Slot *guarded(Pool *pool, enum Use use, u64 size, u64 stream);  // NULL if it has to go unguarded.
void give_back(Slot *slot, u32 stack, u64 stream);  // With stream 0, the GPU must be done with it.
int give_back_now(Slot *slot, u32 stack);           // Without the lock. Waits for the GPU, as cuMemFree does.
bool backed(Slot *slot);

// sharing.c
bool exported(const Slot *slot, IpcHandle *handle);
int open_handle(u64 *address, IpcHandle handle, unsigned flags);
int close_handle(u64 address);

// pytorch.c
extern bool is_pytorch_unknown;
void guard_pytorch(void);
