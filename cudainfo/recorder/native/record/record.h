// The process's one open record.
#pragma once
#include "../base/base.h"
#include "layout.h"

enum { MOST_RESOURCES = 1 << 16, MOST_LAUNCHES = 1 << 13, MOST_COLLECTIVES = 1 << 12, MOST_TENSORS = 1 << 16 };

// Everything below may be used only between a successful record_lock and record_unlock.
bool record_lock(void);
void record_unlock(void);
extern Header *header;
void *entry_at(const Table *table, u64 index);
void publish(void *entry, const void *contents, size_t size);
u32 append_entry(Table *table, const void *contents);  // The table must have room.
extern Progress *progress;
u32 add_name(const char *name);  // 0 if there is no room.
void *add_block(enum Block kind, u64 size);  // Zeroed. Only for a function that runs AFTER_OPENING.

// A hash table that is private to the process and not part of the record.
enum Space {
  GRAPHS, PASSES,
  KERNEL_TRAITS, STACK_TRAITS, OPERATION_TRAITS, SITES, SCAN_QUEUES,
  ADDRESSES, ARRAYS, TEXTURES, SURFACES, CONTEXTS, STREAMS, FUNCTIONS, CUFUNCTIONS, KERNEL_NAMES, CALL_NAMES,
  STACKS, CODES, TEXTS, TRAILS, CAPTURES, COMMUNICATORS, PEERS, PARAMETERS, CAPTURED_ARGUMENTS, EVENTS,
  TIMED, UNFENCED, RESERVATIONS, BLOCKS, DEVICES, FAILURES, QUEUES, EVENT_WAITS
};
typedef struct Item {
  struct Item *next;
  enum Space space;
  u64 scope, key;
  u64 value, extra[2];
} Item;
Item *item_find(enum Space space, u64 scope, u64 key);
Item *item_add(enum Space space, u64 scope, u64 key);  // Finds it or adds a zeroed one; NULL if malloc fails.
void item_remove(enum Space space, u64 scope, u64 key);
void items_remove(enum Space space, bool (*is_gone)(const Item *, u64), u64 argument);
void items_forget(void);

// These need no lock.
const char *record_folder(void);  // Empty if no record is kept.
void note_unseen(const char *name);
extern bool has_dumps;  // Whether the driver is set to dump on a fault. Known once the record is open.

// The checks that `cudainfo run` or `cudainfo catch` asked for. They are set before the first wrapper can run.
extern struct Checks {
  enum { GUARDS_END = 1, GUARDS_START } guard;
  enum { SEEKS_NAN = 1, SEEKS_INFINITY } nan;
  const char *ignored;  // Kernels' names and FILE:LINE, separated by newlines; or NULL.
} checks;
void read_checks(void);

// Adds to a check's counter, as in TALLY(guard_coverage->guarded, 1). What comes before the record is open is lost.
extern GuardCoverage *guard_coverage;
extern NanCoverage *nan_coverage;
#define TALLY(counter, amount) __atomic_add_fetch(&(counter), amount, __ATOMIC_RELAXED)

// Runs `function` with the lock held, just before or after the process or a forked child opens its record.
// A section, since another library's constructor can call the driver before ours have run.
typedef void Opener(Header *fresh);
#define BEFORE_OPENING(function) \
  __attribute__((used, section("cudainfo_openers"))) static Opener *function##_entry = function;
#define AFTER_OPENING(function) \
  __attribute__((used, section("cudainfo_opened"))) static Opener *function##_entry = function;
