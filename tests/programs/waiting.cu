// Ways for warps to wait for one another. Usage: waiting KERNEL. Every kernel starts with a call of `ready`.
#include <cooperative_groups.h>
#include <cassert>
#include <cstdio>
#include <cstring>
#include <cuda/barrier>
#define KERNEL __global__ void
__device__ __noinline__ void ready(volatile int *cells) { cells[63] = 1; }
// In the next four, block 0 consumes, block 1 produces and block 2 looks on.
__device__ __forceinline__ bool consumes(volatile int *cells) {
  ready(cells);
  if (blockIdx.x > 0) cells[blockIdx.x] = 7;
  return blockIdx.x == 0;
}
KERNEL polling(volatile int *cells) {
  if (!consumes(cells)) return;
  while (cells[1] == 0) {}
  cells[0] = cells[1];
}
KERNEL counting(volatile int *cells) {
  if (!consumes(cells)) return;
  int tries = 0;
  while (atomicAdd((int *)cells + 1, 0) == 0) tries++;
  cells[0] = cells[1], cells[9] = tries;
}
KERNEL careless(volatile int *cells) {
  if (!consumes(cells)) return;
  while (((int *)cells)[1] == 0) {}
  cells[0] = cells[1];
}
KERNEL endless(volatile int *cells) {
  if (!consumes(cells)) return;
  asm volatile("again: bra again;");
}
KERNEL lockstep(volatile int *cells) {
  ready(cells);
  for (int round = 1; round <= cells[62]; round++) {
    cells[blockIdx.x * 4 + threadIdx.x / 32] = round;
    __syncthreads();
  }
}
KERNEL __cluster_dims__(2, 1, 1) clustered(volatile int *cells) {
  ready(cells);
  cooperative_groups::this_cluster().sync();
  cells[blockIdx.x] = 7;
}
KERNEL arriving(volatile int *cells) {
  ready(cells);
  if (threadIdx.x < 32) asm volatile("bar.arrive 3, 64;" ::: "memory");
  else asm volatile("bar.sync 3, 64;" ::: "memory");
  cells[threadIdx.x / 32] = 7;
}
KERNEL phased(volatile int *cells) {
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  if (threadIdx.x == 0) init(&barrier, blockDim.x);
  __syncthreads();
  ready(cells);
  barrier.arrive_and_wait();
  cells[threadIdx.x / 32] = 7;
}
KERNEL faulting(volatile int *cells) {
  ready(cells);
  if (threadIdx.x == 37) cells[1LL << 36] = 1;
  while (cells[1] == 0) {}
}
KERNEL asserting(volatile int *cells) {
  ready(cells);
  assert(threadIdx.x != 37);
}
KERNEL trapping(volatile int *cells) {
  ready(cells);
  if (threadIdx.x == 37) __trap();
}
int *host_cells;
int main(int argc, char **argv) {
  int *&cells = host_cells;
  int rounds = argc > 2 ? atoi(argv[2]) : 0;
  cudaMalloc(&cells, 256);
  cudaMemset(cells, 0, 256);
  cudaMemcpy(cells + 62, &rounds, 4, cudaMemcpyHostToDevice);
#define LAUNCH(kernel, blocks, threads) if (!strcmp(argv[1], #kernel)) kernel<<<blocks, threads>>>(cells)
  LAUNCH(polling, 3, 32); LAUNCH(counting, 3, 32); LAUNCH(careless, 3, 32); LAUNCH(endless, 3, 32);
  LAUNCH(lockstep, 2, 128); LAUNCH(clustered, 4, 32); LAUNCH(arriving, 1, 64); LAUNCH(phased, 1, 64);
  LAUNCH(faulting, 1, 64); LAUNCH(asserting, 1, 64); LAUNCH(trapping, 1, 64);
  if (!strcmp(argv[1], "queued")) {
    cudaStream_t first, second;
    cudaStreamCreate(&first), cudaStreamCreate(&second);
    cudaFuncAttributes loaded;
    cudaFuncGetAttributes(&loaded, arriving), cudaFuncGetAttributes(&loaded, lockstep);
    polling<<<1, 32, 0, first>>>(cells);
    lockstep<<<1, 32, 0, second>>>(cells);
    arriving<<<1, 64, 0, second>>>(cells);
  }
  printf("%s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
