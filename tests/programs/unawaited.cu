// Two blocks update one word, and main returns without waiting for them.
__global__ void add(int *total) {
  *total += blockIdx.x + 1;
}

int main() {
  int *total;
  cudaMalloc(&total, sizeof(int));
  add<<<2, 1>>>(total);
}
