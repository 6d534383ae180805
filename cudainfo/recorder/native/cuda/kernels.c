// The kernel table, with one entry per name, or for Triton per name and configuration.
#include "driver.h"

enum { LONGEST_KEY = 4096, NOT_FOUND = 500 };

static u32 kernel_named(const char *name, Text key) {
  Table *kernels = &header->kernels, *names = &header->names;
  // A long autotuning must leave room for the names of other kernels.
  bool has_room = kernels->count < kernels->capacity / 2 && names->count < names->capacity / 2;
  if (key.width != 1 || key.size > LONGEST_KEY || !has_room) key = (Text){"", 0, 1};
  u64 hash = mix_bytes(mix_bytes(0, name, strlen(name)), key.bytes, key.size);
  Item *item = kernels->count < kernels->capacity ? item_add(KERNEL_NAMES, 0, hash) : item_find(KERNEL_NAMES, 0, hash);
  if (item && !item->value) {
    Kernel *kernel = entry_at(kernels, kernels->count);
    kernel->name = add_name(name), kernel->configuration = key.size ? add_name(key.bytes) : 0;
    item->value = kernels->count++;
  }
  return item ? item->value : 0;
}

Launchable launchable(u64 function) {
  Item *item = item_find(FUNCTIONS, 0, function);
  if (item) return (Launchable){item->value, (const Parameters *)item->extra[0]};
  bool is_function = item_find(CUFUNCTIONS, 0, function);
  record_unlock();
  const char *name = NULL;
  bool is_kernel = !is_function && ASK(cuKernelGetName, &name, function);
  bool is_named = is_kernel || ASK(cuFuncGetName, &name, function);
  const Parameters *layout = is_named ? parameters_of(function, is_kernel) : NULL;
  Text key = triton_key();
  record_lock();
  u32 kernel = is_named && name ? kernel_named(name, key) : 0;
  if ((item = item_add(FUNCTIONS, 0, function))) item->value = kernel, item->extra[0] = (u64)layout;
  return (Launchable){kernel, layout};
}

// A launch takes a CUfunction or a CUkernel, and each has its own name query.
static int found_code(int status, const u64 *handles, u32 count, bool is_function) {
  if (status != SUCCESS || !record_lock()) return status;
  for (u32 at = 0; at < count; at++)
    if (is_function) item_add(CUFUNCTIONS, 0, handles[at]);
    else item_remove(CUFUNCTIONS, 0, handles[at]);
  record_unlock();
  return status;
}

// The runtime looks a kernel up at its first launch. If that fails, no launch of it reaches the driver.
static int looked_up(const Hook *hook, int status, const char *name) {
  if (status == SUCCESS || status == NOT_FOUND || !name || !record_lock()) return status;
  Launch launch = {.kernel = kernel_named(name, (Text){0})};
  record_unlock();
  return launch_ended(hook, status, &launch, 0), status;
}

static int get_function(Hook *hook, int (*call)(u64 *, u64, const char *), u64 *function, u64 module,
                        const char *name) {
  return found_code(looked_up(hook, call(function, module, name), name), function, 1, true);
}
WRAP(cuModuleGetFunction, , get_function, (u64 *function, u64 module, const char *name), (function, module, name))

static int list_functions(Hook *hook, int (*call)(u64 *, u32, u64), u64 *functions, u32 count, u64 module) {
  return found_code(call(functions, count, module), functions, count, true);
}
WRAP(cuModuleEnumerateFunctions, , list_functions, (u64 *functions, u32 count, u64 module), (functions, count, module))

static int function_of_kernel(Hook *hook, int (*call)(u64 *, u64), u64 *function, u64 kernel) {
  return found_code(call(function, kernel), function, 1, true);
}
WRAP(cuKernelGetFunction, , function_of_kernel, (u64 *function, u64 kernel), (function, kernel))

// The function is the first member of a node's parameters.
static int function_of_node(Hook *hook, int (*call)(u64, u64 *), u64 node, u64 *parameters) {
  return found_code(call(node, parameters), parameters, 1, true);
}
WRAP(cuGraphKernelNodeGetParams, , function_of_node, (u64 node, u64 *parameters), (node, parameters))
WRAP(cuGraphKernelNodeGetParams, _v2, function_of_node, (u64 node, u64 *parameters), (node, parameters))

static int get_kernel(Hook *hook, int (*call)(u64 *, u64, const char *), u64 *kernel, u64 library, const char *name) {
  return found_code(looked_up(hook, call(kernel, library, name), name), kernel, 1, false);
}
WRAP(cuLibraryGetKernel, , get_kernel, (u64 *kernel, u64 library, const char *name), (kernel, library, name))

static int unload(Hook *hook, int (*call)(u64), u64 code) {
  if (record_lock()) items_remove(FUNCTIONS, NULL, 0), record_unlock();
  return call(code);
}
WRAP(cuModuleUnload, , unload, (u64 code), (code))
WRAP(cuLibraryUnload, , unload, (u64 code), (code))
