// Loops over several lines. A comment gives the activity of lanes in each, on the line where they are to be placed.
#include <cuda/atomic>
#define KERNEL extern "C" __global__ void
__device__ __forceinline__ bool gave_up(volatile int *flag, int &spins) {
  if (++spins < 1000) return false;
  spins = 0;
  return *flag;
}
KERNEL with_abort(volatile int *p, int step) {
  int spins = 0, seen = 0;
  while (seen < step) {  // polling
    seen = p[0];
    if (gave_up(p + 1, spins)) break;
  }
  p[2] = seen;
}
KERNEL with_back_off(volatile int *p) {
  while (*p == 0) {  // polling
    long long start = clock64();
    while (clock64() - start < 1000) {}
  }
}
KERNEL in_library(cuda::atomic<int, cuda::thread_scope_device> *p) {
  while (p->load(cuda::memory_order_acquire) == 0) {  // polling
    __nanosleep(100);
  }
}
KERNEL whole_block(volatile int *p) {
  int done;
  do {
    done = __syncthreads_or(*p);
  } while (!done);  // polling
}
KERNEL endless(int *p, unsigned n) {
  unsigned i = threadIdx.x;
#pragma unroll 1
  while (i != n) {  // looping
    p[i % 8] = i;
    i = i * 3 + 2;
  }
}
KERNEL from_a_queue(int *p, float *out, int n) {
  int item;
  while ((item = atomicAdd(p, 1)) < n) {  // looping
    out[item] = item;
  }
}
KERNEL in_rounds(volatile int *p, int *out, int n) {
  int round = 0;
#pragma unroll 1
  do {
    while (*p <= round) {}  // polling
    if (threadIdx.x < 7) out[round] = 1;
  } while (++round < n);  // looping
}
KERNEL over_peers(volatile int *flags, int peers) {
  int missing;
  do {
    missing = 0;
    for (int peer = 0; peer < peers; peer++) missing += flags[peer] == 0;
  } while (missing);  // polling
}
KERNEL with_heartbeats(volatile int *p, int n) {
#pragma unroll 1
  for (int step = 0; step < n; step++) {  // looping
    while (p[0] <= step) p[2] = step;  // looping
    while (p[1] <= step) p[3] = step;  // looping
  }
}
KERNEL summing_a_queue(int *p, float *out, int n) {
  float sum = 0;
  for (int item; (item = atomicAdd(p, 1)) < n;) sum += item;  // polling
  *out = sum;
}
