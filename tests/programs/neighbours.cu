// Kernels that make a call. With 34 or 42 registers, the two that are reserved are ones that a callee may overwrite.
#include <cassert>
template <int N> __global__ void __maxnreg__(N) holding(volatile int *p) {
  int held[64];
#pragma unroll
  for (int i = 0; i < 64; i++) held[i] = p[i];
#pragma unroll
  for (int i = 0; i < 64; i++) p[i] = held[63 - i];
  assert(p[64]);
}

void (*kernels[])(volatile int *) = {holding<32>, holding<34>, holding<128>, holding<42>, holding<40>};
