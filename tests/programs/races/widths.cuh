// Accesses of different widths that overlap in part. In the twins, threads share words but never bytes.
#pragma once
#include "common.cuh"

// Pads a text with whole words, the first of which also holds its last bytes.
template <bool Fixed> __device__ void width_padding(const int *in, int *out) {
  __shared__ unsigned words[32];
  unsigned char *text = reinterpret_cast<unsigned char *>(words);
  int t = threadIdx.x, length = 101 + blockIdx.x;
  if (t < length) text[t] = 'a' + in[global_thread()] % 26;  // races
  if (Fixed) {
    if (length + t < 128) text[length + t] = 0;
  } else {
    if (length / 4 + t < 32) words[length / 4 + t] = 0;  // races
  }
  __syncthreads();
  if (t < 32) out[blockIdx.x * 32 + t] = words[t];
}
__global__ void width_padding_racy(const int *in, int *out, int *state) { width_padding<false>(in, out); }
__global__ void width_padding_fixed(const int *in, int *out, int *state) { width_padding<true>(in, out); }

// Half the grid fills the low halves of 64-bit records and half the high ones; a wide store covers both.
template <bool Fixed> __device__ void width_halves(const int *in, int *out) {
  unsigned long long *records = reinterpret_cast<unsigned long long *>(out);
  int count = gridDim.x * blockDim.x / 2, i = global_thread() % count, value = in[global_thread()];
  if (global_thread() >= count) out[2 * i + 1] = value;  // races
  else if (Fixed) out[2 * i] = value;
  else records[i] = value;  // races
}
__global__ void width_halves_racy(const int *in, int *out, int *state) { width_halves<false>(in, out); }
__global__ void width_halves_fixed(const int *in, int *out, int *state) { width_halves<true>(in, out); }

// Reads eight flags at a time and masks off those of other warps, which is too late: they have been read.
template <bool Fixed> __device__ void width_flags(const int *in, int *out) {
  constexpr int PER_WARP = 28;
  __shared__ unsigned long long groups[4 * PER_WARP / 8];
  unsigned char *flags = reinterpret_cast<unsigned char *>(groups);
  int lane = threadIdx.x % 32, begin = threadIdx.x / 32 * PER_WARP, end = begin + PER_WARP, count = 0;
  if (lane < PER_WARP) flags[begin + lane] = in[global_thread()] > 400;  // races
  __syncwarp();
  if (lane != 0) return;
  if (Fixed) {
    for (int i = begin; i < end; ++i) count += flags[i];
  } else {
    for (int i = begin / 8 * 8; i < end; i += 8) {
      unsigned long long group = groups[i / 8];  // races
      if (i < begin) group >>= 8 * (begin - i);
      if (i + 8 > end) group <<= 8 * (i + 8 - end);
      count += __popcll(group);
    }
  }
  out[global_thread() / 32] = count;
}
__global__ void width_flags_racy(const int *in, int *out, int *state) { width_flags<false>(in, out); }
__global__ void width_flags_fixed(const int *in, int *out, int *state) { width_flags<true>(in, out); }
