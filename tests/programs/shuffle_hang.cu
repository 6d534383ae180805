// Lanes that skip a shuffle, or its like, whose mask names them. One kernel for each argument. A comment marks each line that a test names.
#include <cstdio>
#include <cstring>

#define BEFORE_A_BARRIER(name, operation)                 \
  __global__ void name(int *p, unsigned mask, int some) { \
    int v = p[threadIdx.x];                               \
    if (threadIdx.x % 32 < some) operation;               \
    p[128 + threadIdx.x] = v;                             \
    __syncthreads();                                      \
    p[threadIdx.x] = v;                                   \
  }
BEFORE_A_BARRIER(vote, v = __ballot_sync(mask, v > 3))
BEFORE_A_BARRIER(match, v = __match_any_sync(mask, v))
BEFORE_A_BARRIER(reduce, v = __reduce_add_sync(mask, v))
BEFORE_A_BARRIER(syncwarp, (p[256 + threadIdx.x] = v, __syncwarp(mask), v = p[257 + threadIdx.x]))

// The last warp is only partly within the data, and the mask names all its lanes.
__global__ void tail(int *p, int n) {
  __shared__ int sums[32];
  int v = 0;
  if (threadIdx.x < n) {
    v = p[threadIdx.x];
    for (int d = 16; d; d /= 2) v += __shfl_down_sync(0xffffffff, v, d);  // tail shuffle
  }
  if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = v;
  __syncthreads();  // tail barrier
  p[threadIdx.x] = sums[0] + sums[1];
}

// Two levels of branches, so that lanes wait at two points of reconvergence.
__global__ void nested(int *p, unsigned mask, int some) {
  int v = p[threadIdx.x];
  if (threadIdx.x < some) {
    p[128 + threadIdx.x] = v;
    if (threadIdx.x % 2) v = __shfl_sync(mask, v, 1);  // nested shuffle
    atomicAdd(p + 256, v);
  }
  __syncthreads();
  p[threadIdx.x] = v;
}

// With no barrier, the others go on and exit, which ends the shuffle. A poll then keeps the rest resident.
__global__ void no_barrier(int *p, unsigned mask, int some) {
  int v = p[threadIdx.x];
  if (threadIdx.x < some) v = __shfl_sync(mask, v, 1);
  p[threadIdx.x] = v;
  if (threadIdx.x < some) while (!*(volatile int *)(p + 512)) {}
}

// The shuffle waits for a lane that polls, and the others wait to reconverge. The host could still end this.
__global__ void late(int *p, unsigned mask, int some) {
  int v = p[threadIdx.x];
  if (threadIdx.x < some) {
    if (threadIdx.x == 3) while (!*(volatile int *)(p + 512)) {}
    v = __shfl_sync(mask, v, 1);
  }
  __syncthreads();
  p[threadIdx.x] = v;
}

// The shuffle's lanes have been through a poll, which lets the others past their point of reconvergence.
__global__ void yielded(int *p, unsigned mask, int some) {
  int v = p[threadIdx.x];
  if (threadIdx.x < some) {
    while (atomicAdd(p + 512, 1) < 100000) {}
    v = __shfl_sync(mask, v, 1);
  }
  p[128 + threadIdx.x] = v;
  __syncthreads();
  p[threadIdx.x] = v;
}

// Lanes 0 to 9 shuffle, 10 to 19 skip it, and the rest poll.
__global__ void bystanders(int *p, unsigned mask, int some) {
  int v = p[threadIdx.x];
  if (threadIdx.x < some) v = __shfl_sync(mask, v, 1);
  else if (threadIdx.x >= 2 * some) while (!*(volatile int *)(p + 512)) {}
  p[128 + threadIdx.x] = v;
  __syncthreads();
  p[threadIdx.x] = v;
}

// Correct, and runs for hours: the mask names only those that come.
__global__ void healthy(int *p, unsigned mask, int some, long long rounds) {
  int v = p[threadIdx.x];
  for (long long round = 0; round < rounds; round++) {
    if (threadIdx.x % 32 < some) {
      if (threadIdx.x % 3 == 0) v += atomicAdd(p + 600, v);
      v += __shfl_sync(mask, v, 1);
    }
    __syncthreads();
  }
  p[threadIdx.x] = v;
}

// The others have a shuffle of their own, but it lies past a point of reconvergence.
__global__ void staggered(int *p, unsigned mask, int some, long long rounds) {
  int v = p[threadIdx.x];
  for (long long round = 0; round < rounds; round++) {
    if (threadIdx.x % 32 < some) v += __shfl_sync(mask, v, 1);
    p[64 + threadIdx.x] = v;
    if (threadIdx.x % 32 >= p[700] + some) v += __shfl_sync(mask, v, 2);
    __syncthreads();
  }
  p[threadIdx.x] = v;
}

// Correct: both sides of a branch meet in a shuffle, which they leave in turns.
__global__ void turns(int *p, unsigned mask, long long rounds) {
  int v = p[threadIdx.x];
  float f = v;
#pragma unroll 1
  for (long long round = 0; round < rounds; round++) {
    if (threadIdx.x % 32 < 20) v += __shfl_sync(mask, v, 1), p[threadIdx.x] = v;
    else v ^= __float_as_int(__shfl_sync(mask, f, 2)), f += 1;
    __syncthreads();
  }
  p[threadIdx.x] = v;
}

int main(int, char **words) {
  auto is = [&](const char *mode) { return !strcmp(words[1], mode); };
  int *p;
  cudaMalloc(&p, 1 << 14);
  cudaMemset(p, 0, 1 << 14);
  if (is("vote")) vote<<<1, 64>>>(p, ~0u, 20);
  if (is("match")) match<<<1, 64>>>(p, ~0u, 20);
  if (is("reduce")) reduce<<<1, 64>>>(p, ~0u, 20);
  if (is("syncwarp")) syncwarp<<<1, 64>>>(p, ~0u, 20);
  if (is("tail")) tail<<<3, 64>>>(p, 52);
  if (is("nested")) nested<<<1, 64>>>(p, ~0u, 20);
  if (is("no_barrier")) no_barrier<<<1, 32>>>(p, ~0u, 20);
  if (is("late")) late<<<1, 64>>>(p, 0xfffff, 20);
  if (is("yielded")) yielded<<<1, 32>>>(p, ~0u, 20);
  if (is("bystanders")) bystanders<<<1, 32>>>(p, 0xfffff, 10);
  if (is("healthy")) healthy<<<32, 128>>>(p, 0xfffff, 20, 1ll << 40);
  if (is("staggered")) staggered<<<2, 64>>>(p, ~0u, 20, 1ll << 40);
  if (is("turns")) turns<<<264, 128>>>(p, ~0u, 1ll << 40);
  printf("launched, %s\n", cudaGetErrorString(cudaGetLastError()));
  fflush(stdout);
  cudaDeviceSynchronize();
}
