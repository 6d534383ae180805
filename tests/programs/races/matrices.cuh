// Matrices in tiles and rows.
#pragma once
#include "common.cuh"

// The next pair of tiles is loaded while slower warps still multiply the last.
template <bool Fixed> __device__ void matrix_multiply(const int *in, int *out) {
  constexpr int SIDE = 32, DEPTH = 48;
  __shared__ int a[16][16], b[16][16];
  int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x, sum = 0;
  for (int start = 0; start < DEPTH; start += 16) {
    a[y][x] = in[row * DEPTH + start + x];  // races
    b[y][x] = in[SIDE * DEPTH + (start + y) * SIDE + column];  // races
    __syncthreads();
    for (int k = 0; k < 16; ++k) sum += a[y][k] * b[k][x];  // races
    if (Fixed) __syncthreads();
  }
  out[row * SIDE + column] = sum;
}
__global__ void matrix_multiply_racy(const int *in, int *out, int *state) { matrix_multiply<false>(in, out); }
__global__ void matrix_multiply_fixed(const int *in, int *out, int *state) { matrix_multiply<true>(in, out); }

// The guard tests the flat index only, so tiles that hang over the right edge wrap into the next row.
template <bool Fixed> __device__ void matrix_ragged(const int *in, int *out) {
  constexpr int ROWS = 14, COLUMNS = 30;
  int row = blockIdx.y * 8 + threadIdx.y, column = blockIdx.x * 16 + threadIdx.x, i = row * COLUMNS + column;
  if (Fixed ? row >= ROWS || column >= COLUMNS : i >= ROWS * COLUMNS) return;
  out[i] = in[row] * in[64 + column];  // races
}
__global__ void matrix_ragged_racy(const int *in, int *out, int *state) { matrix_ragged<false>(in, out); }
__global__ void matrix_ragged_fixed(const int *in, int *out, int *state) { matrix_ragged<true>(in, out); }

// Scales a row by its pivot, which the thread on the diagonal overwrites.
template <bool Fixed> __device__ void matrix_pivot(const int *in, int *out) {
  float *row = reinterpret_cast<float *>(out) + blockIdx.x * blockDim.x;
  int t = threadIdx.x;
  row[t] = in[global_thread()] + 1.0f;
  __syncthreads();
  float pivot = row[blockIdx.x];  // races
  if (Fixed) __syncthreads();
  row[t] /= pivot;  // races
}
__global__ void matrix_pivot_racy(const int *in, int *out, int *state) { matrix_pivot<false>(in, out); }
__global__ void matrix_pivot_fixed(const int *in, int *out, int *state) { matrix_pivot<true>(in, out); }
