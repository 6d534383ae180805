// One loop to a kernel. Those named waits_* can only end when another warp acts; those named works_* end by themselves.
#include <cuda/atomic>
#include <cuda/barrier>
#define KERNEL extern "C" __global__ void
__device__ __noinline__ int peek(volatile int *p) { return *p; }
__device__ __noinline__ void spin(volatile int *p) { while (*p == 0) {} }

KERNEL waits_volatile(volatile int *p) { while (*p == 0) {} }
KERNEL waits_wide(volatile long long *p, long long n) { while (*p >> 32 < n) {} }
KERNEL waits_float(volatile float *p) { while (*p * 2 < 1.5f) {} }
KERNEL waits_counting(volatile int *p) { int spins = 0; while (*p == 0) spins++; p[1] = spins; }
KERNEL waits_shared(int *p) {
  __shared__ volatile int flag;
  int spins = 0;
  if (p[threadIdx.x]) flag = 1;
  while (flag == 0) spins++;
  p[1] = spins;
}
// On sm_90 the address is in R0, which is also what the unused destination field of a comparison holds.
KERNEL waits_shared_per_thread() { extern __shared__ int flags[]; while (((volatile int *)flags)[threadIdx.x] == 0) {} }
KERNEL waits_lock(int *p) { while (atomicCAS(p, 0, 1) != 0) {} }
KERNEL waits_shared_lock(int *p) { __shared__ int lock; while (atomicExch(&lock, 1) != 0) {} }
KERNEL waits_ticket(int *p) { while (atomicAdd(p, 0) < 7) {} }
KERNEL waits_float_atomic(float *p) { while (atomicAdd(p, 0.f) < 7) {} }
KERNEL waits_acquire(cuda::atomic<int, cuda::thread_scope_device> *p) { while (!p->load(cuda::memory_order_acquire)) {} }
KERNEL waits_relaxed(cuda::atomic<int, cuda::thread_scope_block> *p) { while (!p->load(cuda::memory_order_relaxed)) {} }
KERNEL waits_sleeping(int *p) { while (__ldcg(p) == 0) __nanosleep(100); }
KERNEL waits_voting(volatile int *p) { while (__any_sync(~0u, p[threadIdx.x] == 0)) {} }
KERNEL waits_shuffling(volatile int *p) { while (__shfl_sync(~0u, *p, 0) == 0) {} }
KERNEL waits_through_a_call(int *p) { while (peek(p) == 0) {} }
KERNEL waits_in_a_call(int *p) { spin(p); }
KERNEL waits_through_a_pointer(int *p, int n) {
  int (*volatile read)(volatile int *) = peek;
  while (read(p) == n) {}
}
KERNEL waits_through_memory(volatile int *p, int n) {
  int seen[8] = {};
  for (int i = 0; seen[n] == 0; i++) seen[i % 8] = *p;
}
KERNEL waits_barrier(int *p) {
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::barrier<cuda::thread_scope_block> ready;
  ready.arrive_and_wait();
}

KERNEL works_storing(volatile int *p, int n) { for (int i = 0; i < n; i++) *p = i; }
KERNEL works_incrementing(volatile int *p, int n) { for (int i = 0; i < n; i++) p[threadIdx.x] += 1; }
KERNEL works_summing(volatile float *p, int n) { float sum = 0; for (int i = 0; i < n; i++) sum += p[i]; *p = sum; }
KERNEL works_histogram(int *bins, int *p, int n) { for (int i = 0; i < n; i++) atomicAdd(&bins[p[i] & 255], 1); }
KERNEL works_searching(int *p) { int i = 0; while (p[i]) i++; *p = i; }
KERNEL works_tiled(float *p, int n) {
  __shared__ float tile[64];
  for (int i = 0; i < n; i++) {
    tile[threadIdx.x] = p[i];
    __syncthreads();
    if (tile[i % 64] > 0) p[i] = 0;
    __syncthreads();
  }
}
