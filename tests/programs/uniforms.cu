// Work that is the same for a whole warp, which the compiler puts on the uniform datapath. It is compiled, never run.
extern "C" __global__ void tiles(float *out, const float *in, int rows, int columns, long long stride, int mode) {
  __shared__ float tile[8][256];
  float sum = 0;
#pragma unroll 1
  for (int row = blockIdx.x; row < rows; row += gridDim.x) {
    const float *start = in + row * stride + (mode > 2 ? columns : blockIdx.y);
#pragma unroll 1
    for (int step = 0; step < columns; step++) {
      tile[step & 7][threadIdx.x] = start[step * stride + threadIdx.x];
      __syncthreads();
      if (step % 3 == 1 && row != mode) sum += tile[(step ^ row) & 7][0];
      if (step > row || mode == 7) sum *= tile[__popc(step) & 7][threadIdx.x];
    }
  }
  int leader = __shfl_sync(~0u, __float_as_int(sum), 0);
  out[leader + __ballot_sync(~0u, sum > 1) + __activemask()] = sum;
}
