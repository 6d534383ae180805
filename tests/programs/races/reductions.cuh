// Reductions.
#pragma once
#include "common.cuh"

// Drops to a warp barrier one step early: two warps still write at stride 64.
template <bool Fixed> __device__ void reduce_tree(const int *in, int *out) {
  __shared__ int sums[256];
  int t = threadIdx.x;
  sums[t] = in[global_thread()];
  __syncthreads();
  for (int stride = 128; stride > 0; stride /= 2) {
    if (t < stride) sums[t] += sums[t + stride];  // races
    if (stride > (Fixed ? 32 : 64)) __syncthreads();
    else __syncwarp();
  }
  if (t == 0) out[blockIdx.x] = sums[0];
}
__global__ void reduce_tree_racy(const int *in, int *out, int *state) { reduce_tree<false>(in, out); }
__global__ void reduce_tree_fixed(const int *in, int *out, int *state) { reduce_tree<true>(in, out); }

// The last steps count on the lanes of a warp moving together.
template <bool Fixed> __device__ void reduce_warp_tail(const int *in, int *out) {
  __shared__ int sums[64];
  int t = threadIdx.x, sum = in[global_thread()];
  sums[t] = sum;
  __syncthreads();
  if (t >= 32) return;
  for (int stride = 32; stride > 0; stride /= 2) {
    sum += sums[t + stride];  // races
    if (Fixed) __syncwarp();
    sums[t] = sum;  // races
    if (Fixed) __syncwarp();
  }
  if (t == 0) out[blockIdx.x] = sum;
}
__global__ void reduce_warp_tail_racy(const int *in, int *out, int *state) { reduce_warp_tail<false>(in, out); }
__global__ void reduce_warp_tail_fixed(const int *in, int *out, int *state) { reduce_warp_tail<true>(in, out); }

// Sound within a block, but the blocks add to one total without an atomic.
template <bool Fixed> __device__ void reduce_total(const int *in, int *out) {
  __shared__ int of_warp[4];
  int t = threadIdx.x, sum = 0;
  for (int i = global_thread(); i < 4096; i += gridDim.x * blockDim.x) sum += in[i];
  sum = warp_sum(sum);
  if (t % 32 == 0) of_warp[t / 32] = sum;
  __syncthreads();
  if (t != 0) return;
  sum = of_warp[0] + of_warp[1] + of_warp[2] + of_warp[3];
  if (Fixed) atomicAdd(out, sum);
  else *out += sum;  // races
}
__global__ void reduce_total_racy(const int *in, int *out, int *state) { reduce_total<false>(in, out); }
__global__ void reduce_total_fixed(const int *in, int *out, int *state) { reduce_total<true>(in, out); }

// Right when called once; a second call overwrites the scratch that slower warps are reading.
template <bool Fixed> __device__ int sum_of_block(int value) {
  __shared__ int of_warp[8];
  int lane = threadIdx.x % 32;
  value = warp_sum(value);
  if (lane == 0) of_warp[threadIdx.x / 32] = value;  // races
  __syncthreads();
  value = lane < 8 ? of_warp[lane] : 0;  // races
  if (Fixed) __syncthreads();
  return warp_sum(value);
}
template <bool Fixed> __device__ void reduce_twice(const int *in, int *out) {
  int i = global_thread();
  int centred = in[i] - sum_of_block<Fixed>(in[i]) / 256;
  int spread = sum_of_block<Fixed>(abs(centred)) / 256;
  out[i] = centred * 1000 / (spread + 1);
}
__global__ void reduce_twice_racy(const int *in, int *out, int *state) { reduce_twice<false>(in, out); }
__global__ void reduce_twice_fixed(const int *in, int *out, int *state) { reduce_twice<true>(in, out); }

// There is no atomicMax for floats, so the racy one compares and then stores.
template <bool Fixed> __device__ void raise_to(float *peak, float value) {
  if (Fixed) {
    int *bits = reinterpret_cast<int *>(peak);
    int seen = *static_cast<volatile int *>(bits);
    while (__int_as_float(seen) < value) {
      int expected = seen;
      seen = atomicCAS(bits, expected, __float_as_int(value));
      if (seen == expected) break;
    }
  } else if (*peak < value) {  // races
    *peak = value;  // races
  }
}
template <bool Fixed> __device__ void reduce_float_max(const int *in, int *out) {
  float value = in[global_thread()] * 0.125f;
  for (int mask = 16; mask > 0; mask /= 2) value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, mask));
  if (threadIdx.x % 32 == 0) raise_to<Fixed>(reinterpret_cast<float *>(out), value);
}
__global__ void reduce_float_max_racy(const int *in, int *out, int *state) { reduce_float_max<false>(in, out); }
__global__ void reduce_float_max_fixed(const int *in, int *out, int *state) { reduce_float_max<true>(in, out); }

// Synchronises the tile where the whole block has written.
template <bool Fixed> __device__ void reduce_groups(const int *in, int *out) {
  __shared__ int of_tile[16];
  cg::thread_block block = cg::this_thread_block();
  cg::thread_block_tile<16> tile = cg::tiled_partition<16>(block);
  int sum = in[global_thread()];
  for (int distance = 8; distance > 0; distance /= 2) sum += tile.shfl_down(sum, distance);
  int rank = tile.thread_rank(), which = tile.meta_group_rank();
  if (rank == 0) of_tile[which] = sum;  // races
  if (Fixed) block.sync();
  else tile.sync();
  if (which != 0) return;
  sum = of_tile[rank];  // races
  for (int distance = 8; distance > 0; distance /= 2) sum += tile.shfl_down(sum, distance);
  if (rank == 0) out[blockIdx.x] = sum;
}
__global__ void reduce_groups_racy(const int *in, int *out, int *state) { reduce_groups<false>(in, out); }
__global__ void reduce_groups_fixed(const int *in, int *out, int *state) { reduce_groups<true>(in, out); }
