// Keeps launches away from the start of a dump, where driver 580 can follow a null pointer in the launching thread.
// If it still does, that looks like the program's own crash, so it is named. Holding that thread hangs the process.
#include "driver.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

enum { NULL_PAGE = 4096 };
#define LONGEST_HOLD 3000000000ull  // Nanoseconds. A dump is under way within about 1 s, even on a shared GPU.

static struct sigaction earlier;

static bool is_debugged(void) {
  char status[1024] = "";
  int file = open("/proc/self/status", O_RDONLY | O_CLOEXEC);
  if (file >= 0) (void)!read(file, status, sizeof status - 1), close(file);
  return !strstr(status, "TracerPid:\t0\n");
}

// The dumper's first threads are the earliest sign of a dump. It starts the same ones for a debugger.
int start_dumpers_thread(pthread_t *thread, const pthread_attr_t *how, void *(*start)(void *), void *argument) {
  if (has_dumps && header && !is_inside && !has_dump_begun() && !is_debugged()) STORE(header->dump_began, now());
  // Before glibc 2.34, only the driver may have loaded the library that has it.
  return (pthread_create ?: driver.pthread_create)(thread, how, start, argument);
}

bool has_dump_begun(void) { return header && LOAD(header->dump_began); }

// The dump normally ends the process meanwhile.
void wait_out_dump(void) {
  while (has_dump_begun() && about_now() - LOAD(header->dump_began) < LONGEST_HOLD) nap();
}

static u64 pc_of(const ucontext_t *context) {
#ifdef __x86_64__
  return context->uc_mcontext.gregs[REG_RIP];
#else
  return context->uc_mcontext.pc;
#endif
}

// Takes no lock. A library's code lies before its dynamic section.
static bool is_in_dump_code(u64 pc) {
  for (const struct link_map *map = _r_debug.r_map; map; map = map->l_next)
    if (map->l_addr <= pc && pc < (u64)map->l_ld && strstr(map->l_name, DUMPER_NAME)) return true;
  return false;
}

static void on_segv(int number, siginfo_t *info, void *context) {
  if (info->si_code == SEGV_MAPERR && (u64)info->si_addr < NULL_PAGE && is_in_dump_code(pc_of(context))) {
    static const char said[] = "cudainfo: The driver has crashed in its code for GPU dumps, likely because a kernel "
                               "has just faulted; run the program again to get the dump.\n";
    (void)!write(STDERR_FILENO, said, sizeof said - 1);
  }
  bool is_handled = earlier.sa_handler != SIG_DFL;
  if (!is_handled || earlier.sa_flags & SA_RESETHAND) signal(number, SIG_DFL);
  // A fault comes again by itself, and so leaves a true core file.
  if (is_handled) earlier.sa_sigaction(number, info, context);
  else if (info->si_code <= 0) raise(number);
}

static void watch_for_dumps(Header *fresh) {
  static bool is_done;
  if (is_done || !is_glibc() || !has_dumps) return;
  is_done = true;
  if (sigaction(SIGSEGV, NULL, &earlier) || earlier.sa_handler == SIG_IGN) return;
  struct sigaction ours = earlier;
  ours.sa_sigaction = on_segv;
  ours.sa_flags = (earlier.sa_flags | SA_SIGINFO) & ~SA_RESETHAND;
  sigaction(SIGSEGV, &ours, NULL);
}
BEFORE_OPENING(watch_for_dumps)
