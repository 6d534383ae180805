// Prints the seconds for 100,000 launches and 10,000 allocations. With an argument, in a stream of its own.
// With `sync`, for 20,000 launches that are each waited for.
#include <chrono>
#include <cstdio>
__global__ void touch(int *cell) { *cell = 1; }
int main(int argc, char **argv) {
  int *kept, *cell;
  cudaStream_t stream = 0;
  // This allocation keeps the driver's 2 MB region mapped; without it each allocation is 100 times slower.
  cudaMalloc(&kept, 256);
  if (argc > 1) cudaStreamCreate(&stream);
  touch<<<1, 1, 0, stream>>>(kept);
  cudaDeviceSynchronize();
  auto began = std::chrono::steady_clock::now();
  bool waits = argc > 1 && *argv[1] == 's';
  for (int round = 0; waits && round < 20000; round++) touch<<<1, 1, 0, stream>>>(kept), cudaStreamSynchronize(stream);
  for (int round = 0; !waits && round < 10000; round++) {
    cudaMalloc(&cell, 1024);
    for (int launch = 0; launch < 10; launch++) touch<<<1, 1, 0, stream>>>(cell);
    cudaFree(cell);
  }
  if (cudaDeviceSynchronize() != cudaSuccess) return 1;
  printf("%f\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count());
}
