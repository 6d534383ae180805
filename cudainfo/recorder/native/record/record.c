// Creates the record file on first use. It is a shared mapping, so its contents survive a crash of the process.
#include "record.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum { KERNELS = 1 << 13, NAME_BYTES = 1 << 21, SPINS = 200 };
enum { FRAMES = 1 << 17, CODES_KEPT = 1 << 13, TEXT_BYTES = 1 << 21, CAPTURES_KEPT = 1 << 13 };
enum { MOST_COMMUNICATORS = 1024, ARGUMENT_BYTES = 1 << 20 };

extern __attribute__((visibility("hidden"))) Opener *__start_cudainfo_openers[], *__stop_cudainfo_openers[];
extern __attribute__((visibility("hidden"))) Opener *__start_cudainfo_opened[], *__stop_cudainfo_opened[];

Header *header;
bool has_dumps;
static bool has_given_up, has_parents_items;
static char folder[PATH_MAX], unseen[sizeof header->unseen];
static bool is_locked;

struct Checks checks;
static union { GuardCoverage guard; NanCoverage nan; Progress progress; } uncounted;
Progress *progress = &uncounted.progress;
GuardCoverage *guard_coverage = &uncounted.guard;
NanCoverage *nan_coverage = &uncounted.nan;

// A signal handler cannot deadlock on it: a thread that holds it is inside a wrapper, which lets nested calls pass.
// Not a mutex: unlocking one waits for all earlier writes, which is a large part of the cost of recording a launch.
static void lock(void) {
  for (int tries = 0; __atomic_exchange_n(&is_locked, true, __ATOMIC_ACQUIRE); tries++)
    if (tries >= SPINS) nap();
  taken(&is_locked);
}

void record_unlock(void) {
  giving_up(&is_locked);
  __atomic_store_n(&is_locked, false, __ATOMIC_RELEASE);
}

// After fork the lock may be held and the tables half written, so the child starts a record of its own.
// Nothing is allocated yet, since the program's allocator may not have had its own turn.
static void after_fork(void) {
  is_locked = false;
  has_parents_items |= header != NULL;
  header = NULL;
  guard_coverage = &uncounted.guard, nan_coverage = &uncounted.nan, progress = &uncounted.progress;
}

// Runs at load time, because a program that sets its title wipes its environment.
static void read_folder(void) {
  const char *stated = getenv("CUDAINFO_RECORD_FOLDER");
  if (!*folder && stated && strlen(stated) < sizeof folder) strcpy(folder, stated);
}

// Another library's constructor can look the driver up before ours has run, so this is also called then.
void read_checks(void) {
  static bool is_read;
  if (__atomic_exchange_n(&is_read, true, __ATOMIC_RELAXED)) return;
  const char *guard = getenv("CUDAINFO_GUARD") ?: "", *nan = getenv("CUDAINFO_NAN") ?: "";
  checks.guard = !strcmp(guard, "end") ? GUARDS_END : !strcmp(guard, "start") ? GUARDS_START : 0;
  checks.nan = !strcmp(nan, "nan") ? SEEKS_NAN : !strcmp(nan, "inf") ? SEEKS_INFINITY : 0;
  if (getenv("CUDAINFO_IGNORE")) checks.ignored = strdup(getenv("CUDAINFO_IGNORE"));
}

const char *record_folder(void) { return folder; }

static u64 loaded;  // A forked child keeps its parent's, as it keeps the code that was read since.

__attribute__((constructor)) static void start(void) {
  loaded = now();
  read_folder(), read_checks();
  at_fork(NULL, NULL, after_fork);
}

static Table table_at(u64 *end, u32 entry_size, u32 capacity) {
  Table table = {*end, entry_size, capacity, 0};
  *end += (u64)entry_size * capacity;
  return table;
}

static int map_record(int file, u64 size, int flags) {
  void *mapping = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, file, 0);
  if (mapping == MAP_FAILED) return errno;
  madvise(mapping, size, MADV_DONTFORK);
  header = mapping;
  return 0;
}

