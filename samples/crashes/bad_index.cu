// A word that is not in the vocabulary gets the id -1, which the next kernel uses as an index.
#include <cassert>
#include <cstdio>
#include <vector>
__global__ void look_up(const int *words, unsigned *ids, int known) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  ids[i] = words[i] < known ? words[i] : -1;
}
__global__ void weigh(const double *weights, const unsigned *ids, double *out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = weights[ids[i]];  // BUG for the words at 300 and 1717
}
__global__ void weigh_checked(const double *weights, const int *ids, double *out, int known) {
  int i = blockIdx.x * blockDim.x + threadIdx.x, id = ids[i];
  assert(id >= 0 && id < known);
  out[i] = weights[id];
}
int main(int count, char **) {
  const int length = 2048, known = 5000;
  std::vector<int> text(length);
  for (int i = 0; i < length; i++) text[i] = i * 7 % known;
  text[300] = text[1717] = 6001;
  int *words;
  unsigned *ids;
  double *weights, *out;
  cudaMalloc(&words, length * sizeof *words);
  cudaMalloc(&ids, length * sizeof *ids);
  cudaMalloc(&weights, known * sizeof *weights);
  cudaMalloc(&out, length * sizeof *out);
  cudaMemcpy(words, text.data(), length * sizeof *words, cudaMemcpyHostToDevice);
  cudaStream_t loading;
  cudaStreamCreate(&loading);
  look_up<<<8, 256, 0, loading>>>(words, ids, known);
  if (count > 1) weigh_checked<<<8, 256>>>(weights, (int *)ids, out, known);
  else weigh<<<8, 256>>>(weights, ids, out);
  fprintf(stderr, "%s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
