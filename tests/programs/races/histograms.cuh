// Histograms.
#pragma once
#include "common.cuh"

// The block's own bins are counted without an atomic.
template <bool Fixed> __device__ void histogram_count(const int *in, int *out) {
  __shared__ int bins[128];
  int t = threadIdx.x;
  bins[t] = 0;
  __syncthreads();
  for (int i = global_thread(); i < 1024; i += gridDim.x * blockDim.x) {
    if (Fixed) atomicAdd(&bins[in[i] / 8], 1);
    else ++bins[in[i] / 8];  // races
  }
  __syncthreads();
  atomicAdd(&out[t], bins[t]);
}
__global__ void histogram_count_racy(const int *in, int *out, int *state) { histogram_count<false>(in, out); }
__global__ void histogram_count_fixed(const int *in, int *out, int *state) { histogram_count<true>(in, out); }

// Counting starts before every bin has been cleared.
template <bool Fixed> __device__ void histogram_clear(const int *in, int *out) {
  __shared__ int bins[64];
  int t = threadIdx.x;
  if (t < 64) bins[t] = 0;  // races
  if (Fixed) __syncthreads();
  for (int i = global_thread(); i < 2048; i += gridDim.x * blockDim.x) atomicAdd(&bins[in[i] % 64], 1);  // races
  __syncthreads();
  if (t < 64) atomicAdd(&out[t], bins[t]);
}
__global__ void histogram_clear_racy(const int *in, int *out, int *state) { histogram_clear<false>(in, out); }
__global__ void histogram_clear_fixed(const int *in, int *out, int *state) { histogram_clear<true>(in, out); }

// Weights by distance from the origin, read out while other warps still add to them.
template <bool Fixed> __device__ void histogram_float(const int *in, int *out) {
  __shared__ float bins[48];
  int t = threadIdx.x, i = global_thread();
  if (t < 48) bins[t] = 0.0f;
  __syncthreads();
  float x = in[i] / 512.0f - 1.0f, y = in[3 * i + 1000] / 512.0f - 1.0f;
  int bin = min(static_cast<int>(sqrtf(x * x + y * y) * 33.0f), 47);
  float weight = (in[i + 4096] % 16 + 1) * 0.25f;  // quarters add up exactly in any order
  atomicAdd(&bins[bin], weight);  // races
  if (Fixed) __syncthreads();
  if (t < 48) out[blockIdx.x * 48 + t] = static_cast<int>(bins[t] * 4.0f);  // races
}
__global__ void histogram_float_racy(const int *in, int *out, int *state) { histogram_float<false>(in, out); }
__global__ void histogram_float_fixed(const int *in, int *out, int *state) { histogram_float<true>(in, out); }

// A copy for each warp keeps warps apart, but not two lanes that pick the same bin.
template <bool Fixed> __device__ void histogram_per_warp(const int *in, int *out) {
  __shared__ int copies[4][32];
  int lane = threadIdx.x % 32, *bins = copies[threadIdx.x / 32];
  bins[lane] = 0;
  __syncwarp();
  for (int i = global_thread(); i < 1024; i += gridDim.x * blockDim.x) {
    int bin = in[i] / 32;
    if (Fixed) {
      unsigned peers = __match_any_sync(ALL_LANES, bin);
      if (lane == __ffs(peers) - 1) bins[bin] += __popc(peers);
    } else {
      ++bins[bin];  // races
    }
    __syncwarp();
  }
  atomicAdd(&out[lane], bins[lane]);
}
__global__ void histogram_per_warp_racy(const int *in, int *out, int *state) { histogram_per_warp<false>(in, out); }
__global__ void histogram_per_warp_fixed(const int *in, int *out, int *state) { histogram_per_warp<true>(in, out); }
