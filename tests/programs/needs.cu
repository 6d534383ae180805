// Kernels whose occupancy depends on more than their registers and shared memory.
extern "C" __global__ void plain(int *p) { *p = 1; }

extern "C" __global__ void tenth_barrier(int *p) {
  asm volatile("bar.sync 9, 32;");
  *p = 1;
}

extern "C" __global__ void __launch_bounds__(384, 1) trading(int *p) {
  if (threadIdx.x < 128) asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
  else asm volatile("setmaxnreg.inc.sync.aligned.u32 64;");
  *p = 1;
}

#if __CUDA_ARCH__ == 1000
extern "C" __global__ void tensor_memory(int *p) {
  __shared__ unsigned taken;
  unsigned address = __cvta_generic_to_shared(&taken);
  asm volatile("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], 32;" ::"r"(address) : "memory");
  asm volatile("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, 32;" ::"r"(*p = taken));
}
#endif
