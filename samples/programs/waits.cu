// Seven kernels, each with its own way to wait at a block barrier, or to seem to. Nobody ever sets the flag.
#include <cooperative_groups.h>
#include <cstdio>
namespace cg = cooperative_groups;
__device__ __forceinline__ bool last_warp() { return threadIdx.x / 32 == 3; }
__device__ __forceinline__ void spin(volatile int *flag) { while (*flag == 0) {} }
__device__ __noinline__ void named_barrier(int id, int threads) { asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory"); }
// Warps 0 to 2 wait in the third round of a loop with two barriers.
__global__ void in_loop(volatile int *flag, int rounds) {
#pragma unroll 1
  for (int i = 0; i < rounds; i++) {
    __syncthreads();
    if (i == 2 && last_warp()) spin(flag);
    flag[1] = i;
    __syncthreads();
    flag[2] = i;
  }
}
// Nobody waits: all four warps poll directly behind a barrier that has opened.
__global__ void released(volatile int *flag) {
  __syncthreads();
  spin(flag);
}
// Warp 0 waits at barrier 3 for 96 threads. Warp 1 has only arrived there, and polls with the others.
__global__ void counted(volatile int *flag) {
  if (threadIdx.x / 32 == 0) asm volatile("bar.sync 3, 96;" ::: "memory");
  if (threadIdx.x / 32 == 1) asm volatile("bar.arrive 3, 96;" ::: "memory");
  flag[1] = 1;
  spin(flag);
}
// Warps 0 to 2 wait at a barrier whose number, 5, is in a register, as in NCCL.
__global__ void by_register(volatile int *flag, int id) {
  if (last_warp()) spin(flag);
  named_barrier(id, blockDim.x);
  flag[1] = 1;
}
// Warps 0 to 2 wait at a barrier that the last warp went round.
__global__ void skipped(volatile int *flag) {
  if (!last_warp()) { flag[1] = 1; __syncthreads(); flag[2] = 1; }
  spin(flag);
}
// Warps 0 to 2 wait at a reducing barrier.
__global__ void reducing(volatile int *flag) {
  if (last_warp()) spin(flag);
  flag[1] = __syncthreads_count(threadIdx.x & 1);
}
// Warps 0 to 2 wait inside cooperative groups, with a branch behind the barrier.
__global__ void grouped(volatile int *flag, int rounds) {
  if (last_warp()) spin(flag);
  cg::this_thread_block().sync();
  if (rounds > 3) flag[1] = 1;
}
int main() {
  int *flag;
  cudaMalloc(&flag, 64); cudaMemset(flag, 0, 64);
  cudaStream_t s[7];
  for (auto &stream : s) cudaStreamCreate(&stream);
  // Loading a kernel waits for running ones, so load them all first.
  cudaFuncAttributes a;
  for (void *kernel : {(void *)in_loop, (void *)released, (void *)counted, (void *)by_register, (void *)skipped, (void *)reducing, (void *)grouped})
    cudaFuncGetAttributes(&a, kernel);
  in_loop<<<1, 128, 0, s[0]>>>(flag, 9);
  released<<<8, 128, 0, s[1]>>>(flag);
  counted<<<1, 128, 0, s[2]>>>(flag);
  by_register<<<1, 128, 0, s[3]>>>(flag, 5);
  skipped<<<1, 128, 0, s[4]>>>(flag);
  reducing<<<1, 128, 0, s[5]>>>(flag);
  grouped<<<1, 128, 0, s[6]>>>(flag, 9);
  printf("launched\n");
  fflush(stdout);
  cudaDeviceSynchronize();
}
