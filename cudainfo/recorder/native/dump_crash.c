// Driver 580 can follow a null pointer in a thread that launches just as a fault's dump begins.
// That looks like the program's own crash, so it is named. Holding the thread instead only makes the process hang.
#include "hooks.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

enum { NULL_PAGE = 4096 };
static struct sigaction earlier;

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
    if (map->l_addr <= pc && pc < (u64)map->l_ld && strstr(map->l_name, "libcudadebugger.so")) return true;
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

void watch_for_dump_crash(void) {
  static bool is_done;
  if (is_done || !is_glibc() || !getenv("CUDA_ENABLE_COREDUMP_ON_EXCEPTION")) return;
  is_done = true;
  if (sigaction(SIGSEGV, NULL, &earlier) || earlier.sa_handler == SIG_IGN) return;
  struct sigaction ours = earlier;
  ours.sa_sigaction = on_segv;
  ours.sa_flags = (earlier.sa_flags | SA_SIGINFO) & ~SA_RESETHAND;
  sigaction(SIGSEGV, &ours, NULL);
}
