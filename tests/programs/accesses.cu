// Every way to address memory, and a spread of instructions that write registers. It is compiled, never run.
#include <cooperative_groups.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_pipeline_primitives.h>
#define KERNEL extern "C" __global__ void
#define ANYWHERE template <class T> __device__ __noinline__ void
template <class T> __device__ __forceinline__ void shift(T *to, const T *from, int i) {
  to[i] = from[i + 3];
  to[i - 70] = from[-5];
  to[9] = from[threadIdx.x + 5000];
}
template <class T> __device__ __forceinline__ void widths(T *p, int i) {
  shift((char *)p, (char *)p + 999, i);
  shift((unsigned char *)p, (unsigned char *)p + 99, i + 1);
  shift((short *)p, (short *)p + 999, i + 2);
  shift((int *)p, (int *)p + 999, i + 3);
  shift((long long *)p, (long long *)p + 999, i + 4);
  shift((int4 *)p, (int4 *)p + 999, i + 5);
}
template <class T> __device__ __forceinline__ void atomics(T *p, int i) {
  unsigned long long *wide = (unsigned long long *)p;
  p[1] = atomicAdd(p + i + 2, 1) + atomicCAS(p + i + 9, i, 3) + atomicMax(p - 4 + i, i) + atomicExch(p + 7, i);
  wide[2] = atomicAdd(wide + i + 2, i) + atomicCAS(wide + i + 9, i, 3) + atomicMin((long long *)p + i, (long long)i);
  p[3] = atomicAdd((float *)p + i, 1.f) + atomicAdd((double *)p + i + 1, 1.);
  atomicAdd(p + i + 20, i);
  atomicOr(wide + i + 20, i);
  atomicAdd((float *)p + i + 40, 2.f);
  atomicAdd((double *)p + i + 40, 2.);
  atomicAdd((half2 *)p + i, half2(1, 2));
}
ANYWHERE generic(T *p, int i) { widths(p, i); atomics(p, i); }
KERNEL in_global(int *p, unsigned i) { widths(p, i + threadIdx.x); atomics(p, threadIdx.x); p[blockIdx.x] = __ldg(p + i); }
KERNEL in_shared(int *p, int i) {
  extern __shared__ int4 tile[];
  widths((int *)tile, threadIdx.x);
  __syncthreads();
  widths((int *)tile + i, blockIdx.x);
  atomics((int *)tile, threadIdx.x);
  generic(i ? p : (int *)tile, threadIdx.x);
#if __CUDA_ARCH__ >= 800
  __pipeline_memcpy_async(tile + threadIdx.x + 2, (int4 *)p + threadIdx.x + 7, 16);
  __pipeline_memcpy_async(tile + i, (int4 *)p + i - 3, 8, 5);
  asm volatile("{.reg .pred p; setp.eq.s32 p, %2, 0; cp.async.ca.shared.global [%0], [%1], 4, p;}" ::"r"(i), "l"(p + i), "r"(p[i]));
  __pipeline_commit();
  __pipeline_wait_prior(0);
#endif
  int a, b, c, d, at = __cvta_generic_to_shared(tile + threadIdx.x);
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4+32];" : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(at));
  p[0] = a ^ b ^ c ^ d;
#if __CUDA_ARCH__ >= 900
  for (int place : {at, (int)__cvta_generic_to_shared(tile + i), at + i})
    asm volatile("{.reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0+48], %1; @!p bra again;}" ::"r"(place), "r"(i));
  *(float4 *)p = atomicAdd((float4 *)p + i, float4{1, 2, 3, 4});
  atomicAdd((float2 *)p + i, float2{1, 2});
  atomicAdd((__nv_bfloat162 *)p + i, __nv_bfloat162(1, 2));
  asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [%0], %1, [%1];" ::"r"(at), "r"(i));
  asm volatile("red.async.relaxed.cluster.shared::cluster.mbarrier::complete_tx::bytes.add.u32 [%0], %1, [%1];" ::"r"(at), "r"(i));
  *cooperative_groups::this_cluster().map_shared_rank((int *)tile, i) = 1;
#endif
#if __CUDA_ARCH__ >= 1000
  unsigned long long w[4];
  asm volatile("ld.global.v4.u64 {%0,%1,%2,%3}, [%4+64];" : "=l"(w[0]), "=l"(w[1]), "=l"(w[2]), "=l"(w[3]) : "l"(p + at));
  asm volatile("st.global.v4.u64 [%4+96], {%0,%1,%2,%3};" ::"l"(w[3]), "l"(w[1]), "l"(w[2]), "l"(w[0]), "l"(p + at));
#endif
}
KERNEL in_local(int *p, int i) {
  int4 own[64] = {};
  for (int k = 0; k < i; k++) own[p[k]] = own[p[k + 1] + 1], ((char *)own)[k + 3] = ((long long *)own)[p[k] + 2];
  p[0] = own[i].y;
}
__constant__ double table[64];
KERNEL computing(double *d, float *f, long long *w, int *p, half2 *h, __nv_bfloat162 *b, cudaTextureObject_t image, int n) {
  int i = threadIdx.x;
  d[i] = fma(d[i + 1], table[p[i]], sqrt(d[2])) / d[3] + (d[4] < d[5] ? w[i] : f[i]) + floor(d[6]);
  f[i] = __sinf(f[1]) / f[2] + fminf(f[3], d[7]) + (f[4] > 1 ? p[1] : rintf(f[5])) + tex2D<float4>(image, i, n).z;
  w[i] = w[1] / w[2] + (w[3] << p[2]) + clock64() + (long long)d[8] + max(w[4], w[5]) + __umul64hi(w[6], w[7]);
  p[i] = __popc(p[3]) + __clz(p[4]) + __brev(p[5]) + abs(p[6]) + __byte_perm(p[7], p[8], n) + __dp4a(p[9], n, i) + p[i] % n;
  p[1] = __shfl_xor_sync(~0u, p[i], 1) + __ballot_sync(~0u, p[i] > n) + __match_any_sync(~0u, p[i]) + min(p[i], n);
  h[i] = __hfma2(h[1], h[2], __float22half2_rn({f[6], f[7]})) + __hgt2(h[3], h[4]) * h[5];
  b[i] = b[1] * b[2] + b[3];
  __threadfence();
  for (int k = 0, bits = p[i]; k < 7; k++) if (bits >> k & 1) p[k + 20] = k;
#if __CUDA_ARCH__ >= 800
  p[2] = __reduce_add_sync(~0u, p[i]);
#endif
}
