// Makes one kind of call fail, and never looks at the status unless the mode is about that. A line's comment is its mode.
#include <cooperative_groups.h>
#include <cstdio>
#include <string>

__global__ void plain(float *x) { x[threadIdx.x] = 1; }
__global__ void __launch_bounds__(128) bounded(float *x) { x[threadIdx.x] = 1; }
__global__ void __cluster_dims__(4, 1, 1) clustered(float *x) { x[threadIdx.x] = 1; }
__global__ void together(float *x) { cooperative_groups::this_grid().sync(), x[0] = 1; }
__global__ void hungry(float *x) {
  float w[96], sum = 0;
#pragma unroll
  for (int j = 0; j < 96; j++) w[j] = x[threadIdx.x + j * 1024];
  for (int round = 0; round < x[0]; round++)
#pragma unroll
    for (int j = 0; j < 96; j++) w[j] = w[j] * 0.5f + w[(j + 37) % 96] * 0.5f;
#pragma unroll
  for (int j = 0; j < 96; j++) sum += w[j];
  x[threadIdx.x] = sum;
}

static void in_clusters(void (*kernel)(float *), unsigned size, float *x) {
  cudaLaunchAttribute cluster = {cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {size, 1, 1};
  cudaLaunchConfig_t how = {32, 32, 0, 0, &cluster, 1};
  cudaLaunchKernelEx(&how, kernel, x);  // cluster_size required_cluster
}

int main(int count, char **words) {
  const std::string mode = words[1];
  const size_t too_much = 1ul << 42;
  float *x, *y = nullptr, *z;
  void *arguments[] = {&x};
  cudaMalloc(&x, 1 << 20), cudaMemset(x, 0, 1 << 20);
  if (mode == "empty") plain<<<0, 32>>>(x);  // empty
  if (mode == "threads") plain<<<1, dim3(64, 32)>>>(x);  // threads
  if (mode == "block_dimension") plain<<<1, dim3(1, 1, 128)>>>(x);  // block_dimension
  if (mode == "grid_dimension") plain<<<dim3(1, 70000), 32>>>(x);  // grid_dimension
  if (mode == "registers") hungry<<<1, 1024>>>(x);  // registers
  if (mode == "launch_bounds") bounded<<<1, 256>>>(x);  // launch_bounds
  if (mode == "shared_memory") plain<<<1, 32, 1 << 20>>>(x);  // shared_memory
  if (mode == "shared_memory_opt_in") {
    cudaFuncSetAttribute(plain, cudaFuncAttributeMaxDynamicSharedMemorySize, 60000);
    plain<<<1, 32, 65536>>>(x);  // shared_memory_opt_in
  }
  if (mode == "cluster_divides_grid") clustered<<<6, 32>>>(x);  // cluster_divides_grid
  if (mode == "cluster_size") in_clusters(plain, 16, x);
  if (mode == "required_cluster") in_clusters(clustered, 2, x);
  if (mode == "cooperative_blocks") cudaLaunchCooperativeKernel(together, 99999, 256, arguments);  // cooperative_blocks
  if (mode == "null") {
    cudaMalloc(&y, too_much);  // null
    cudaMalloc(&z, 1 << 20);
    plain<<<1, 32>>>(y);
  }
  if (mode == "unchecked") {
    cudaMalloc(&y, too_much);  // unchecked
    cudaMalloc(&z, 1 << 20);
  }
  if (mode == "retries") {
    if (cudaMalloc(&y, too_much)) cudaMalloc(&y, 1 << 20);
    for (size_t size = too_much; cudaMalloc(&z, size); size >>= 8) continue;
    cudaGetLastError();
    for (int threads = 1024; hungry<<<1, threads>>>(x), cudaGetLastError(); threads /= 2) continue;
  }
  printf("%d ", cudaGetLastError());
  printf("%d\n", cudaDeviceSynchronize());
}
