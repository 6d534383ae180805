// The record's layout, format 3, and the process's one open record. ../layout.py mirrors the structures.
#pragma once
#include "libc.h"

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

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
  // Format 1 ends here. Its entries lack the members that are marked 2.
  u64 ended;     // When the process was found gone; set only in a copy saved for one that left no dump.
  u64 launched;  // The number of kernels and graphs launched.
  u32 stack_flags;  // With Python's minor version in the second byte.
  u32 in_nccl;      // The number of threads that are inside a call to NCCL.
  u32 lost_captures, lost_collectives;
  Table frames, codes, texts, captures, communicators, collectives;
  // Format 2 ends here, and has zeros in the members that are marked 3.
  u64 dump_began;            // When the driver began to dump the process.
  u64 cancelled;             // When a signal came to end the job; set, like `ended`, only in a saved copy.
  Table arguments;           // A ring buffer of bytes. No launch's arguments wrap around its end.
  Table captured_arguments;  // Bytes: each CapturedArguments is followed by its own.
} Header;

enum { STACKS_OFF = 1, STACKS_FULL = 2, UNKNOWN_PYTHON = 4 };
enum { LOST_LAUNCHES = 1, LOST_ARGUMENTS = 2 };  // The bits of lost_captures.
enum { MOST_RESOURCES = 1 << 16, MOST_LAUNCHES = 1 << 13, MOST_COLLECTIVES = 1 << 12 };
enum Kind { DEVICE_MEMORY = 1, HOST_MEMORY, MANAGED_MEMORY, ARRAY, TEXTURE, SURFACE };
enum { OUTLIVES_CONTEXT = 1, BELONGS_TO_GRAPH = 2 };

// An entry is written from `check` back to its first word, so it is complete if the two are equal.
typedef struct {
  u64 serial;
  u32 kind, flags;
  u32 made_by, ended_by;  // Offsets in the names.
  u64 context, handle, made, ended;
  u64 values[6];
  u32 made_from, ended_from;  // 2. Stacks.
  u64 check;
} Resource;

enum Action { KERNEL = 1, GRAPH, STREAM_SYNC, CONTEXT_SYNC, FAILED, VALUE_WAIT, EVENT_RECORD, EVENT_WAIT };
enum { BLOCKING_STREAM = 1, MAY_OVERLAP = 2 };
enum { LEGACY_STREAM = 1, PER_THREAD_STREAM = 2 };

typedef struct {
  u64 number;
  u64 returned;  // The latest call number when the call returned; 0 until then.
  u64 time, context, stream, stream_handle;
  u64 ordinal;  // Position among the context's kernel launches, not counting those that had already failed.
  u32 action, flags, kernel;
  u32 grid[3], block[3], cluster[3];
  u32 stack;  // 2.
  union {
    // 2. Of a wait: the driver's flags with the size in the second byte, and the address or the event.
    struct __attribute__((packed)) { u32 condition; u64 subject, value; };
    // 3. Of a kernel: its dynamic shared memory, and its arguments' position plus 1, or 0. `parameters` is an offset
    // in the names, where each has its offset and size, as in "0:8 8:4 ".
    struct __attribute__((packed)) { u32 shared; u64 arguments; u32 arguments_size, parameters; };
  };
  u64 check;
} Launch;

typedef struct {
  u64 first_launch;
  u64 stream;  // 0 once it has been launched in several.
  u32 name, unused;
} Kernel;

// A stack is the index of its innermost frame, or 0. The offset is in a function's bytecode, or in a loaded file.
typedef struct { u32 caller, code, offset; } Frame;

// Bytes in the texts. The width is that of a Python string's characters, or 0 for a path from the dynamic linker.
typedef struct { u32 offset, size, width; } Span;

// A Python function, or a loaded file.
typedef struct {
  Span file, name, lines;
  u32 first_line;
  u64 file_size, file_time;
} Code;

// A kernel launch that was captured into a graph. Equal ones are kept once.
typedef struct { u32 kernel, stack, grid[3], block[3]; } Capture;
typedef struct { u32 capture, shared, size; } CapturedArguments;

typedef struct {
  u64 id;  // The same in every rank, or 0 if its creation was not seen.
  u64 handle, called;
  u32 size, rank;  // Both 0 for the result of a split, until it is used.
} Communicator;

enum Operation {
  ALL_REDUCE = 1, ALL_GATHER, REDUCE_SCATTER, BROADCAST, REDUCE, ALL_TO_ALL, GATHER, SCATTER, SEND, RECEIVE
};
enum { IS_CAPTURED = 1, IS_REFUSED = 2 };

typedef struct {
  u64 number, time, stream_handle, count;
  u64 sequence;     // Among the communicator's collectives, or its sends to or receives from that peer.
  u64 last_launch;  // The latest launch number when it was called.
  u32 communicator, operation, type, reduction, peer, flags, stack, unused;
  u64 check;
} Collective;

// Everything below may be used only between a successful record_lock and record_unlock.
bool record_lock(void);
void record_unlock(void);
extern Header *header;
void *entry_at(const Table *table, u64 index);
void publish(void *entry, const void *contents, size_t size);
u32 append_entry(Table *table, const void *contents);  // The table must have room.
u32 add_name(const char *name);  // 0 if there is no room.

// A hash table that is private to the process and not part of the record.
enum Space {
  ADDRESSES, ARRAYS, TEXTURES, SURFACES, CONTEXTS, STREAMS, FUNCTIONS, CUFUNCTIONS, KERNEL_NAMES, CALL_NAMES,
  STACKS, CODES, TEXTS, TRAILS, CAPTURES, COMMUNICATORS, PEERS, PARAMETERS, CAPTURED_ARGUMENTS, EVENTS,
  TIMED, UNFENCED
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
void contexts_forget(void);

// ThreadSanitizer sees our calls of memcpy and malloc, but not our locks unless it is told.
OPTIONAL void __tsan_acquire(void *), __tsan_release(void *);
static inline void taken(void *lock) { if (__tsan_acquire) __tsan_acquire(lock); }
static inline void giving_up(void *lock) { if (__tsan_release) __tsan_release(lock); }

// These need no lock.
u64 now(void);
u64 about_now(void);  // Quicker, and up to a tick behind, but never before a time that now() has given.
void note_unseen(const char *name);
void watch_for_dumps(void);
extern bool has_dumps;  // Whether the driver is set to dump on a fault. Known once the record is open.
void nap(void);
bool peek(u64 address, u64 *value);  // For an address that may be invalid.
u32 stack_here(void);                // 0 if there is none to be had.
u32 stack_flags(void);

#define LOAD(variable) __atomic_load_n(&(variable), __ATOMIC_RELAXED)
#define STORE(variable, value) __atomic_store_n(&(variable), value, __ATOMIC_RELAXED)

static inline u64 mix(u64 hash, u64 value) {
  hash = (hash ^ value) * 0x9E3779B97F4A7C15ull + 1;
  return hash ^ hash >> 29;
}

static inline u64 mix_bytes(u64 hash, const char *bytes, u64 size) {
  u64 part = 0;
  for (; size >= sizeof part; bytes += sizeof part, size -= sizeof part)
    memcpy(&part, bytes, sizeof part), hash = mix(hash, part);
  for (part = 0; size; size--) part = part << 8 | (unsigned char)*bytes++;
  return mix(hash, part);
}

static inline void restore_errno(const int *before) { errno = *before; }
#define KEEPING_ERRNO __attribute__((cleanup(restore_errno))) const int errno_before = errno
