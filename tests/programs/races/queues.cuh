// Work queues and the locks around them.
#pragma once
#include "common.cuh"

// Thread 0 claims the next job for the block before everyone has read the last one.
template <bool Fixed> __device__ void queue_claim(const int *in, int *out, int *state) {
  __shared__ int claimed;
  for (int round = 0; round < 4; ++round) {
    if (threadIdx.x == 0) claimed = atomicAdd(state, 1);  // races
    __syncthreads();
    int job = claimed;  // races
    if (Fixed) __syncthreads();
    int cost = warp_sum(in[job * blockDim.x + threadIdx.x]);
    if (threadIdx.x % 32 == 0) atomicAdd(&out[job], cost);
  }
}
__global__ void queue_claim_racy(const int *in, int *out, int *state) { queue_claim<false>(in, out, state); }
__global__ void queue_claim_fixed(const int *in, int *out, int *state) { queue_claim<true>(in, out, state); }

__device__ inline void lock_device(int *lock) {
  while (atomicCAS(lock, 0, 1) != 0) {}
  __threadfence();
}
__device__ inline void unlock_device(int *lock) {
  __threadfence();
  atomicExch(lock, 0);
}

// The push is under the lock, but the tally that goes with it comes after the unlock.
template <bool Fixed> __device__ void queue_lock(const int *in, int *out, int *state) {
  int *lock = state, *jobs = state + 32, *length = out, *backlog = out + 1;
  int cost = warp_sum(in[global_thread()]);
  if (threadIdx.x % 32 != 0) return;
  lock_device(lock);
  jobs[(*length)++] = cost;
  if (!Fixed) unlock_device(lock);
  *backlog += cost;  // races
  if (Fixed) unlock_device(lock);
}
__global__ void queue_lock_racy(const int *in, int *out, int *state) { queue_lock<false>(in, out, state); }
__global__ void queue_lock_fixed(const int *in, int *out, int *state) { queue_lock<true>(in, out, state); }

// Six queues share four locks. Picking the lock by key lets two holders into one queue.
template <bool Fixed> __device__ void queue_striped(const int *in, int *out) {
  __shared__ int locks[4], backlog[6];
  int t = threadIdx.x;
  if (t < 4) locks[t] = 0;
  if (t < 6) backlog[t] = 0;
  __syncthreads();
  if (t % 8 == 0) {
    int key = in[global_thread()], queue = key % 6;
    int *lock = &locks[(Fixed ? queue : key) % 4];
    while (atomicCAS(lock, 0, 1) != 0) {}
    __threadfence_block();
    backlog[queue] += key;  // races
    __threadfence_block();
    atomicExch(lock, 0);
  }
  __syncthreads();
  if (t < 6) out[blockIdx.x * 6 + t] = backlog[t];
}
__global__ void queue_striped_racy(const int *in, int *out, int *state) { queue_striped<false>(in, out); }
__global__ void queue_striped_fixed(const int *in, int *out, int *state) { queue_striped<true>(in, out); }

// Consumers wait for the tail, which says that a slot is reserved and not that it is filled.
template <bool Fixed> __device__ void queue_publish(const int *in, int *out, int *state) {
  int *queue = state + blockIdx.x * 256, *ready = queue + 64, *jobs = queue + 128;
  DeviceAtomic tail(queue[0]);
  if (threadIdx.x < 64) {
    int slot = tail.fetch_add(1, cuda::memory_order_acq_rel);
    jobs[slot] = in[global_thread()];  // races
    DeviceAtomic(ready[slot]).store(1, cuda::memory_order_release);
  } else {
    int slot = threadIdx.x - 64;
    if (Fixed) {
      while (!DeviceAtomic(ready[slot]).load(cuda::memory_order_acquire)) {}
    } else {
      while (tail.load(cuda::memory_order_acquire) <= slot) {}
    }
    int job = jobs[slot];  // races
    atomicAdd(&out[job % 16], job);
  }
}
__global__ void queue_publish_racy(const int *in, int *out, int *state) { queue_publish<false>(in, out, state); }
__global__ void queue_publish_fixed(const int *in, int *out, int *state) { queue_publish<true>(in, out, state); }
