// Pieces that several families use. None of them takes part in a race.
#pragma once
#include <cooperative_groups.h>
#include <cuda/atomic>

namespace cg = cooperative_groups;
using DeviceAtomic = cuda::atomic_ref<int, cuda::thread_scope_device>;

constexpr unsigned ALL_LANES = 0xffffffffu;

__device__ inline int global_thread() { return blockIdx.x * blockDim.x + threadIdx.x; }

// Every lane gets the sum.
__device__ inline int warp_sum(int value) {
  for (int mask = 16; mask > 0; mask /= 2) value += __shfl_xor_sync(ALL_LANES, value, mask);
  return value;
}

// Inclusive prefix sum, for one-dimensional blocks.
__device__ inline int warp_scan(int value) {
  for (int distance = 1; distance < 32; distance *= 2) {
    int below = __shfl_up_sync(ALL_LANES, value, distance);
    if (threadIdx.x % 32 >= distance) value += below;
  }
  return value;
}
