// Kernels whose results test_model_gpu.py knows. `t` is the thread's place in its block, and `g` that in the grid.
#include <cooperative_groups.h>
#include <cuda_fp16.h>

#define KERNEL(name) __global__ void name(const int *in, int *out, int *state)
#define t ((int)threadIdx.x)
#define g ((int)(blockIdx.x * blockDim.x) + t)

__device__ int base = 5;
__constant__ int table[4] = {3, 1, 4, 1};
__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

KERNEL(reverse) {
  __shared__ int tile[64];
  tile[t] = in[g];
  __syncthreads();
  out[g] = tile[63 - t];  // after the barrier
}

KERNEL(calls) {
  volatile short list[8];
  for (int at = 0; at < 8; at++) list[at] = -at;
  out[g] = fibonacci(in[g] % 7) + list[t % 8] + base * table[t % 4] + in[g] / (t + 1);
}

KERNEL(atomics) {
  __shared__ int most;
  __shared__ float sum;
  if (t == 0) most = -1000, sum = 0;
  __syncthreads();
  atomicMax(&most, -in[g]);
  atomicAdd(&sum, in[g] * 0.5f);
  atomicInc((unsigned *)state, 9);
  cooperative_groups::this_grid().sync();
  out[g] = most + (int)(2 * sum) + state[0];
}

KERNEL(lock) {
  if (t % 8 == 0) {
    while (atomicCAS(state, 0, 1)) {}
    *(volatile int *)out += in[g];
    atomicExch(state, 0);
  }
}

KERNEL(lanes) {
  int v = in[g];
  int sum = __popc(__ballot_sync(~0u, v & 1)) + __popc(__match_any_sync(~0u, v & 3)) + __reduce_max_sync(~0u, v);
  sum += __shfl_up_sync(~0u, v, 1, 8) + __clz(v) + __syncthreads_count(v > 500);
  if (t & 1) sum += __shfl_xor_sync(~0u, v, 1);
  else sum -= __shfl_xor_sync(~0u, 2 * v, 1);
  out[g] = sum;
}

KERNEL(floats) {
  float x = __half2float(__float2half(in[g] * 0.25f));
  out[g] = __float_as_int(t < 32 ? sqrtf(x) / (t - 7.5f) : fmaxf(floorf(x), 9) + (int)(expf(x / 64) + 0.5f));
}

KERNEL(stray) { out[g + 1] = 1; }
KERNEL(doubles) { out[g] = in[g] * 0.3; }
KERNEL(endless) { while (!*(volatile int *)state) {} }
