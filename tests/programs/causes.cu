// One fault for each argument of the program. It prints the address that is at fault.
#include <cassert>
#include <cstdio>
#include <cstring>
#include <cuda.h>
#include <string>

struct Job { int count; float scale; float *data; };
__device__ float table[64];

__global__ void scale(Job job, const float *factors, long long far) {
  long long i = threadIdx.x == 37 ? far : threadIdx.x;
  for (int round = 0; round < job.count; round++) job.data[i + round] *= job.scale * factors[round];
  __syncthreads();
}

__global__ void check(const int *values, int n) {
  int a = values[0], b = values[1], c = values[2];
  assert(a < n);
  assert(b < n);
  assert(c < n);
}

// Each data type and rank, as the driver encodes it.
void print_tensor_maps(void *base) {
  decltype(&cuTensorMapEncodeTiled) encode;
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void **)&encode, 12000, cudaEnableDefault);
  int sizes[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4};
  for (int type = 0; type < 13; type++) {
    CUtensorMap map;
    cuuint64_t dims[] = {64, 3, 5, 7, 9}, strides[] = {512, 1536, 7680, 53760};
    cuuint32_t box[] = {16, 1, 1, 1, 1}, steps[] = {1, 1, 1, 1, 1};
    if (encode(&map, (CUtensorMapDataType)type, 1 + type % 5, base, dims, strides, box, steps,
               CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_L2_PROMOTION_NONE,
               CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE))
      continue;
    printf("%llu %d %d ", (unsigned long long)base, sizes[type], 1 + type % 5);
    for (unsigned at = 0; at < sizeof map; at++) printf("%02x", ((unsigned char *)&map)[at]);
    printf("\n");
  }
}

int main(int, char **words) {
  std::string mode = words[1];
  float *data, *factors, *gone;
  cudaMalloc(&data, 4096);
  cudaMalloc(&gone, 32 << 20);
  cudaGetSymbolAddress((void **)&factors, table);
  cudaFree(gone);
  if (mode == "maps") return print_tensor_maps(data), 0;
  if (mode.rfind("assert", 0) == 0) {
    int values[3] = {};
    values[mode.back() - '0'] = 99;
    cudaMemcpy(data, values, sizeof values, cudaMemcpyHostToDevice);
    check<<<1, 1>>>((int *)data, 10);
    return cudaDeviceSynchronize();
  }
  long long far = mode == "bounds" ? 1ll << 34 : 37;
  float *used = mode == "host" ? new float[1 << 20] : mode == "null" ? nullptr : mode == "freed" ? gone : data;
  printf("address %llu\n", (unsigned long long)(used + far));
  fflush(stdout);
  scale<<<1, 64>>>({3, 0.7f, used}, factors, far);
  return cudaDeviceSynchronize();
}
