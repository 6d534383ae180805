// Creates the record file on first use. It is a shared mapping, so its contents survive a crash of the process.
#include "record.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { KERNELS = 1 << 13, NAME_BYTES = 1 << 21, SPINS = 200 };

Header *header;
static bool has_given_up;
static char folder[PATH_MAX], unseen[sizeof header->unseen];
static bool is_locked;
static u64 latest_time;

static u64 read_clock(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * 1000000000ull + time.tv_nsec;
}

u64 now(void) {
  u64 time = read_clock(CLOCK_REALTIME);
  __atomic_store_n(&latest_time, time, __ATOMIC_RELAXED);
  return time;
}

u64 about_now(void) {
  u64 coarse = read_clock(CLOCK_REALTIME_COARSE), latest = __atomic_load_n(&latest_time, __ATOMIC_RELAXED);
  return coarse > latest ? coarse : latest;
}

// Not a mutex: unlocking one waits for all earlier writes, which is a large part of the cost of recording a launch.
static void lock(void) {
  for (int tries = 0; __atomic_exchange_n(&is_locked, true, __ATOMIC_ACQUIRE); tries++) {
    if (tries < SPINS) continue;
    int before = errno;
    syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &(struct timespec){0, 10000}, NULL);  // No cancellation point.
    errno = before;
  }
  taken(&is_locked);
}

void record_unlock(void) {
  giving_up(&is_locked);
  __atomic_store_n(&is_locked, false, __ATOMIC_RELEASE);
}

// After fork the lock may be held and the tables half written, so the child starts a record of its own.
static void after_fork(void) {
  is_locked = false;
  if (!header) return;
  header = NULL;
  items_forget();
  resources_forget();
}

// Runs at load time, because a program that sets its title wipes its environment.
static void read_folder(void) {
  const char *stated = getenv("CUDAINFO_RECORD_FOLDER");
  if (!*folder && stated && strlen(stated) < sizeof folder) strcpy(folder, stated);
}

__attribute__((constructor)) static void start(void) {
  read_folder();
  pthread_atfork(NULL, NULL, after_fork);
}

static Table table_at(u64 *end, u32 entry_size, u32 capacity) {
  Table table = {*end, entry_size, capacity, 0};
  *end += (u64)entry_size * capacity;
  return table;
}

// Returns an errno. Space is reserved now, since writing to a mapping on a full disk raises SIGBUS.
static int map_file(const char *path, u64 size) {
  struct rlimit limit;
  if (!getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur < size) return EFBIG;
  unlink(path);
  int file = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (file < 0) return errno;
  int error = posix_fallocate(file, 0, size);
  void *mapping = error ? MAP_FAILED : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (mapping == MAP_FAILED) {
    error = error ? error : errno;
    unlink(path);
  } else {
    madvise(mapping, size, MADV_DONTFORK);
    header = mapping;
  }
  close(file);
  return error;
}

static void open_record(void) {
  read_folder();
  has_given_up = !*folder;
  if (has_given_up) return;
  Header fresh = {.format = 1, .pid = getpid(), .started = now()};
  u64 size = sizeof fresh;
  fresh.resources = table_at(&size, sizeof(Resource), MOST_RESOURCES);
  fresh.launches = table_at(&size, sizeof(Launch), MOST_LAUNCHES);
  fresh.kernels = table_at(&size, sizeof(Kernel), KERNELS);
  fresh.names = table_at(&size, 1, NAME_BYTES);
  // Name 0 and kernel 0 stand for unknown ones.
  fresh.names.count = fresh.kernels.count = 1;
  memcpy(fresh.magic, "CUDAIREC", sizeof fresh.magic);
  memcpy(fresh.unseen, unseen, sizeof unseen);

  static char path[PATH_MAX + 32];
  snprintf(path, sizeof path, "%s/%u.record", folder, fresh.pid);
  int error = map_file(path, size);
  has_given_up = error != 0;
  if (!error) *header = fresh;
  else dprintf(2, "cudainfo: nothing is recorded, since %s cannot be made (%s).\n", path, strerror(error));
}

bool record_lock(void) {
  lock();
  if (!header && !has_given_up) {
    int before = errno, cancelling;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelling);
    open_record();
    pthread_setcancelstate(cancelling, NULL);
    errno = before;
  }
  if (header) return true;
  record_unlock();
  return false;
}

void *entry_at(const Table *table, u64 index) { return (char *)header + table->offset + index * table->entry_size; }

void publish(void *entry, const void *contents, size_t size) {
  u64 *words = entry, first;
  memcpy(&first, contents, sizeof first);
  __atomic_store_n(&words[size / sizeof first - 1], first, __ATOMIC_RELAXED);
  __atomic_thread_fence(__ATOMIC_RELEASE);
  memcpy(words + 1, (const char *)contents + sizeof first, size - 2 * sizeof first);
  __atomic_store_n(words, first, __ATOMIC_RELEASE);
}

u32 add_name(const char *name) {
  u64 offset = header->names.count, size = strlen(name) + 1;
  if (offset + size > header->names.capacity) return 0;
  memcpy(entry_at(&header->names, offset), name, size);
  __atomic_store_n(&header->names.count, offset + size, __ATOMIC_RELEASE);
  return offset;
}

void note_unseen(const char *name) {
  char word[80];
  snprintf(word, sizeof word, "%s ", name);
  lock();
  if (!strstr(unseen, word) && strlen(unseen) + strlen(word) < sizeof unseen) strcat(unseen, word);
  if (header) memcpy(header->unseen, unseen, sizeof unseen);
  record_unlock();
}
