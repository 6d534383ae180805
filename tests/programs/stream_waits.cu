// One stream waits for a flag that is never set, and another for an event behind that.
#include <cstdio>
#include <cuda.h>

__global__ void fill(int *cells) { cells[threadIdx.x] = 1; }
__global__ void total(int *cells) { cells[0] += cells[1]; }

int main() {
  int *cells;
  cudaMalloc(&cells, 1024);
  cudaMemset(cells, 0, 1024);
  // A kernel's first launch can wait for the whole GPU.
  fill<<<1, 32>>>(cells), total<<<1, 1>>>(cells), cudaDeviceSynchronize();
  cudaStream_t first, second;
  cudaEvent_t filled;
  cudaStreamCreate(&first), cudaStreamCreate(&second), cudaEventCreate(&filled);
  cuStreamWaitValue32(first, (CUdeviceptr)&cells[100], 5, CU_STREAM_WAIT_VALUE_GEQ);
  fill<<<1, 32, 0, first>>>(cells);
  cudaEventRecord(filled, first), cudaStreamWaitEvent(second, filled);
  total<<<1, 1, 0, second>>>(cells);
  cudaDeviceSynchronize();
}
