// Uses the runtime and the driver API, linked straight to libcuda, and prints what the pages must show as JSON lines.
#include <cuda.h>
#include <sys/wait.h>
#include <unistd.h>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>
#define OK(call) do { if (int error = (call)) { printf("%s failed with %d\n", #call, error); exit(1); } } while (0)

__device__ float table[25];
__global__ void hold(volatile int *flag) { table[1] = 0.1f; while (*flag == 0) {} }
__global__ void step(volatile int *flag, int round, int stuck) { while (round == stuck && *flag == 0) {} }
__global__ void behind() {}
__global__ void tiles(volatile int *flag) {
  __shared__ int tile[64];
  tile[threadIdx.x] = 100 * blockIdx.x + threadIdx.x;
  __syncthreads();
  while (*flag == 0) {}
  *flag = tile[63 - threadIdx.x];
}

void expect(const char *state, const char *type, const char *api, void *address, size_t size) {
  printf("[\"%s\", \"%s\", \"%s\", %zu, %zu]\n", state, type, api, (size_t)address, size);
}

void memory() {
  void *p;
  size_t pitch, page;
  OK(cudaMallocPitch(&p, &pitch, 100, 7));
  expect("live", "Device", "cuMemAllocPitch", p, pitch * 7);
  OK(cuMemAlloc((CUdeviceptr *)&p, 4321));
  expect("live", "Device", "cuMemAlloc", p, 4321);
  cudaResourceDesc linear = {cudaResourceTypeLinear};
  linear.res.linear = {(char *)p + 512, cudaCreateChannelDesc<float>(), 1024};
  cudaTextureDesc sampling = {};
  cudaTextureObject_t texture;
  OK(cudaCreateTextureObject(&texture, &linear, &sampling, nullptr));
  OK(cudaHostRegister(p = aligned_alloc(4096, 8192), 8192, 0));
  strcpy((char *)p, "registered");
  expect("live", "Host", "cuMemHostRegister", p, 8192);
  OK(cuMemAllocHost(&p, 555));
  expect("freed", "Host", "cuMemAllocHost", p, 555);
  OK(cudaFreeHost(p));
  OK(cudaMallocAsync(&p, 666, 0));
  expect("freed", "Device", "cuMemAllocAsync", p, 666);
  OK(cudaFreeAsync(p, 0));
  cudaMemPool_t pool;
  OK(cudaDeviceGetDefaultMemPool(&pool, 0));
  OK(cudaMallocFromPoolAsync(&p, 7777, pool, 0));
  expect("live", "Device", "cuMemAllocFromPoolAsync", p, 7777);

  CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED};
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
  OK(cuMemGetAllocationGranularity(&page, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
  CUdeviceptr range;
  OK(cuMemAddressReserve(&range, 3 * page, 0, 0, 0));
  for (int at = 0; at < 3; at++) {
    CUmemGenericAllocationHandle handle;
    OK(cuMemCreate(&handle, page, &properties, 0));
    OK(cuMemMap(range + at * page, page, 0, handle, 0));
    expect(at ? "freed" : "live", "Device", "cuMemMap", (void *)(range + at * page), page);
  }
  OK(cuMemUnmap(range + page, 2 * page));

  cudaMipmappedArray_t mipmap;
  cudaArray_t level;
  auto channels = cudaCreateChannelDesc<uchar4>();
  OK(cudaMallocMipmappedArray(&mipmap, &channels, {32, 32, 0}, 3));
  OK(cudaGetMipmappedArrayLevel(&level, mipmap, 1));
  cudaResourceDesc levels = {cudaResourceTypeMipmappedArray};
  levels.res.mipmap.mipmap = mipmap;
  sampling = {{cudaAddressModeMirror, cudaAddressModeBorder, cudaAddressModeClamp}, cudaFilterModeLinear, cudaReadModeNormalizedFloat};
  sampling.normalizedCoords = 1;
  OK(cudaCreateTextureObject(&texture, &levels, &sampling, nullptr));

  for (const char *state : {"freed", "live"}) {
    CUcontext context;
    OK(cuCtxCreate(&context, nullptr, 0, 0));
    OK(cuMemAlloc((CUdeviceptr *)&p, 900 + strlen(state)));
    expect(state, "Device", "cuMemAlloc", p, 900 + strlen(state));
    OK(*state == 'f' ? cuCtxDestroy(context) : cuCtxPopCurrent(&context));
  }

  std::vector<std::thread> threads;
  for (int at = 0; at < 4; at++)
    threads.emplace_back([] {
      void *own;
      for (int round = 0; round < 100; round++) { OK(cudaMalloc(&own, 31)); OK(cudaFree(own)); }
    });
  if (!fork()) _exit(0);
  wait(nullptr);
  for (auto &thread : threads) thread.join();
}

int main(int argc, char **argv) {
  const char *mode = argv[1];
  int *flag;
  cudaStream_t a, b;
  cudaFuncAttributes attributes;
  OK(cudaMalloc(&flag, 1 << 20));
  expect("live", "Device", "cuMemAlloc", flag, 1 << 20);
  // So large that the driver does it with a kernel, which takes a grid id.
  OK(cudaMemset(flag, 0, 1 << 20));
  OK(cudaStreamCreate(&a) || cudaStreamCreate(&b));
  // Loading a kernel waits for those that run.
  for (void *kernel : {(void *)hold, (void *)step, (void *)behind, (void *)tiles}) OK(cudaFuncGetAttributes(&attributes, kernel));
  if (!strcmp(mode, "memory")) {
    memory();
    hold<<<1, 1>>>(flag);
    behind<<<5, 1>>>();
    tiles<<<2, 64, 0, a>>>(flag);
  } else if (!strcmp(mode, "repeats")) {
    for (int round = 0; round < 10; round++) step<<<1, 32, 0, a>>>(flag, round, 3);
    behind<<<1, 1, 0, b>>>();
  } else if (!strcmp(mode, "graph")) {
    cudaGraph_t graph;
    cudaGraphExec_t runnable;
    step<<<1, 32, 0, a>>>(flag, 0, 1);
    behind<<<2, 1, 0, a>>>();
    OK(cudaStreamBeginCapture(a, cudaStreamCaptureModeGlobal));
    step<<<1, 32, 0, a>>>(flag, 1, 1);
    OK(cudaStreamEndCapture(a, &graph) || cudaGraphInstantiate(&runnable, graph) || cudaGraphLaunch(runnable, a));
    behind<<<3, 1, 0, a>>>();
    OK(cudaStreamBeginCapture(a, cudaStreamCaptureModeGlobal));
    behind<<<4, 1, 0, a>>>();
    OK(cudaStreamEndCapture(a, &graph));
  }
  OK(cudaGetLastError());
  printf("launched\n");
  fflush(stdout);
  cudaDeviceSynchronize();
}
