// Gets between a program and the driver: by exported symbols, by dlsym and by cuGetProcAddress.
#include "hooks.h"

#include <dlfcn.h>
#include <string.h>

typedef void *Dlsym(void *handle, const char *name);
extern __attribute__((visibility("hidden"))) Hook *__start_cudainfo_hooks[], *__stop_cudainfo_hooks[];
#define EACH_HOOK(at) for (Hook **at = __start_cudainfo_hooks; at < __stop_cudainfo_hooks; at++)

PER_THREAD bool is_inside;
struct Driver driver;
static Dlsym *libc_dlsym, *next_dlsym;

// AddressSanitizer refuses to start behind a preloaded library, for fear that it replaces malloc. This one does not.
EXPORTED const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

// A sanitizer comes here before it is ready to have any of the C library's other functions called.
static void find_dlsym(void) {
  if (__atomic_load_n(&next_dlsym, __ATOMIC_ACQUIRE)) return;
#ifdef __x86_64__
  libc_dlsym = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
#else
  libc_dlsym = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.17");
#endif
  __atomic_store_n(&next_dlsym, libc_dlsym(RTLD_NEXT, "dlsym"), __ATOMIC_RELEASE);
}

// Never loads it. Threads that race here write the same values; a lock could deadlock with the dynamic linker's.
static void find_driver(void) {
  static bool is_found;
  if (__atomic_load_n(&is_found, __ATOMIC_ACQUIRE)) return;
  find_dlsym();
  void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (library) {
    EACH_HOOK(at) (*at)->own = libc_dlsym(library, (*at)->symbol);
#define FIND(function) driver.function = libc_dlsym(library, #function)
    FIND(cuArray3DGetDescriptor_v2);
    FIND(cuCtxGetCurrent), FIND(cuDevicePrimaryCtxGetState), FIND(cuFuncGetName), FIND(cuKernelGetName);
    FIND(cuMemGetAddressRange_v2), FIND(cuMemGetAllocationPropertiesFromHandle), FIND(cuMemHostGetDevicePointer_v2);
    FIND(cuPointerGetAttribute), FIND(cuStreamGetCtx), FIND(cuStreamGetFlags), FIND(cuStreamIsCapturing);
    __atomic_store_n(&is_found, true, __ATOMIC_RELEASE);
  }
  dlerror();
}

void *next_of(Hook *hook) {
  void *next = __atomic_load_n(&hook->next, __ATOMIC_ACQUIRE);
  if (next) return next;
  find_driver();
  // RTLD_NEXT does not reach a driver that came in with a Python module.
  if (!(next = libc_dlsym(RTLD_NEXT, hook->symbol))) next = hook->own;
  dlerror();
  __atomic_store_n(&hook->next, next, __ATOMIC_RELEASE);
  return next;
}

static Hook *hook_of(const char *symbol) {
  EACH_HOOK(at) if (!strcmp((*at)->symbol, symbol)) return *at;
  return NULL;
}

static bool is_ours(void *function) {
  Dl_info its, ours;
  return dladdr(function, &its) && dladdr(&driver, &ours) && its.dli_fbase == ours.dli_fbase;
}

static void *look_up_wrapped(void *handle, const char *symbol) {
  Hook *hook = hook_of(symbol);
  void *hidden = next_of(hook), *found = next_dlsym(handle, symbol);
  if (found && found == hook->own) return hook->handed_out;
  // Our own symbol must not pass for a driver that is not there. The second lookup fails, and sets dlerror.
  if (found && !hidden && is_ours(found)) found = libc_dlsym(RTLD_NEXT, symbol);
  __asm__ volatile("" : "+r"(found));  // No tail call, which would make RTLD_NEXT the caller's.
  return found;
}

__attribute__((used)) Dlsym *cudainfo_choose_dlsym(void *handle, const char *symbol) {
  find_dlsym();
  bool may_be_wrapped = handle != RTLD_NEXT && symbol && symbol[0] == 'c' && symbol[1] == 'u';
  return may_be_wrapped && hook_of(symbol) ? look_up_wrapped : next_dlsym;
}

// dlsym goes by its return address, so it has to be jumped to, which C cannot promise.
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

// The address tells which version of a function the driver chose, so no table of versions can be out of date.
static int hand_out(int status, const char *name, void **function) {
  if (status != SUCCESS || !function || !*function) return status;
  bool is_wanted = false;
  EACH_HOOK(at) {
    if (strcmp((*at)->name, name)) continue;
    is_wanted = true;
    if (*function == (*at)->own) *function = (*at)->handed_out;
  }
  if (is_wanted && !is_ours(*function)) note_unseen(name);
  return status;
}

static int get_address(Hook *hook, int (*call)(const char *, void **, int, u64), const char *name, void **function,
                       int version, u64 flags) {
  return hand_out(call(name, function, version, flags), name, function);
}
WRAP(cuGetProcAddress, , get_address, (const char *name, void **function, int version, u64 flags),
     (name, function, version, flags))

static int get_address_and_reason(Hook *hook, int (*call)(const char *, void **, int, u64, void *), const char *name,
                                  void **function, int version, u64 flags, void *reason) {
  return hand_out(call(name, function, version, flags, reason), name, function);
}
WRAP(cuGetProcAddress, _v2, get_address_and_reason,
     (const char *name, void **function, int version, u64 flags, void *reason), (name, function, version, flags, reason))
