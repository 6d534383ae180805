// Intercepts lookups of the driver's and NCCL's functions through dlsym. linked.c handles directly linked calls.
#include "linked.h"

static bool has_started;

// AddressSanitizer refuses to start after a preloaded library, which might replace malloc. This one does not.
__attribute__((visibility("default"))) const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

static void *wrapper_of(void *handle, const char *symbol) { return hook_of(symbol)->handed_out; }
static void *trampoline_of(void *handle, const char *symbol) { return watched(symbol, next_dlsym(handle, symbol)); }

// NCCL may be loaded under any name, so the first copy that is looked into is the one that lookups lead to.
static void adopt(Hook *hook, void *function) {
  void *earlier = NULL;
  if (function) __atomic_compare_exchange_n(&hook->own, &earlier, function, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  if (earlier && earlier != function) note_unseen(hook->name);
}

// dlsym usually follows dlopen, so this is where newly loaded libraries are noticed.
__attribute__((used)) Dlsym *cudainfo_choose_dlsym(void *handle, const char *symbol) {
  find_dlsym();
  if (handle == RTLD_NEXT || !symbol || !is_glibc()) return next_dlsym;
  note_handle(handle);
  if (__atomic_load_n(&has_started, __ATOMIC_RELAXED)) redirect_imports();
  Hook *hook = hook_of(symbol);
  if (!hook && may_communicate(symbol) && trampoline_of(handle, symbol)) return trampoline_of;
  if (hook) is_nccl(hook) ? adopt(hook, next_dlsym(handle, symbol)) : find_driver();
  return hook && hook->own && next_dlsym(handle, symbol) == hook->own ? wrapper_of : next_dlsym;
}

__attribute__((constructor)) static void start(void) {
  if (is_glibc()) redirect_imports();
  __atomic_store_n(&has_started, true, __ATOMIC_RELAXED);
}

// dlsym depends on its return address, so it needs a tail call, which C cannot guarantee.
__asm__(
    ".pushsection .text\n .globl dlsym\n .type dlsym, %function\n .p2align 4\n dlsym:\n .cfi_startproc\n"
#if defined __x86_64__
    " endbr64\n sub $24, %rsp\n .cfi_adjust_cfa_offset 24\n mov %rdi, (%rsp)\n mov %rsi, 8(%rsp)\n"
    " call cudainfo_choose_dlsym\n"
    " mov (%rsp), %rdi\n mov 8(%rsp), %rsi\n add $24, %rsp\n .cfi_adjust_cfa_offset -24\n jmp *%rax\n"
#elif defined __aarch64__
    " hint 34\n stp x29, x30, [sp, -32]!\n .cfi_adjust_cfa_offset 32\n .cfi_rel_offset x30, 8\n stp x0, x1, [sp, 16]\n"
    " bl cudainfo_choose_dlsym\n mov x16, x0\n"
    " ldp x0, x1, [sp, 16]\n ldp x29, x30, [sp], 32\n .cfi_adjust_cfa_offset -32\n .cfi_restore x30\n br x16\n"
#else
#error "the recorder supports x86-64 and AArch64 only"
#endif
    ".cfi_endproc\n .size dlsym, . - dlsym\n .popsection");
