// Launches `mark` LAUNCHES times in BLOCKS blocks, passing it the launch's number. Usage: blocks BLOCKS [LAUNCHES]
#include <cstdio>
#include <cstdlib>

__global__ void mark(int *out, int launch) {
  out[blockIdx.x] = launch;
}

int main(int count, char **words) {
  int blocks = atoi(words[1]), launches = count > 2 ? atoi(words[2]) : 1, *out, last = 0;
  cudaMalloc(&out, 4 * blocks);
  for (int launch = 1; launch <= launches; launch++) mark<<<blocks, 256>>>(out, launch);
  cudaError_t status = cudaMemcpy(&last, out + blocks - 1, 4, cudaMemcpyDeviceToHost);
  printf("result %d %d\n", status, last);
}
