// Clocks, and reading the process's own memory and environment.
#include "base.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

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

// These use raw system calls, which are no cancellation points and which no sanitizer intercepts.
void nap(void) {
  KEEPING_ERRNO;
  syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &(struct timespec){0, 10000}, NULL);
}

bool peek(u64 address, u64 *value) {
  KEEPING_ERRNO;
  int ends[2];
  if (syscall(SYS_pipe2, ends, O_CLOEXEC | O_NONBLOCK)) return false;
  bool is_read = syscall(SYS_write, ends[1], address, 8) == 8 && syscall(SYS_read, ends[0], value, 8) == 8;
  syscall(SYS_close, ends[0]), syscall(SYS_close, ends[1]);
  return is_read;
}

const char *value_in(char *const *environment, const char *start) {
  for (; environment && *environment; environment++)
    if (!strncmp(*environment, start, strlen(start))) return *environment + strlen(start);
  return NULL;
}

bool asks_for_dumps(char *const *environment) {
  const char *stated = value_in(environment, "CUDA_ENABLE_COREDUMP_ON_EXCEPTION=");
  return stated ? *stated && *stated != '0' : value_in(environment, "CUDA_COREDUMP_FILE=") != NULL;
}
