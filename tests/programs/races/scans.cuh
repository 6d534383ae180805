// Prefix sums.
#pragma once
#include "common.cuh"

// A scan in place needs two barriers a step: one more between reading a neighbour and being overwritten.
template <bool Fixed> __device__ void scan_in_place(const int *in, int *out) {
  __shared__ int sums[128];
  int t = threadIdx.x;
  sums[t] = in[global_thread()];
  __syncthreads();
  for (int distance = 1; distance < 128; distance *= 2) {
    int below = t >= distance ? sums[t - distance] : 0;  // races
    if (Fixed) __syncthreads();
    sums[t] += below;  // races
    __syncthreads();
  }
  out[global_thread()] = sums[t];
}
__global__ void scan_in_place_racy(const int *in, int *out, int *state) { scan_in_place<false>(in, out); }
__global__ void scan_in_place_fixed(const int *in, int *out, int *state) { scan_in_place<true>(in, out); }

// The last thread clears the root while thread 0 may still be adding to it.
template <bool Fixed> __device__ void scan_sweeps(const int *in, int *out) {
  __shared__ int tree[128];
  int t = threadIdx.x;
  tree[t] = in[global_thread()];
  for (int span = 1; span < 128; span *= 2) {
    __syncthreads();
    int right = (t + 1) * 2 * span - 1;
    if (right < 128) tree[right] += tree[right - span];  // races
  }
  if (Fixed) __syncthreads();
  if (t == 127) tree[127] = 0;  // races
  for (int span = 64; span > 0; span /= 2) {
    __syncthreads();
    int right = (t + 1) * 2 * span - 1;
    if (right < 128) {
      int left = tree[right - span];
      tree[right - span] = tree[right];
      tree[right] += left;
    }
  }
  __syncthreads();
  out[global_thread()] = tree[t];
}
__global__ void scan_sweeps_racy(const int *in, int *out, int *state) { scan_sweeps<false>(in, out); }
__global__ void scan_sweeps_fixed(const int *in, int *out, int *state) { scan_sweeps<true>(in, out); }

// Each block hands its running total to the next, but raises its flag before the total is there.
template <bool Fixed> __device__ void scan_chained(const int *in, int *out, int *state) {
  __shared__ int ticket, carried;
  volatile int *ready = state + 32;
  int *totals = state + 64, t = threadIdx.x;
  if (t == 0) ticket = atomicAdd(state, 1);  // so that a block only waits for one that has started
  __syncthreads();
  int part = ticket, i = part * 32 + t, sum = warp_scan(in[i]);
  if (t == 31) {
    int before = 0;
    if (part > 0) {
      while (!ready[part - 1]) {}
      __threadfence();
      before = totals[part - 1];  // races
    }
    if (!Fixed) ready[part] = 1;
    totals[part] = before + sum;  // races
    __threadfence();
    if (Fixed) ready[part] = 1;
    carried = before;
  }
  __syncthreads();
  out[i] = carried + sum;
}
__global__ void scan_chained_racy(const int *in, int *out, int *state) { scan_chained<false>(in, out, state); }
__global__ void scan_chained_fixed(const int *in, int *out, int *state) { scan_chained<true>(in, out, state); }

// Two passes in one cooperative launch, with only the block synchronised between them.
template <bool Fixed> __device__ void scan_grid(const int *in, int *out, int *state) {
  int i = global_thread(), warp = i / 32, sum = warp_scan(in[i]);
  if (i % 32 == 31) state[warp] = sum;  // races
  if (Fixed) cg::this_grid().sync();
  else cg::this_thread_block().sync();
  for (int earlier = 0; earlier < warp; ++earlier) sum += state[earlier];  // races
  out[i] = sum;
}
__global__ void scan_grid_racy(const int *in, int *out, int *state) { scan_grid<false>(in, out, state); }
__global__ void scan_grid_fixed(const int *in, int *out, int *state) { scan_grid<true>(in, out, state); }
