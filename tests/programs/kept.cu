// A gather through a bad index, which is element 777 of an array in each kind of memory.
// Usage: kept MEMORY THEN. It prints the array's address, and anything that it is told after the fault.
#include <cstdio>
#include <filesystem>
#include <string>
#include <unistd.h>
enum { COUNT = 1 << 16 };
__device__ long variable[COUNT];
__global__ void fill(long *index) { int i = blockIdx.x * blockDim.x + threadIdx.x; index[i] = i == 777 ? 1L << 36 : i; }
__global__ void gather(volatile long *index, float *table, bool hangs) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  while (hangs && index[i] >> 20) {}
  if (i == 777) for (long began = clock64(); clock64() - began < 50000000;) {}  // The host gets into its next call.
  table[i] = table[index[i]] * 2;
  __syncthreads();
}
static long entries_in(const char *folder) {
  return std::distance(std::filesystem::directory_iterator(folder), std::filesystem::directory_iterator());
}
int main(int, char **words) {
  std::string memory = words[1], then = words[2];
  long *index;
  float *table;
  static float host[COUNT];
  cudaMalloc(&table, sizeof host);
  if (memory == "many") {
    size_t free, total;
    for (int i = 0; i < 500; i++) cudaMalloc(&index, 4 << 20), i % 2 && cudaFree(index);
    cudaMemGetInfo(&free, &total);
    return !printf("%ld files, %ld shared, %zu MB free\n", entries_in("/proc/self/fd"), entries_in("/dev/shm"), free >> 20);
  }
  if (memory == "device") cudaMalloc(&index, sizeof variable);
  if (memory == "pool") cudaMallocAsync(&index, sizeof variable, 0);
  if (memory == "managed") cudaMallocManaged(&index, sizeof variable);
  if (memory == "pinned") cudaMallocHost(&index, sizeof variable);
  if (memory == "variable") cudaGetSymbolAddress((void **)&index, variable);
  fill<<<COUNT / 256, 256>>>(index);
  printf("%p\n", index), fflush(stdout), cudaDeviceSynchronize();
  gather<<<COUNT / 256, 256>>>(index, table, then == "hang");
  if (then == "late") usleep(1200000);
  if (then == "free") printf("told %d\n", cudaFree(table));
  else if (then == "copy") printf("told %d\n", cudaMemcpy(host, table, sizeof host, cudaMemcpyDeviceToHost));
  else printf("told %d\n", cudaDeviceSynchronize());
}
