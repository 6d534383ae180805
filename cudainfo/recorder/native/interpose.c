// Intercepts lookups of the driver's and NCCL's functions through dlsym and cuGetProcAddress.
// linked.c handles directly linked calls.
#include "hooks.h"

#include <string.h>

#ifdef __x86_64__
#define OLDEST_GLIBC "GLIBC_2.2.5"
#else
#define OLDEST_GLIBC "GLIBC_2.17"
#endif

typedef void *Dlsym(void *handle, const char *name);
extern __attribute__((visibility("hidden"))) Hook *__start_cudainfo_hooks[], *__stop_cudainfo_hooks[];
#define EACH_HOOK(at) for (Hook **at = __start_cudainfo_hooks; at < __stop_cudainfo_hooks; at++)

PER_THREAD bool is_inside;
struct Driver driver;
static Dlsym *libc_dlsym, *next_dlsym;
static bool has_started;

// AddressSanitizer refuses to start after a preloaded library, which might replace malloc. This one does not.
__attribute__((visibility("default"))) const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

// Sanitizers call dlsym before they are initialised, so no other C library function may be called here.
static void find_dlsym(void) {
  if (__atomic_load_n(&next_dlsym, __ATOMIC_ACQUIRE)) return;
  libc_dlsym = is_glibc() ? dlvsym(RTLD_NEXT, "dlsym", OLDEST_GLIBC) : exported_beside(dlopen, "dlsym");
  __atomic_store_n(&next_dlsym, libc_dlsym(RTLD_NEXT, "dlsym"), __ATOMIC_RELEASE);
}

void *look_up(void *library, const char *symbol) { return find_dlsym(), libc_dlsym(library, symbol); }

static bool is_nccl(const Hook *hook) { return *hook->symbol == 'n'; }

// Never loads the driver. Racing threads write the same values; a lock could deadlock with the dynamic linker's.
static void find_driver(void) {
  static bool is_found;
  if (__atomic_load_n(&is_found, __ATOMIC_ACQUIRE)) return;
  find_dlsym();
  void *library = dlopen(DRIVER_NAME, RTLD_LAZY | RTLD_NOLOAD);
  if (library) {
    EACH_HOOK(at) if (!is_nccl(*at)) (*at)->own = libc_dlsym(library, (*at)->symbol);
#define FIND(function, parameters) driver.function = libc_dlsym(library, #function);
    DRIVER_FUNCTIONS(FIND)
    __atomic_store_n(&is_found, true, __ATOMIC_RELEASE);
  }
  dlerror();
}

// A non-PIE program that takes a function's address has an undefined symbol at its PLT entry, which leads back here.
static bool is_defined_at(void *function) {
  Dl_info info;
  const ElfW(Sym) *symbol = NULL;
  if (!function || !dladdr1(function, &info, (void **)&symbol, RTLD_DL_SYMENT)) return false;
  return symbol && symbol->st_shndx != SHN_UNDEF;
}

bool find_next(Hook *hook) {
  if (hook->next) return true;
  find_driver();
  void *nccl = is_nccl(hook) ? dlopen(NCCL_NAME, RTLD_LAZY | RTLD_NOLOAD) : NULL;
  void *own = nccl ? libc_dlsym(nccl, hook->symbol) : is_nccl(hook) ? NULL : hook->own;
  if (own) {
    void *first = libc_dlsym(RTLD_DEFAULT, hook->symbol);
    hook->next = is_defined_at(first) ? first : own;
  }
  return hook->next;
}

Hook *hook_of(const char *symbol) {
  if (!(symbol[0] == 'c' && symbol[1] == 'u') && !(symbol[0] == 'n' && symbol[1] == 'c')) return NULL;
  EACH_HOOK(at) if (!strcmp((*at)->symbol, symbol)) return *at;
  return NULL;
}

static bool is_ours(void *function) {
  Dl_info its, ours;
  return dladdr(function, &its) && dladdr(&driver, &ours) && its.dli_fbase == ours.dli_fbase;
}

static void *wrapper_of(void *handle, const char *symbol) { return hook_of(symbol)->handed_out; }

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

// The returned address identifies the version that the driver chose, so no version table is needed.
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
     (const char *name, void **function, int version, u64 flags, void *reason),
     (name, function, version, flags, reason))
