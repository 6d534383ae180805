// The block that finishes last combines the results of all.
#pragma once
#include "common.cuh"

// Thread 0 reports the block as finished without waiting for the other threads' stores.
template <bool Fixed> __device__ void last_block_early(const int *in, int *out, int *state) {
  __shared__ bool last;
  int *partials = state + 32, t = threadIdx.x, sum = 0;
  for (int row = blockIdx.x; row < 16; row += gridDim.x) sum += in[row * blockDim.x + t];
  partials[global_thread()] = sum;  // races
  __threadfence();
  if (Fixed) __syncthreads();
  if (t == 0) last = DeviceAtomic(*state).fetch_add(1, cuda::memory_order_acq_rel) == gridDim.x - 1;
  __syncthreads();
  if (!last) return;
  sum = 0;
  for (int block = 0; block < gridDim.x; ++block) sum += partials[block * blockDim.x + t];  // races
  out[t] = sum;
}
__global__ void last_block_early_racy(const int *in, int *out, int *state) { last_block_early<false>(in, out, state); }
__global__ void last_block_early_fixed(const int *in, int *out, int *state) { last_block_early<true>(in, out, state); }

// Without fences the counter orders nothing. The store is always issued before the load, yet may not be seen by it.
template <bool Fixed> __device__ void last_block_fence(const int *in, int *out, int *state) {
  int *partials = state + 32, sum = warp_sum(in[global_thread()]);
  if (threadIdx.x != 0) return;
  partials[blockIdx.x] = sum;  // races
  if (Fixed) __threadfence();
  if (atomicAdd(state, 1) != gridDim.x - 1) return;
  if (Fixed) __threadfence();
  sum = 0;
  for (int block = 0; block < gridDim.x; ++block) sum += partials[block];  // races
  *out = sum;
}
__global__ void last_block_fence_racy(const int *in, int *out, int *state) { last_block_fence<false>(in, out, state); }
__global__ void last_block_fence_fixed(const int *in, int *out, int *state) { last_block_fence<true>(in, out, state); }
