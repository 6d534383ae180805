// Kernels for the model GPU, in which thread 5 is the odd one. A comment marks each line that a test names.
__device__ void take(int *word) {
  while (atomicCAS(word, 0, 1)) {}
}
__device__ void give(int *word) { atomicExch(word, 0); }

// The indices come from memory, so only the registers tell them.
__global__ void loaded(int *words, const int *pairs) {
  int a = pairs[2 * threadIdx.x], b = pairs[2 * threadIdx.x + 1];
  take(words + a);  // loaded first
  take(words + b);  // loaded second
  give(words + b), give(words + a);
}

__global__ void wide(unsigned long long *words) {
  unsigned long long *own = words + threadIdx.x, *next = own + (threadIdx.x != 5) * 32;
  while (atomicCAS(own, ~0ull, threadIdx.x) != ~0ull) {}   // wide first
  while (atomicCAS(next, ~0ull, threadIdx.x) != ~0ull) {}  // wide second
  *(volatile unsigned long long *)next = ~0ull, *(volatile unsigned long long *)own = ~0ull;
}

// The first loop can also end without the lock.
__global__ void impatient(int *words, int tries) {
  int *own = words + threadIdx.x;
#pragma unroll 1
  while (atomicCAS(own, 0, 1) && --tries) {}  // impatient first
  take(own + (threadIdx.x != 5) * 32);        // impatient second
}

// So can this one, if the word holds 2.
__global__ void lenient(int *words) {
  int *own = words + threadIdx.x;
  while (atomicCAS(own, 0, 1) == 1) {}  // lenient first
  take(own + (threadIdx.x != 5) * 32);  // lenient second
}

// The store might have released the lock, and nothing is left of its address.
__global__ void scattering(int *words, const int *where) {
  int *own = words + threadIdx.x;
  take(own);  // scattering first
  words[where[0] * where[1]] = 0;
  take(own + (threadIdx.x != 5) * 32);  // scattering second
}

// In all the rest, thread 5 waits for a word that it does not hold.
__global__ void others(int *words) {
  take(words + threadIdx.x);
  take(words + threadIdx.x + 32);
}

__global__ void stored(volatile int *words) {
  take((int *)words + threadIdx.x);
  words[threadIdx.x] = 0;
  if (threadIdx.x == 6) words[5] = 1;
  __syncthreads();
  take((int *)words + threadIdx.x);
}

__global__ void tried(int *words) {
  if (atomicCAS(words + threadIdx.x, 0, 1) == 0) words[64 + threadIdx.x] = 1;
  if (threadIdx.x == 5) take(words + threadIdx.x);
}

// It has moved on from the taken slot, and then waits for that one.
__global__ void probing(int *words) {
  int at = threadIdx.x;
  while (atomicCAS(words + at, 0, 1)) at += 32;
  if (threadIdx.x == 5) take(words + threadIdx.x);
}

__global__ void answered(int *words) {
  take(words + threadIdx.x);
  if (threadIdx.x == 5) while (atomicCAS(words + 5, 2, 3) != 2) {}
}

__global__ void unequal(int *words) {
  if (threadIdx.x == 5) while (atomicExch(words, 1) != 7) {}
}

// Loops that do not end for thread 5.
__global__ void striding(long long *out, long long end) {
  long long stride = threadIdx.x == 5 ? -(6ll << 32) : 1, at = 1, noise = out[threadIdx.x];
#pragma unroll 1
  for (; at != end; at += stride) noise = noise * 31 + at;
  out[threadIdx.x] = noise;
}

__global__ void chasing(const int *next, int *out) {
  int at = threadIdx.x, hops = 0;
#pragma unroll 1
  while (at >= 0) at = next[at], hops++;
  out[threadIdx.x] = hops;
}

// The inner loop ends each time, and the outer one never does.
__global__ void sweeping(float *cells, int sweeps) {
  float limit = cells[threadIdx.x], residual = 100;
#pragma unroll 1
  do {
#pragma unroll 1
    for (int sweep = 0; sweep < sweeps; sweep++) residual *= 0.5f;
  } while (residual >= limit);
  cells[threadIdx.x] = residual;
}

// A sum by compare-and-swap, which a NaN never leaves since it equals nothing.
__global__ void updating(float *cells) {
  float seen = cells[threadIdx.x], assumed;
  do {
    assumed = seen;
    seen = __int_as_float(atomicCAS((int *)cells + threadIdx.x, __float_as_int(assumed), __float_as_int(assumed + 1)));
  } while (assumed != seen);
}
