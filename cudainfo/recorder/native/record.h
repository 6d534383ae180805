// The record's layout, format 1, and the process's one open record. ../layout.py mirrors the structures.
#pragma once
#define _GNU_SOURCE
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef uint64_t u64;
typedef uint32_t u32;

typedef struct {
  u64 offset;
  u32 entry_size, capacity;
  u64 count;  // For launches, the number ever written, since that table is a ring buffer.
} Table;

typedef struct {
  char magic[8];
  u32 format, pid;
  u64 started;    // Times are nanoseconds since 1970.
  u64 moment;     // The exact time of the dump; set only in a copy saved beside one.
  u64 dump_time;  // That dump's own timestamp, in seconds.
  u64 lost;       // The number of resources that did not fit.
  u64 forgotten;  // The latest end time among the resources whose entries were reused.
  Table resources, launches, kernels, names;
  char unseen[360];  // Space-separated entry points that were looked up in a version unknown to the recorder.
} Header;

enum { MOST_RESOURCES = 1 << 16, MOST_LAUNCHES = 1 << 13 };
enum Kind { DEVICE_MEMORY = 1, HOST_MEMORY, MANAGED_MEMORY, ARRAY, TEXTURE, SURFACE };
enum { OUTLIVES_CONTEXT = 1, BELONGS_TO_GRAPH = 2 };

// An entry is written from `check` back to its first word, so it is complete if the two are equal.
typedef struct {
  u64 serial;
  u32 kind, flags;
  u32 made_by, ended_by;  // Offsets in the names.
  u64 context, handle, made, ended;
  u64 values[6];
  u64 check;
} Resource;

enum Action { KERNEL = 1, GRAPH, STREAM_SYNC, CONTEXT_SYNC, FAILED };
enum { BLOCKING_STREAM = 1, MAY_OVERLAP = 2 };
enum { LEGACY_STREAM = 1, PER_THREAD_STREAM = 2 };

typedef struct {
  u64 number;
  u64 returned;  // The latest call number when the call returned; 0 until then.
  u64 time, context, stream, stream_handle;
  u64 ordinal;  // Position among the context's kernel launches, not counting those that had already failed.
  u32 action, flags, kernel;
  u32 grid[3], block[3], cluster[3];
  u64 check;
} Launch;

typedef struct {
  u64 first_launch;
  u64 stream;  // 0 once it has been launched in several.
  u32 name, unused;
} Kernel;

// Everything below may be used only between a successful record_lock and record_unlock.
bool record_lock(void);
void record_unlock(void);
extern Header *header;
void *entry_at(const Table *table, u64 index);
void publish(void *entry, const void *contents, size_t size);
u32 add_name(const char *name);  // 0 if there is no room.

// A hash table that is private to the process and not part of the record.
enum Space {
  ADDRESSES, ARRAYS, TEXTURES, SURFACES, CONTEXTS, STREAMS, FUNCTIONS, CUFUNCTIONS, KERNEL_NAMES, CALL_NAMES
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
void resources_forget(void);

// ThreadSanitizer sees our calls of memcpy and malloc, but not our locks unless it is told.
__attribute__((weak, visibility("default"))) void __tsan_acquire(void *), __tsan_release(void *);
static inline void taken(void *lock) { if (__tsan_acquire) __tsan_acquire(lock); }
static inline void giving_up(void *lock) { if (__tsan_release) __tsan_release(lock); }

// These need no lock.
u64 now(void);
u64 about_now(void);  // Quicker, and up to a tick behind, but never before a time that now() has given.
void note_unseen(const char *name);
