// What the whole recorder uses of the process: clocks, memory, the environment and the dynamic linker.
#pragma once
#include "libc.h"

#include <errno.h>
#include <link.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef uint64_t u64;
typedef uint32_t u32;

// system.c
u64 now(void);
u64 about_now(void);  // Quicker, and up to a tick behind, but never before a time that now() has given.
void nap(void);
bool peek(u64 address, u64 *value);  // For an address that may be invalid.
const char *value_in(char *const *environment, const char *start);
bool asks_for_dumps(char *const *environment);

// symbols.c
typedef void *Dlsym(void *handle, const char *name);
extern Dlsym *libc_dlsym, *next_dlsym;  // Set by find_dlsym. The next one may be that of a library the user preloaded.
void find_dlsym(void);
void *look_up(void *library, const char *symbol);
u64 dynamic_value(const ElfW(Dyn) *dynamic, long tag);
void *dynamic_table(u64 base, const ElfW(Dyn) *dynamic, long tag);

// loader.c. Whatever may call dl_iterate_phdr goes between a successful walk_begins and walk_ends.
bool walk_begins(void);
void walk_ends(void);
int each_object(int (*visit)(struct dl_phdr_info *, size_t, void *), void *argument);
void note_handle(const void *handle);
extern u64 unloads_seen;  // The number of objects that had been unloaded when imports were last patched.
OPTIONAL extern struct r_debug _r_debug;  // Lists the loaded objects, with no lock.

// ThreadSanitizer sees our calls of memcpy and malloc, but not our locks unless it is told.
OPTIONAL void __tsan_acquire(void *), __tsan_release(void *);
static inline void taken(void *lock) { if (__tsan_acquire) __tsan_acquire(lock); }
static inline void giving_up(void *lock) { if (__tsan_release) __tsan_release(lock); }

#define PER_THREAD __thread __attribute__((tls_model("initial-exec")))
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
