// Double buffers that are reused too early.
#pragma once
#include "common.cuh"

// One barrier a round is enough, but only ahead of the prefetch, which refills the buffer of the round before.
template <bool Fixed> __device__ void buffer_prefetch(const int *in, int *out) {
  constexpr int ROUNDS = 6;
  __shared__ int stage[2][128];
  const int *source = in + blockIdx.x * ROUNDS * 128;
  int t = threadIdx.x, sum = 0;
  stage[0][t] = source[t];
  for (int round = 0; round < ROUNDS; ++round) {
    if (Fixed) __syncthreads();
    if (round + 1 < ROUNDS) stage[(round + 1) % 2][t] = source[(round + 1) * 128 + t];  // races
    if (!Fixed) __syncthreads();
    for (int k = 1; k <= 4; ++k) sum += k * stage[round % 2][(t + 17 * k) % 128];  // races
  }
  out[global_thread()] = sum;
}
__global__ void buffer_prefetch_racy(const int *in, int *out, int *state) { buffer_prefetch<false>(in, out); }
__global__ void buffer_prefetch_fixed(const int *in, int *out, int *state) { buffer_prefetch<true>(in, out); }

__device__ inline void wait_for_count(volatile int *counter, int count) {
  while (*counter < count) {}
  __threadfence_block();
}
__device__ inline void announce_count(volatile int *counter, int count) {
  __syncwarp();
  __threadfence_block();
  if (threadIdx.x % 32 == 0) *counter = count;
}

// One warp fills slots for another, which gives each slot back before it has read it.
template <bool Fixed> __device__ void buffer_handoff(const int *in, int *out) {
  constexpr int ROUNDS = 6;
  __shared__ int slots[2][32];
  __shared__ volatile int filled, drained;
  int lane = threadIdx.x % 32;
  if (threadIdx.x == 0) {
    filled = 0;
    drained = 0;
  }
  __syncthreads();
  for (int round = 0; round < ROUNDS; ++round) {
    int i = (blockIdx.x * ROUNDS + round) * 32 + lane;
    if (threadIdx.x < 32) {
      wait_for_count(&drained, round - 1);
      slots[round % 2][lane] = in[i];  // races
      announce_count(&filled, round + 1);
    } else {
      wait_for_count(&filled, round + 1);
      if (!Fixed) announce_count(&drained, round + 1);
      out[i] = slots[round % 2][31 - lane];  // races
      if (Fixed) announce_count(&drained, round + 1);
    }
  }
}
__global__ void buffer_handoff_racy(const int *in, int *out, int *state) { buffer_handoff<false>(in, out); }
__global__ void buffer_handoff_fixed(const int *in, int *out, int *state) { buffer_handoff<true>(in, out); }
