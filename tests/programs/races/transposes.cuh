// Transposes.
#pragma once
#include "common.cuh"

// A block walks down a column of tiles and loads the next one while the last is being stored.
template <bool Fixed> __device__ void transpose_tiles(const int *in, int *out) {
  constexpr int SIDE = 64;
  __shared__ int tile[32][33];
  int x = threadIdx.x, left = blockIdx.x * 32;
  for (int top = 0; top < SIDE; top += 32) {
    for (int y = threadIdx.y; y < 32; y += 8) tile[y][x] = in[(top + y) * SIDE + left + x];  // races
    __syncthreads();
    for (int y = threadIdx.y; y < 32; y += 8) out[(left + y) * SIDE + top + x] = tile[x][y];  // races
    if (Fixed) __syncthreads();
  }
}
__global__ void transpose_tiles_racy(const int *in, int *out, int *state) { transpose_tiles<false>(in, out); }
__global__ void transpose_tiles_fixed(const int *in, int *out, int *state) { transpose_tiles<true>(in, out); }

// Mirrors the lower triangle. Tiles above the diagonal are skipped, but not the upper half of those on it.
template <bool Fixed> __device__ void transpose_mirror(const int *in, int *out) {
  constexpr int SIDE = 32;
  int row = blockIdx.y * 16 + threadIdx.y, column = blockIdx.x * 16 + threadIdx.x;
  if (Fixed ? column > row : blockIdx.x > blockIdx.y) return;
  int value = in[row * SIDE + column];
  out[row * SIDE + column] = value;  // races
  out[column * SIDE + row] = value;  // races
}
__global__ void transpose_mirror_racy(const int *in, int *out, int *state) { transpose_mirror<false>(in, out); }
__global__ void transpose_mirror_fixed(const int *in, int *out, int *state) { transpose_mirror<true>(in, out); }

// Turns coalesced loads into four neighbours a lane, with no barrier because the scratch is the warp's own.
template <bool Fixed> __device__ void transpose_warp(const int *in, int *out) {
  __shared__ int scratch[2][128];
  cg::thread_block_tile<32> warp = cg::tiled_partition<32>(cg::this_thread_block());
  int lane = warp.thread_rank(), *items = scratch[warp.meta_group_rank()];
  const int *source = in + global_thread() / 32 * 128;
  for (int k = 0; k < 4; ++k) items[k * 32 + lane] = source[k * 32 + lane];  // races
  if (Fixed) warp.sync();
  int digits = 0;
  for (int k = 0; k < 4; ++k) digits = digits * 10 + items[lane * 4 + k] % 10;  // races
  out[global_thread()] = digits;
}
__global__ void transpose_warp_racy(const int *in, int *out, int *state) { transpose_warp<false>(in, out); }
__global__ void transpose_warp_fixed(const int *in, int *out, int *state) { transpose_warp<true>(in, out); }
