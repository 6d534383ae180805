// Hooks for cuGetProcAddress, which hand out the wrappers.
#include "driver.h"

static bool is_ours(void *function) {
  Dl_info its, ours;
  return dladdr(function, &its) && dladdr(&driver, &ours) && its.dli_fbase == ours.dli_fbase;
}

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
