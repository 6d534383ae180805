// Each warp writes how far it has got into its own cell. Usage: ladder BLOCKS THREADS [LAUNCHES]
#include <cstdio>
#include <cstdlib>
__device__ __noinline__ void climb(volatile int *cell) {
  *cell = 2;
  *cell = 3;
}
__global__ void ladder(volatile int *all) {
  volatile int *cell = all + (blockIdx.x * blockDim.x + threadIdx.x) / 32;
  *cell = 1;
  climb(cell);
  *cell = 4;
  *cell = 5;
  __syncthreads();
  *cell = 6;
}
int *host_cells;
int main(int argc, char **argv) {
  int *&cells = host_cells;
  cudaMalloc(&cells, 4096);
  cudaMemset(cells, 0, 4096);
  int blocks = atoi(argv[1]), threads = atoi(argv[2]);
  for (int launch = 0; launch < (argc > 3 ? atoi(argv[3]) : 1); launch++)
    ladder<<<blocks, threads>>>(cells + launch * blocks * threads / 32);
  printf("%s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
