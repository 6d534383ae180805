// What the programs' host code shares.
#pragma once
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <vector>

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  fprintf(stderr, "CUDA error: %s\n", cudaGetErrorString(status));
  exit(1);
}

inline int *on_device(const std::vector<int> &values) {
  int *buffer;
  check(cudaMalloc(&buffer, values.size() * sizeof(int)));
  check(cudaMemcpy(buffer, values.data(), values.size() * sizeof(int), cudaMemcpyHostToDevice));
  return buffer;
}

inline void print_checksum(const int *buffer, size_t count) {
  std::vector<unsigned> values(count);
  check(cudaGetLastError());
  check(cudaMemcpy(values.data(), buffer, count * sizeof(int), cudaMemcpyDeviceToHost));
  unsigned checksum = 0;
  for (unsigned value : values) checksum = checksum * 31 + value;
  printf("checksum %u\n", checksum);
}
