// Every way in which control can leave a straight line: calls, pointers, the driver, a jump table.
#include <cassert>
#include <cstdio>
__device__ __noinline__ int leaf(int a, int b, int c) { return a * b + c * threadIdx.x; }
__device__ __noinline__ int other(int a, int b, int c) { return a - b + c; }
__device__ int (*table[2])(int, int, int) = {leaf, other};

__global__ void calling(int *p) {
  int a = p[1], b = p[2], c = p[3], d = p[9];
  p[0] = leaf(a, b, c) + d;
  printf("%d", a);
  p[4] = table[a & 1](a, b, c) + d;
  switch (p[5]) {
    case 0: p[6] = a; break;
    case 1: p[17] = b * d; break;
    case 2: p[8] = c; __syncthreads(); break;
    case 3: p[19] = a * a; break;
    case 4: p[33] = d / a; break;
    case 5: p[12] = b ^ c; break;
    case 6: p[77] = __shfl_sync(~0u, a, b); break;
    case 7: p[99] = 1; p[3] = 9; break;
    case 8: p[65] = a + b + c; break;
  }
  assert(a);
}
