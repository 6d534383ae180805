// One fault for each argument of the program, of kinds that the sample dumps lack.
#include <cassert>
#include <cooperative_groups.h>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

struct State { int count; float *data; size_t first; };

__global__ void fill(State state) {
  if (threadIdx.x < state.count) state.data[state.first + threadIdx.x] += 1;
  __syncthreads();
}

__global__ void check(const int *ids, int *out) {
  assert(ids[threadIdx.x] >= 0);
  out[threadIdx.x] = ids[threadIdx.x];
}

__global__ void meet(float *data) {
  data[threadIdx.x] = 1;
  cooperative_groups::this_grid().sync();
  data[0] = data[1];
}

// Leaves a pointer that has overrun into the window of shared memory, where the next kernel must load it from.
__global__ void aim(char **slot, int far) {
  __shared__ char own[16];
  *slot = own + far;
}

__global__ void follow(char **slot) {
  char *target = *slot;
  asm volatile("st.global.u32 [%0], 1;" ::"l"(target) : "memory");
  for (int round = 0; round < 1000; round++) __nanosleep(1000);
  slot[1] = target;
}

int main(int, char **words) {
  std::string mode = words[1];
  float *data;
  cudaMalloc(&data, 4096);
  cudaMemset(data, 0xff, 4096);
  // The padding behind `count` gets half of a pointer to the heap.
  State state;
  void *stale = malloc(1);
  memcpy(&state, &stale, sizeof stale);
  *(volatile int *)&state.count = 32;
  state.data = mode == "null" ? nullptr : data, state.first = 1ul << 34;
  if (mode == "pageable") {
    int may_use;
    cudaDeviceGetAttribute(&may_use, cudaDevAttrPageableMemoryAccess, 0);
    printf("pageable %d\n", may_use), fflush(stdout);
    state.data = (float *)stale;
  }
  if (mode == "asserts") check<<<64, 256>>>((int *)data, (int *)data + 512);
  else if (mode == "grid") meet<<<4, 64>>>(data);
  else if (mode == "window") aim<<<1, 1>>>((char **)data, 2 << 20), follow<<<1, 1>>>((char **)data);
  else fill<<<1, 32>>>(state);
  return cudaDeviceSynchronize();
}
