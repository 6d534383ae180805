// Stencils.
#pragma once
#include "common.cuh"

// The halo is loaded after the barrier.
template <bool Fixed> __device__ void stencil_halo(const int *in, int *out) {
  constexpr int RADIUS = 3;
  __shared__ int line[128 + 2 * RADIUS];
  int t = threadIdx.x, i = global_thread() + RADIUS;
  line[t + RADIUS] = in[i];
  if (!Fixed) __syncthreads();
  if (t < RADIUS) {
    line[t] = in[i - RADIUS];  // races
    line[t + RADIUS + 128] = in[i + 128];  // races
  }
  if (Fixed) __syncthreads();
  int sum = 0;
  for (int k = 0; k <= 2 * RADIUS; ++k) sum += (k + 1) * line[t + k];  // races
  out[i] = sum;
}
__global__ void stencil_halo_racy(const int *in, int *out, int *state) { stencil_halo<false>(in, out); }
__global__ void stencil_halo_fixed(const int *in, int *out, int *state) { stencil_halo<true>(in, out); }

__device__ inline int flux(const int *in, int i) { return (in[i + 1] - in[i]) * 3; }

// Two kernels fused with a block barrier: the first thread of a block needs a flux from the block before.
template <bool Fixed> __device__ void stencil_fused(const int *in, int *out, int *state) {
  int i = global_thread(), here = flux(in, i);
  state[i] = here;  // races
  __syncthreads();
  if (i == 0) return;
  int left;
  if (Fixed && threadIdx.x == 0) left = flux(in, i - 1);
  else left = state[i - 1];  // races
  out[i] = in[i] + (here - left) / 8;
}
__global__ void stencil_fused_racy(const int *in, int *out, int *state) { stencil_fused<false>(in, out, state); }
__global__ void stencil_fused_fixed(const int *in, int *out, int *state) { stencil_fused<true>(in, out, state); }

// Tiles of 16 by 16 overlap by their aprons, and the threads of the apron store too.
template <bool Fixed> __device__ void stencil_apron(const int *in, int *out) {
  constexpr int PITCH = 32;
  __shared__ int tile[16][16];
  int x = threadIdx.x, y = threadIdx.y;
  int i = (blockIdx.y * 14 + y) * PITCH + blockIdx.x * 14 + x, value = in[i];
  tile[y][x] = value;
  __syncthreads();
  bool inner = x > 0 && x < 15 && y > 0 && y < 15;
  if (inner) value = (4 * value + tile[y - 1][x] + tile[y + 1][x] + tile[y][x - 1] + tile[y][x + 1]) / 8;
  if (inner || !Fixed) out[i] = value;  // races
}
__global__ void stencil_apron_racy(const int *in, int *out, int *state) { stencil_apron<false>(in, out); }
__global__ void stencil_apron_fixed(const int *in, int *out, int *state) { stencil_apron<true>(in, out); }
