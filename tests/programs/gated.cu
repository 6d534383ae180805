// 48 kernels for `cudainfo break`: each mix of a barrier, a call, a shuffle and a loop, in grids of three shapes.
// The last shape has clusters. It prints a checksum of each kernel's results.
#include <cooperative_groups.h>
#include <cstdio>
#include <vector>

__device__ __noinline__ unsigned scrambled(unsigned v) { return (v ^ v >> 7) * 2654435761u; }

template <int MIX, bool HAS_CLUSTERS> __device__ __forceinline__ void work(unsigned *out) {
  __shared__ unsigned tile[64];
  unsigned t = threadIdx.x, at = ((blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x) * 64 + t, v = at;
  if (MIX & 1) tile[t] = v, __syncthreads(), v += 3 * tile[63 - t];
  if (MIX & 2) v = scrambled(v);
  if (MIX & 4) v += __shfl_xor_sync(~0u, v, 5);
  for (unsigned round = 0; MIX & 8 && round < at % 7; round++) v = v * 5 + round;
  if (HAS_CLUSTERS) cooperative_groups::this_cluster().sync(), v += cooperative_groups::this_cluster().block_rank();
  out[at] = v;
}

#define EACH(DO) DO(0) DO(1) DO(2) DO(3) DO(4) DO(5) DO(6) DO(7) DO(8) DO(9) DO(10) DO(11) DO(12) DO(13) DO(14) DO(15)
#define DEFINE(mix)                                                  \
  __global__ void line##mix(unsigned *out) { work<mix, false>(out); } \
  __global__ void cube##mix(unsigned *out) { work<mix, false>(out); } \
  __global__ void __cluster_dims__(2) clustered##mix(unsigned *out) { work<mix, true>(out); }
EACH(DEFINE)

enum { THREADS = 8000 * 64 };

void launch(const char *name, void (*kernel)(unsigned *), dim3 grid, unsigned *out) {
  std::vector<unsigned> results(THREADS);
  kernel<<<grid, 64>>>(out);
  cudaError_t status = cudaMemcpy(results.data(), out, 4 * THREADS, cudaMemcpyDeviceToHost);
  unsigned long long sum = 0;
  for (unsigned each : results) sum = sum * 31 + each;
  printf("result %s %d %llx\n", name, status, sum);
}

int main() {
  unsigned *out;
  cudaMalloc(&out, 4 * THREADS);
#define LAUNCH(mix)                                        \
  launch("line" #mix, line##mix, dim3(8000), out);         \
  launch("cube" #mix, cube##mix, dim3(20, 20, 20), out);   \
  launch("clustered" #mix, clustered##mix, dim3(100, 80), out);
  EACH(LAUNCH)
}