// Returns an errno. Space is reserved now, since writing to a mapping on a full disk raises SIGBUS.
static int map_file(const char *path, u64 size) {
  struct rlimit limit;
  if (!getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur < size) return EFBIG;
  unlink(path);
  int file = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (file < 0) return errno;
  int error = posix_fallocate(file, 0, size) ?: map_record(file, size, MAP_SHARED);
  if (error) unlink(path);
  close(file);
  return error;
}

void *add_block(enum Block kind, u64 size) {
  u64 offset = (header->names.count + 7) & ~7ull;
  header->names.count = offset + size;
  Resource resource = {.serial = 1, .kind = BLOCK, .flags = OUTLIVES_CONTEXT, .handle = kind, .values = {offset, size}};
  publish(entry_at(&header->resources, header->resources.count++), &resource, sizeof resource);
  return entry_at(&header->names, offset);
}

static void add_counters(Header *opened) {
  if (checks.guard) guard_coverage = add_block(GUARD_CHECK, sizeof *guard_coverage);
  if (checks.nan) nan_coverage = add_block(NAN_CHECK, sizeof *nan_coverage);
}
AFTER_OPENING(add_counters)

static void open_record(void) {
  read_folder(), read_checks();
  if (has_parents_items) items_forget(), has_parents_items = false;
  Header fresh = {.format = FORMAT, .pid = getpid(), .started = loaded ?: now()};
  has_dumps = asks_for_dumps(environ);
  for (Opener **each = __start_cudainfo_openers; each < __stop_cudainfo_openers; each++) (*each)(&fresh);
  u64 size = sizeof fresh;
  fresh.resources = table_at(&size, sizeof(Resource), MOST_RESOURCES);
  fresh.launches = table_at(&size, sizeof(Launch), MOST_LAUNCHES);
  fresh.kernels = table_at(&size, sizeof(Kernel), KERNELS);
  fresh.names = table_at(&size, 1, NAME_BYTES);
  fresh.frames = table_at(&size, sizeof(Frame), FRAMES);
  fresh.codes = table_at(&size, sizeof(Code), CODES_KEPT);
  fresh.texts = table_at(&size, 1, TEXT_BYTES);
  fresh.captures = table_at(&size, sizeof(Capture), CAPTURES_KEPT);
  fresh.communicators = table_at(&size, sizeof(Communicator), MOST_COMMUNICATORS);
  fresh.collectives = table_at(&size, sizeof(Collective), MOST_COLLECTIVES);
  fresh.arguments = table_at(&size, 1, ARGUMENT_BYTES);
  fresh.captured_arguments = table_at(&size, 1, ARGUMENT_BYTES);
  fresh.tensors = table_at(&size, sizeof(Tensor), MOST_TENSORS);
  // Entry 0 of these stands for an unknown one.
  fresh.names.count = fresh.kernels.count = fresh.frames.count = fresh.codes.count = 1;
  memcpy(fresh.magic, "CUDAIREC", sizeof fresh.magic);
  memcpy(fresh.unseen, unseen, sizeof unseen);

  static char path[PATH_MAX + 32];
  snprintf(path, sizeof path, "%s/%u.record", folder, fresh.pid);
  int error = *folder ? map_file(path, size) : 0;
  if (error) dprintf(2, "cudainfo: nothing is recorded, since %s cannot be made (%s).\n", path, strerror(error));
  // Flushing needs to know of the launches, so it gets a record that nobody can read.
  if (!header && has_dumps) map_record(-1, size, MAP_PRIVATE | MAP_ANONYMOUS);
  has_given_up = !header;
  if (!header) return;
  *header = fresh;
  for (Opener **each = __start_cudainfo_opened; each < __stop_cudainfo_opened; each++) (*each)(header);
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

u32 append_entry(Table *table, const void *contents) {
  u64 index = table->count;
  memcpy(entry_at(table, index), contents, table->entry_size);
  __atomic_store_n(&table->count, index + 1, __ATOMIC_RELEASE);
  return index;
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
