// Arrays in every memory space. Thread 69 of block 2 has the only NaN.
#include <cuda_bf16.h>
#include <cuda_fp8.h>
typedef float real;
__constant__ float weights[4] = {1, 2, 3, 4};
__device__ real totals[2][3] = {{1, 2, 3}, {4, 5, 6}};
__device__ float4 corners[2] = {{1, 2, 3, 4}, {5, 6, 7, 8}};
__global__ void values(real *out, __nv_bfloat16 *brain, __nv_fp8_e4m3 *tiny) {
  __shared__ double sums[128];
  extern __shared__ int dynamic[];
  int t = threadIdx.x, at = blockIdx.x * blockDim.x + t;
  float own[3] = {weights[0] * t, totals[0][1] * t, corners[0].z * t};
  float e = at == 325 ? nanf("") : own[t % 3];
  sums[t] = t;
  dynamic[t] = -t;
  out[at] = e;
  brain[at] = __float2bfloat16(t);
  tiny[at] = __nv_fp8_e4m3(float(t % 16));
  __syncthreads();
  out[at] = e + sums[127 - t] + dynamic[127 - t];
}
int main() {
  float *out;
  __nv_bfloat16 *brain;
  __nv_fp8_e4m3 *tiny;
  cudaMalloc(&out, 8 << 20);
  cudaMemset(out, 0, 8 << 20);
  cudaMalloc(&brain, 1024);
  cudaMalloc(&tiny, 512);
  values<<<4, 128, 512>>>(out, brain, tiny);
  return cudaDeviceSynchronize();
}
