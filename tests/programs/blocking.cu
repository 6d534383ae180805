// Compiled for every architecture, so that each way in which a lane can block appears.
#include <cooperative_groups.h>
#include <cuda/barrier>
#define KERNEL extern "C" __global__ void
#define DIVERGED(work) if (p[threadIdx.x]) { while (*(volatile int *)p) {} work; } else { p[40] = 2; } p[50 + threadIdx.x] = 1;
KERNEL sync_fixed(int *p) { DIVERGED(__syncwarp(0x00ff00ff)) }
KERNEL sync_all(int *p) { DIVERGED(__syncwarp()) }
KERNEL sync_variable(int *p) { DIVERGED(__syncwarp(p[32 + threadIdx.x])) }
KERNEL sync_uniform(int *p, unsigned mask) { DIVERGED(__syncwarp(mask)) }
KERNEL shuffle(int *p) { DIVERGED(p[1] = __shfl_sync(0x0000ffff, p[2 + threadIdx.x], 3)) }
KERNEL shuffle_all(int *p) { DIVERGED(p[1] = __shfl_xor_sync(~0u, p[2 + threadIdx.x], 3)) }
KERNEL vote(int *p) { DIVERGED(p[1] = __ballot_sync(p[32 + threadIdx.x], p[2 + threadIdx.x])) }
KERNEL match(int *p, unsigned mask) { DIVERGED(p[1] = __match_any_sync(mask, p[2 + threadIdx.x])) }
KERNEL block_vote(int *p) { DIVERGED(p[1] = __syncthreads_or(p[2 + threadIdx.x])) }
KERNEL unaligned_barrier(int *p) { DIVERGED(asm volatile("barrier.sync 2;" ::: "memory")) }
KERNEL two_shuffles(int *p) {
  if (p[threadIdx.x]) {
    while (*(volatile int *)p) {}
    p[1] = __shfl_sync(~0u, p[7], 1);
  } else {
    p[33] = __shfl_sync(~0u, p[9] * p[8], 2);
  }
}
__device__ unsigned counter[4];
KERNEL poll_argument(volatile int *p) { while (p[3] < 77) {} p[0] = 1; }
KERNEL poll_variable(int *p, unsigned goal) { while (goal > ((volatile unsigned *)counter)[2]) {} p[0] = 1; }
KERNEL poll_negative(volatile int *p) { while (p[1] > -5) {} p[0] = 1; }
KERNEL poll_onward(volatile int *p) { while (*p) p += 3; p[0] = 1; }
KERNEL grid(int *p) { cooperative_groups::this_grid().sync(); }
#if __CUDA_ARCH__ >= 800
KERNEL reduce(int *p) { DIVERGED(p[1] = __reduce_add_sync(0xffff0000, p[2 + threadIdx.x])) }
KERNEL copies(int *p) {
  __shared__ int tile[32];
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4; cp.async.wait_all;" ::"r"((unsigned)__cvta_generic_to_shared(tile)), "l"(p) : "memory");
  p[0] = tile[threadIdx.x];
}
KERNEL copies_that_arrive(int *p) {
  __shared__ long long ready;
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"((unsigned)__cvta_generic_to_shared(&ready)) : "memory");
}
#endif
#if __CUDA_ARCH__ >= 900
KERNEL elect(int *p) { DIVERGED(asm volatile("{.reg .pred p; elect.sync %0|p, 0xffff;}" : "=r"(p[1]))) }
KERNEL dependent(int *p) {
  p[1] = 1;
  asm volatile("griddepcontrol.wait;" ::: "memory");
  p[2] = p[3];
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
}
KERNEL cluster(int *p) { DIVERGED(asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory")) }
KERNEL parity(int *p, int stage, int phase) {
  __shared__ long long full[4];
  unsigned at = __cvta_generic_to_shared(full + stage);
  asm volatile("{.reg .pred p; A: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra A;}" ::"r"(at), "r"(phase) : "memory");
  asm volatile("{.reg .pred p; B: mbarrier.test_wait.parity.shared.b64 p, [%0+8], 1; @!p bra B;}" ::"r"(at) : "memory");
  asm volatile("{.reg .pred p; C: mbarrier.try_wait.parity.shared.b64 p, [%0+16], 0, 1000; @!p bra C;}" ::"r"(at) : "memory");
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 16, [%0];" ::"r"(at), "l"(p) : "memory");
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%1], [%0], 16; cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::"r"(at), "l"(p) : "memory");
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(p[5]) : "memory");
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], 1, [%0+8];" ::"r"(p[5]) : "memory");
}
KERNEL gives_up(int *p) {
  __shared__ long long full;
  unsigned at = __cvta_generic_to_shared(&full), done = 0;
  for (long long began = clock64(); !done && clock64() - began < 1000000;)
    asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p;}" : "=r"(done) : "r"(at) : "memory");
  p[0] = done;
}
KERNEL local_arrival(int *p) {
  __shared__ long long full;
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"((unsigned)__cvta_generic_to_shared(&full)) : "memory");
}
#endif
#if defined(__CUDA_ARCH_SPECIFIC__)
KERNEL __launch_bounds__(384, 1) registers(int *p) {
  if (threadIdx.x < 128) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 56;");
    p[0] = 1;
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    p[1] = 2;
  }
}
#endif
#if __CUDA_ARCH_SPECIFIC__ == 900
KERNEL warp_group(float *p, long long a, long long b) {
  float d[4] = {};
  asm volatile("wgmma.fence.sync.aligned;");
  asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %5, 1, 1, 1, 0, 0;" : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(a), "l"(b));
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
  p[threadIdx.x] = d[0] + d[1] + d[2] + d[3];
}
#elif __CUDA_ARCH_SPECIFIC__ >= 1000 && __CUDA_ARCH_SPECIFIC__ < 1200
KERNEL tensor_memory(int *p) {
  __shared__ unsigned columns;
  __shared__ long long done;
  asm volatile("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], 256;" ::"r"((unsigned)__cvta_generic_to_shared(&columns)) : "memory");
  asm volatile("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];" ::"r"((unsigned)__cvta_generic_to_shared(&done)) : "memory");
  asm volatile("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, 256;" ::"r"(columns) : "memory");
}
#endif

extern "C" __global__ void swaps(int *words, unsigned long long *wide, float *cells) {
  __shared__ int latch;
  int sum = atomicCAS(words, 0, 1) + atomicExch(words + 1, 1) + atomicAdd(words + 2, 1) + atomicOr(words + 3, 1);
  sum += atomicExch(&latch, 1) + atomicCAS(&latch, 1, 2) + atomicMax(&latch, 3);
  sum += atomicExch(wide, 1) + atomicCAS(wide + 1, 1, 2) + atomicAdd(cells, 1.f) + atomicExch(cells + 1, 1.f);
  atomicExch(words + 4, sum);
}
