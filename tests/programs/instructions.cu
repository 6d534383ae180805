// Compiled for every architecture, so that each kind of instruction that cudainfo decodes appears.
#include <cooperative_groups.h>
#include <cuda/barrier>
#include <mma.h>
__device__ __noinline__ int product(int *p) { return p[3] * p[9]; }
extern "C" __global__ void barriers(int *p, int a, int b) {
  __shared__ int tile[100];
  tile[a] = b;
  asm volatile("bar.sync 3;" ::: "memory");
  p[0] = tile[b];
  asm volatile("bar.sync 4, 64;" ::: "memory");
  asm volatile("bar.sync %0;" ::"r"(a) : "memory");
  asm volatile("bar.sync %0, 96;" ::"r"(a) : "memory");
  asm volatile("bar.sync 5, %0;" ::"r"(b) : "memory");
  asm volatile("bar.sync %0, %1;" ::"r"(p[7]), "r"(p[8]) : "memory");
  asm volatile("bar.arrive 6, 64;" ::: "memory");
  p[1] = __syncthreads_count(p[2]);
  if (p[threadIdx.x]) {
    __syncwarp(p[4]);
    __nanosleep(p[5]);
    p[2] = product(p);
  }
  if (p[11]) __trap();
  switch (p[20]) {
    case 0: p[1] = 1; break;
    case 1: p[22] = product(p + 1); break;
    case 2: p[3] = sinf(a); break;
    case 3: p[14] = 1; break;
    case 4: p[51] = 7; break;
    case 5: p[61] = 7; break;
  }
  while (a--) p[a] = product(p + a);
}
extern "C" __global__ void wider(float *p, half *h) {
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::barrier<cuda::thread_scope_block> ready;
  ready.arrive_and_wait();
#if __CUDA_ARCH__ >= 900
  cooperative_groups::this_cluster().sync();
#endif
  using namespace nvcuda::wmma;
  fragment<matrix_a, 16, 16, 16, half, row_major> a;
  fragment<matrix_b, 16, 16, 16, half, col_major> b;
  fragment<accumulator, 16, 16, 16, float> c;
  load_matrix_sync(a, h, 16);
  load_matrix_sync(b, h, 16);
  fill_fragment(c, 0);
  mma_sync(c, a, b, c);
  store_matrix_sync(p, c, 16, mem_row_major);
  int sums[2] = {};
  asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%2}, {%0, %1};"
      : "+r"(sums[0]), "+r"(sums[1])
      : "r"(threadIdx.x));
  p[0] = sums[0] + sums[1];
}
