// One thread of many never leaves its loop. One kernel for each argument. A comment marks each line that a test names.
#include <cstdio>
#include <cstring>

// Bisection to a tolerance that floats of this size cannot reach.
__global__ void bisect(float *out, int odd_one) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float low = 0, high = i == odd_one ? 3e7f : 8, goal = high * 0.75f;
  while (high - low > 1e-3f) {  // bisect
    float middle = (low + high) / 2;
    if (middle < goal) low = middle;
    else high = middle;
  }
  out[i] = low;
}

// A step too small to move a double.
__global__ void march(double *out, int odd_one) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  double sum = 0, step = i == odd_one ? 1e-30 : 0.125, end = 2.5 + out[i];
  for (double time = 1.5; time < end; time += step) sum += time;  // march
  out[i] = sum;
}

// Collatz's sequence from a negative number, which has a cycle.
__global__ void collatz(int *out, int odd_one) {
  int i = blockIdx.x * blockDim.x + threadIdx.x, steps = 0;
  for (int n = i == odd_one ? -17 : i % 100 + 1; n != 1; steps++) n = n % 2 ? 3 * n + 1 : n / 2;  // collatz
  out[i] = steps;
}

__device__ int gates[64];
__device__ void enter(int *gate) {
  while (atomicExch(gate, 1)) __nanosleep(20);
}

// Thread `odd_one` enters its own gate where the others enter the next.
__global__ void exchange(int *out, int odd_one) {
  int i = blockIdx.x * blockDim.x + threadIdx.x, own = i % 63, next = i == odd_one ? own : own + 1;
  enter(gates + own);   // first gate
  enter(gates + next);  // second gate
  atomicAdd(out + own, 1);
  atomicExch(gates + next, 0), atomicExch(gates + own, 0);
}

// The lock word holds its owner, who forgets to release it in one round.
__global__ void owned(int *words, int odd_one, int rounds) {
  int i = blockIdx.x * blockDim.x + threadIdx.x, *word = words + i % 16;
  for (int round = 0; round < rounds; round++) {
    while (atomicCAS(word, 0, i + 1) != 0) {}  // owned
    atomicAdd(words + 100, 1);
    if (i != odd_one || round != 1) atomicExch(word, 0);
  }
}

// The thread has released the word, and the one that took it next has exited with it.
__global__ void released(int *words, int odd_one) {
  volatile int *turn = words + 8;
  if (threadIdx.x) return;
  if (blockIdx.x) {
    while (*turn != 1) {}
    while (atomicCAS(words, 0, 1) != 0) {}
    *turn = 2;
    return;
  }
  while (atomicCAS(words, 0, 1) != 0) {}
  atomicExch(words, 0);
  for (*turn = 1; *turn != 2;) {}
  while (atomicCAS(words, 0, 1) != 0) {}  // released
  words[9] = odd_one;
}

// A lock in shared memory, taken again by a function that its holder calls.
__device__ __noinline__ void note(int *latch, int *out) {
  while (atomicCAS(latch, 0, 1) != 0) {}  // inner latch
  *out += 1;
  atomicExch(latch, 0);
}
__global__ void reentered(int *out, int odd_one) {
  __shared__ int latch;
  if (threadIdx.x == 0) latch = 0;
  __syncthreads();
  while (atomicCAS(&latch, 0, 1) != 0) {}  // outer latch
  if (blockIdx.x * blockDim.x + threadIdx.x == odd_one) note(&latch, out);
  atomicExch(&latch, 0);
}

int main(int, char **words) {
  auto is = [&](const char *mode) { return !strcmp(words[1], mode); };
  int *p, odd_one = 5 * 64 + 41;
  cudaMalloc(&p, 1 << 14);
  cudaMemset(p, 0, 1 << 14);
  if (is("bisect")) bisect<<<8, 64>>>((float *)p, odd_one);
  if (is("march")) march<<<8, 64>>>((double *)p, odd_one);
  if (is("collatz")) collatz<<<8, 64>>>(p, odd_one);
  if (is("exchange")) exchange<<<8, 64>>>(p, odd_one);
  if (is("owned")) owned<<<8, 64>>>(p, odd_one, 50);
  if (is("released")) released<<<2, 32>>>(p, odd_one);
  if (is("reentered")) reentered<<<8, 64>>>(p, odd_one);
  printf("launched, %s\n", cudaGetErrorString(cudaGetLastError()));
  fflush(stdout);
  cudaDeviceSynchronize();
}
