// Waits on mbarriers through one inlined function. Each wait's address is 8 times its line, plus a variable.
__device__ __forceinline__ void await(unsigned bar, unsigned parity) {
  asm volatile("{.reg .pred p; RETRY: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra RETRY;}"
               ::"r"(bar), "r"(parity) : "memory");
}
#define AWAIT(parity) await(bars + 8 * __LINE__, parity)
extern "C" __global__ void sides(int *p, unsigned bars, int rounds) {
  bars += threadIdx.y;
  for (int round = 0; round < rounds; round++) {
    if (threadIdx.x < 32) {
      p[round] = round;
      AWAIT(round & 1);
    } else {
      AWAIT(0);
      p[threadIdx.x] += round;
    }
  }
}
extern "C" __global__ void roles(int *p, unsigned bars, int rounds) {
  bars += threadIdx.y;
  if (threadIdx.x < 32)
    for (int round = 0; round < rounds; round++) {
      AWAIT(round / 3 & 1);
      p[round] = round;
    }
  else
    for (int round = 0; round < rounds; round++) {
      AWAIT(round / 3 & 1);
      p[threadIdx.x] += round;
    }
}
extern "C" __global__ void stages(int *p, unsigned bars, int rounds) {
  bars += threadIdx.y;
  for (int round = 0; round < rounds; round++) {
    AWAIT(round & 1);
    p[threadIdx.x] += round;
    AWAIT(round >> 1 & 1);
    p[round] = round;
  }
}
