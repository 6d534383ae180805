// Lets `cudainfo break` change a module before the driver loads it, and stop at one launch of many. A debugger puts
// breakpoints on two empty functions, and answers through their arguments and the kernel table. Without one, nothing happens.
#include "flush.h"

#include <stdlib.h>

// Nanoseconds. The time between two looks is capped, so that a stop in the debugger does not count.
#define LONGEST_WAIT 5000000000ull
enum { LONGEST_GAP = 2000000 };

#define WATCHED __attribute__((visibility("default"), noinline))
WATCHED void cudainfo_loading(Offer *offer) { __asm__ volatile("/* loading */" : : "r"(offer) : "memory"); }
WATCHED void cudainfo_launching(LaunchNotice *notice) { __asm__ volatile("/* launching */" : : "r"(notice) : "memory"); }

// The copy is never freed, since the driver may read it at any later time.
static const void *offered(const void *image) {
  KEEPING_ERRNO;
  Offer offer = {.image = (u64)image};
  cudainfo_loading(&offer);
  if (offer.size && (offer.copy = (u64)malloc(offer.size))) cudainfo_loading(&offer);
  return offer.is_written ? (void *)offer.copy : image;
}

// If the driver refuses the copy, the program gets what its own image gives.
#define WRAP_LOAD(name, parameters, ...)                                                    \
  static int name##_body(Hook *hook, int (*call) parameters, UNPACK parameters) {           \
    const void *copy = offered(image);                                                      \
    if (copy != image && call(made, copy, ##__VA_ARGS__) == SUCCESS) return SUCCESS;        \
    return call(made, image, ##__VA_ARGS__);                                                \
  }                                                                                         \
  WRAP(name, , name##_body, parameters, (made, image, ##__VA_ARGS__))
#define LOADED u64 *made, const void *image
#define OPTIONS void *options, void *values
WRAP_LOAD(cuModuleLoadData, (LOADED))
WRAP_LOAD(cuModuleLoadFatBinary, (LOADED))
WRAP_LOAD(cuModuleLoadDataEx, (LOADED, u32 count, OPTIONS), count, options, values)
WRAP_LOAD(cuLibraryLoadData, (LOADED, OPTIONS, u32 count, void *own_options, void *own_values, u32 own_count), options,
          values, count, own_options, own_values, own_count)

bool count_launch(const Launch *launch) {
  Kernel *kernel = entry_at(&header->kernels, launch->kernel);
  for (int axis = 0; axis < 3; axis++) {
    if (launch->grid[axis] > kernel->largest_grid[axis]) kernel->largest_grid[axis] = launch->grid[axis];
    if (launch->block[axis] > kernel->largest_block[axis]) kernel->largest_block[axis] = launch->block[axis];
  }
  Kernel *counter = kernel->counter ? entry_at(&header->kernels, kernel->counter) : NULL;
  bool is_due = counter && counter->left && !--counter->left;
  return ++kernel->launches == 1 || is_due;
}

// Gives up, since the stream's work may be waiting for this very thread.
static bool has_drained(const Context *context, u64 stream) {
  for (u64 waited = 0, last = now(); context && waited < LONGEST_WAIT; nap()) {
    if (is_idle(context, stream)) return true;
    u64 gap = now() - last;
    waited += gap < LONGEST_GAP ? gap : LONGEST_GAP, last += gap;
  }
  return false;
}

// The stream is empty around a launch that the debugger waits for, so that no other is taken for it.
void tell_of_launch(const Launch *launch, const Context *context, bool has_returned) {
  const Kernel *kernel = entry_at(&header->kernels, launch->kernel);
  bool is_drained = kernel->counter && has_drained(context, launch->stream_handle);
  cudainfo_launching(&(LaunchNotice){launch->kernel, has_returned, is_drained});
}
