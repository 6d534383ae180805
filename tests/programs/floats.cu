// Each kind of instruction that makes or reads floats. Every kernel has them all live at its barrier.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <mma.h>
using namespace nvcuda::wmma;

extern "C" __global__ void scalars(float *f, double *d, int *i, long *l) {
  int t = threadIdx.x;
  float a = f[t], b = expf(f[t + 32]) / i[t], c = d[t + 32];
  double x = d[t], y = sqrt(d[t + 64]) + l[t] + f[t + 64];
  __syncthreads();
  f[t] = fmaxf(a, b) + rintf(c) + (a < c) + atomicAdd(f, a);
  d[t] = x / y + floor(x);
  i[t] = int(a) + int(y);
  l[t] = long(b) + long(x);
  atomicAdd(d, y);
}

extern "C" __global__ void packed(half2 *p, half *h, nv_bfloat162 *q, nv_bfloat16 *b, float *f, __nv_fp8x2_e4m3 *e) {
  int t = threadIdx.x;
  half2 pair = __hfma2(p[t], p[t + 32], __floats2half2_rn(f[t], f[t + 32]));
  half one = h[t] * __float2half(f[t + 64]);
  nv_bfloat162 wide = q[t] * __floats2bfloat162_rn(f[t], f[t + 96]);
  __syncthreads();
  p[t] = h2exp2(__hmax2(pair, half2(e[t])));
  h[t] = one < h[t + 32] ? hsqrt(one) : __int2half_rn(t);
  f[t] = __high2float(pair) + __low2float(wide) + __high2float(wide) + float(b[t]) + __half2int_rz(one);
  e[t] = __nv_fp8x2_e4m3(pair), e[t + 32] = __nv_fp8x2_e4m3(make_float2(f[1], f[2]));
  atomicAdd(p, pair);
}

template <class In, class Stored, class Sum, int M, int K> __device__ void product(Stored *in, Sum *out) {
  fragment<matrix_a, M, M, K, In, row_major> a;
  fragment<matrix_b, M, M, K, In, col_major> b;
  fragment<accumulator, M, M, K, Sum> c;
  load_matrix_sync(a, in, 16), load_matrix_sync(b, in + 256, 16), load_matrix_sync(c, out, 16, mem_row_major);
  mma_sync(c, a, b, c);
  __syncthreads();
  store_matrix_sync(out, c, 16, mem_row_major);
}

extern "C" __global__ void matrices(half *h, nv_bfloat16 *b, float *f, double *d) {
  product<half, half, float, 16, 16>(h, f);
  product<half, half, half, 16, 16>(h, h);
#if __CUDA_ARCH__ >= 800
  product<nv_bfloat16, nv_bfloat16, float, 16, 16>(b, f);
  product<precision::tf32, float, float, 16, 8>(f, f);
  product<double, double, double, 8, 4>(d, d);
#endif
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  long *l = (long *)d;
  int *i = (int *)h;
  float4 sum = *(float4 *)f;
  asm volatile("wgmma.fence.sync.aligned;"
               "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %4, 1, 1, 1, 0, 0;"
               "wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 {%0, %1, %2, %3}, {%5, %6, %7, %8}, %4, 1, 1, 1, 0;"
               "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
               : "+f"(sum.x), "+f"(sum.y), "+f"(sum.z), "+f"(sum.w)
               : "l"(*l), "r"(i[0]), "r"(i[1]), "r"(i[2]), "r"(i[3]));
  *(float4 *)f = sum;
#endif
}
