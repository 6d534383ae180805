// Each round has two barriers, so that a warp behind either could have come from the other.
__global__ void rounds(volatile int *cells, int count) {
  __shared__ volatile int tile[96];
  int t = threadIdx.x;
#pragma unroll 1
  for (int round = 1; round <= count; round++) {
    tile[t] = round;
    __syncthreads();  // The first
    cells[t / 32] = tile[95 - t];  // Between
    __syncthreads();  // The second
  }
}
int *host_cells;
int main() {
  cudaMalloc(&host_cells, 256);
  rounds<<<1, 96>>>(host_cells, 4);
  return cudaDeviceSynchronize();
}
// With one barrier, a warp that is a round ahead stands at the same PC.
__global__ void laps(volatile int *cells, int count) {
#pragma unroll 1
  for (int lap = 1; lap <= count; lap++) {
    __syncthreads();
    cells[threadIdx.x / 32] = lap;
  }
}
