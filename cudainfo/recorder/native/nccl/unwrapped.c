// Marks a gap in the record when the program calls a function of NCCL's that has no hook and may communicate.
// Only a call counts, since PyTorch imports and vLLM looks up many that they never call. The signature is unknown,
// so the call goes through a trampoline that keeps every argument where it is.
#include "nccl.h"

#define TRAMPOLINES 128
#define TRAMPOLINE_SIZE 16
#define TEXT_OF(number) #number
#define TEXT(number) TEXT_OF(number)

// The starts of the names of those that involve no other rank, or that only end a communicator.
static const char *const local_names[] = {
    "Get", "Param", "Team", "Mem", "RedOp", "Win", "ResetDebug", "SetEncryption", "GroupStart", "GroupSimulateEnd",
    "CommCount", "CommCuDevice", "CommUserRank", "CommGetAsyncError", "CommQueryProperties", "CommMemStats",
    "CommDump", "CommRegister", "CommDeregister", "CommWindowDeregister", "CommFinalize", "DevCommDestroy"};

static struct { void *function; char name[64]; bool is_noted; } targets[TRAMPOLINES];
static u32 target_count;
extern __attribute__((visibility("hidden"))) char cudainfo_trampolines[];

// Each function also has a name with a p, by which profilers call it.
bool may_communicate(const char *symbol) {
  symbol += *symbol == 'p';
  if (*symbol != 'n' || strncmp(symbol, "nccl", 4)) return false;
  for (size_t at = 0; at < sizeof local_names / sizeof *local_names; at++)
    if (!strncmp(symbol + 4, local_names[at], strlen(local_names[at]))) return false;
  return true;
}

// NCCL's plugins have symbols of that prefix too, most of them data.
static bool is_nccls_function(void *function) {
  Dl_info its, nccls;
  const ElfW(Sym) *symbol = NULL;
  if (!function || !dladdr1(function, &its, (void **)&symbol, RTLD_DL_SYMENT)) return false;
  if (!symbol || ELF64_ST_TYPE(symbol->st_info) != STT_FUNC) return false;
  void *library = dlopen(its.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  bool is_nccl = library && dladdr(look_up(library, "ncclCommCount"), &nccls) && nccls.dli_fbase == its.dli_fbase;
  if (library) dlclose(library);
  dlerror();
  return is_nccl;
}

void *watched(const char *symbol, void *function) {
  if (!is_nccls_function(function)) return NULL;
  u32 at = 0;
  while (at < TRAMPOLINES && __atomic_load_n(&targets[at].function, __ATOMIC_ACQUIRE) != function) at++;
  if (at == TRAMPOLINES) {
    if ((at = __atomic_fetch_add(&target_count, 1, __ATOMIC_RELAXED)) >= TRAMPOLINES) return note_unseen(symbol), NULL;
    strncpy(targets[at].name, symbol, sizeof targets[at].name - 1);
    __atomic_store_n(&targets[at].function, function, __ATOMIC_RELEASE);
  }
  return cudainfo_trampolines + at * TRAMPOLINE_SIZE;
}

// Returns the function to go on to. A profiler's call from within a hook has been recorded already.
__attribute__((used)) void *cudainfo_note_call(u32 at) {
  KEEPING_ERRNO;
  if (!is_in_nccl && !is_inside && !__atomic_exchange_n(&targets[at].is_noted, true, __ATOMIC_RELAXED)) {
    INSIDE;
    note_unseen(targets[at].name);
  }
  return targets[at].function;
}

// Each trampoline passes its number to the common part, which saves the argument registers around the call.
__asm__(
    ".pushsection .text\n .p2align 4\n .globl cudainfo_trampolines\n .hidden cudainfo_trampolines\n"
    "cudainfo_trampolines:\n .cfi_startproc\n .set .Lnumber, 0\n .rept " TEXT(TRAMPOLINES) "\n"
#if defined __x86_64__
    " endbr64\n mov $.Lnumber, %r11d\n jmp 1f\n"
#else
    " hint 34\n mov w17, .Lnumber\n b 1f\n"
#endif
    " .balign " TEXT(TRAMPOLINE_SIZE) "\n .set .Lnumber, .Lnumber + 1\n .endr\n 1:\n"
#if defined __x86_64__
    " .irp name, rdi, rsi, rdx, rcx, r8, r9, rax\n push %\\name\n .cfi_adjust_cfa_offset 8\n .endr\n"
    " sub $128, %rsp\n .cfi_adjust_cfa_offset 128\n"
    " .irp n, 0, 1, 2, 3, 4, 5, 6, 7\n movups %xmm\\n, 16 * \\n(%rsp)\n .endr\n"
    " mov %r11d, %edi\n call cudainfo_note_call\n mov %rax, %r11\n"
    " .irp n, 0, 1, 2, 3, 4, 5, 6, 7\n movups 16 * \\n(%rsp), %xmm\\n\n .endr\n"
    " add $128, %rsp\n .cfi_adjust_cfa_offset -128\n"
    " .irp name, rax, r9, r8, rcx, rdx, rsi, rdi\n pop %\\name\n .cfi_adjust_cfa_offset -8\n .endr\n"
    " jmp *%r11\n"
#else
    " sub sp, sp, 208\n .cfi_adjust_cfa_offset 208\n str x30, [sp, 72]\n .cfi_rel_offset x30, 72\n"
    " .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8\n str x\\n, [sp, 8 * \\n]\n .endr\n"
    " .irp n, 0, 1, 2, 3, 4, 5, 6, 7\n str q\\n, [sp, 80 + 16 * \\n]\n .endr\n"
    " mov w0, w17\n bl cudainfo_note_call\n mov x16, x0\n"
    " .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8\n ldr x\\n, [sp, 8 * \\n]\n .endr\n"
    " .irp n, 0, 1, 2, 3, 4, 5, 6, 7\n ldr q\\n, [sp, 80 + 16 * \\n]\n .endr\n"
    " ldr x30, [sp, 72]\n .cfi_restore x30\n add sp, sp, 208\n .cfi_adjust_cfa_offset -208\n br x16\n"
#endif
    ".cfi_endproc\n .popsection");
