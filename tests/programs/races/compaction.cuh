// Stream compaction.
#pragma once
#include "common.cuh"

__device__ inline int votes_below(unsigned votes) { return __popc(votes & ((1u << threadIdx.x % 32) - 1)); }

// One lane reserves room for its warp, but without an atomic, so warps can also be given the same room.
template <bool Fixed> __device__ void compact_cursor(const int *in, int *out, int *state) {
  int value = in[global_thread()], base = 0;
  bool keep = value % 3 == 0;
  unsigned votes = __ballot_sync(ALL_LANES, keep);
  if (threadIdx.x % 32 == 0) {
    if (Fixed) {
      base = atomicAdd(out, __popc(votes));
    } else {
      base = *out;  // races
      *out = base + __popc(votes);  // races
    }
  }
  base = __shfl_sync(ALL_LANES, base, 0);
  // The order of the warps varies, so the items stay out of the checksum.
  if (keep) state[base + votes_below(votes)] = value;  // races
}
__global__ void compact_cursor_racy(const int *in, int *out, int *state) { compact_cursor<false>(in, out, state); }
__global__ void compact_cursor_fixed(const int *in, int *out, int *state) { compact_cursor<true>(in, out, state); }

// Moves items down in place and reads each one again after the barrier, when another may have landed on it.
template <bool Fixed> __device__ void compact_in_place(const int *in, int *out) {
  __shared__ int items[128], kept_by_warp[4];
  int t = threadIdx.x;
  items[127 - t] = in[global_thread()];
  __syncthreads();
  int value = items[t];
  bool keep = value % 4 != 0;
  unsigned votes = __ballot_sync(ALL_LANES, keep);
  if (t % 32 == 0) kept_by_warp[t / 32] = __popc(votes);
  __syncthreads();
  int place = votes_below(votes);
  for (int warp = 0; warp < t / 32; ++warp) place += kept_by_warp[warp];
  if (keep) items[place] = Fixed ? value : items[t];  // races
  int kept = __syncthreads_count(keep);
  if (t < kept) out[global_thread()] = items[t];
}
__global__ void compact_in_place_racy(const int *in, int *out, int *state) { compact_in_place<false>(in, out); }
__global__ void compact_in_place_fixed(const int *in, int *out, int *state) { compact_in_place<true>(in, out); }

// Storing every item and advancing only for the kept ones saves a branch, but spills into the next lane's range.
template <bool Fixed> __device__ void compact_branchless(const int *in, int *out) {
  const int *items = in + global_thread() * 4;
  int count = 0;
  for (int k = 0; k < 4; ++k) count += items[k] < 600;
  int place = global_thread() / 32 * 128 + warp_scan(count) - count;
  for (int k = 0; k < 4; ++k) {
    bool keep = items[k] < 600;
    if (keep || !Fixed) out[place] = items[k];  // races
    place += keep;
  }
}
__global__ void compact_branchless_racy(const int *in, int *out, int *state) { compact_branchless<false>(in, out); }
__global__ void compact_branchless_fixed(const int *in, int *out, int *state) { compact_branchless<true>(in, out); }
