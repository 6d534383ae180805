// Kernels that hang, or only seem to, one for each argument. Needs sm_90a. A comment marks each line that a test names.
#include <cstdio>
#include <cstring>
#include <unistd.h>

__device__ __forceinline__ unsigned offset_of(void *p) { return __cvta_generic_to_shared(p); }
__device__ __forceinline__ void set_up(void *bar, unsigned count) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1; fence.proxy.async;" ::"r"(offset_of(bar)), "r"(count) : "memory");
}
__device__ __forceinline__ void signal(void *bar) {
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(offset_of(bar)) : "memory");
}
__device__ __forceinline__ bool has_ended(void *bar, unsigned parity) {
  unsigned done;
  asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
               : "=r"(done) : "r"(offset_of(bar)), "r"(parity) : "memory");
  return done;
}
__device__ __forceinline__ void await(void *bar, unsigned parity) {
  asm volatile("{.reg .pred p; RETRY: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra RETRY;}"
               ::"r"(offset_of(bar)), "r"(parity) : "memory");
}

// The lower lanes shuffle with a mask that names lanes 16 to 19, which match instead.
__global__ void masks(int *p, unsigned wide) {
  if (threadIdx.x < 16) p[threadIdx.x] = __shfl_sync(wide, p[64], 3);  // shuffle
  else if (threadIdx.x < 20) p[threadIdx.x] = __match_any_sync(wide, p[65]);  // match
}

// A reduction that waits for a lane which polls. The host could still end this.
__global__ void straggler(int *p) {
  if (threadIdx.x == 9) while (*(volatile int *)(p + 2) != 41) {}  // poll
  if (threadIdx.x < 12) p[8 + threadIdx.x] = __reduce_add_sync(0xfff, threadIdx.x);
}

__global__ void crossed(int *p) {
  if (threadIdx.x < 64) {
    while (*(volatile int *)p) {}
    asm volatile("bar.sync 1;" ::: "memory");  // first
    p[64 + threadIdx.x] = 1;
  } else {
    while (*(volatile int *)(p + 1)) {}
    asm volatile("bar.sync 2;" ::: "memory");  // second
    atomicAdd(p + 2, threadIdx.x);
  }
}

// The first round goes through. In the second, the readers wait for the wrong slot.
__global__ void slots(int *p, int rounds) {
  __shared__ int box[32];
  __shared__ unsigned long long taken, filled[4];
  if (threadIdx.x == 0) set_up(&taken, 64);
  if (threadIdx.x < 4) set_up(filled + threadIdx.x, 32);
  __syncthreads();
  for (int round = 0; round < rounds; round++) {
    if (threadIdx.x < 32) {
      box[threadIdx.x] = round;
      signal(filled + round);
      await(&taken, round & 1);  // writer
    } else {
      await(filled + 2 * round, 0);  // reader
      p[threadIdx.x] += box[threadIdx.x % 32];
      signal(&taken);
    }
  }
}

__global__ void short_copy(int *p) {
  __shared__ alignas(128) int rows[512];
  __shared__ unsigned long long landed;
  if (threadIdx.x == 0) {
    set_up(&landed, 1);
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 2048;" ::"r"(offset_of(&landed)) : "memory");
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 1280, [%2];"
                 ::"r"(offset_of(rows)), "l"(p), "r"(offset_of(&landed)) : "memory");
  }
  __syncthreads();
  await(&landed, 0);
  p[threadIdx.x] = rows[threadIdx.x];
}

// Nobody arrives, but the wait gives up after some hours.
__global__ void patient(int *p) {
  __shared__ unsigned long long never;
  if (threadIdx.x == 0) set_up(&never, 1);
  __syncthreads();
  for (long long began = clock64(); !has_ended(&never, 0) && clock64() - began < 1ll << 45;) {}
  p[threadIdx.x] = 1;
}

// A correct exchange that runs for hours, so its warps wait most of the time.
__global__ void healthy(int *p, long long rounds) {
  __shared__ unsigned long long there, back;
  if (threadIdx.x == 0) set_up(&there, 32), set_up(&back, 32);
  __syncthreads();
  for (long long round = 0; round < rounds; round++) {
    if (threadIdx.x < 32) {
      signal(&there);
      await(&back, round & 1);
      asm volatile("bar.sync 1, 64;" ::: "memory");
    } else {
      await(&there, round & 1);
      signal(&back);
      asm volatile("bar.sync 1, 64;" ::: "memory");
    }
  }
  p[threadIdx.x] = 1;
}

// 96 + 3 * 152 > 4 * 128
__global__ void __launch_bounds__(512, 1) greedy(int *p) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  if (threadIdx.x < 128) asm volatile("setmaxnreg.dec.sync.aligned.u32 96;");
  else asm volatile("setmaxnreg.inc.sync.aligned.u32 152;");  // more
#endif
  __syncthreads();
  p[threadIdx.x] = 1;
}

__device__ int tickets[2];
__global__ void everyone(int *p) {
  if (threadIdx.x == 0) {
    atomicAdd(tickets + 1, 1);
    while (((volatile int *)tickets)[1] != gridDim.x) __nanosleep(200);
  }
  __syncthreads();
  p[0] = 1;
}

__global__ void leader(int *p) {
  asm volatile("griddepcontrol.launch_dependents;");
  while (!*(volatile int *)p) {}
}
__global__ void follower(int *p) {
  asm volatile("griddepcontrol.wait;" ::: "memory");  // follow
  p[1] = p[2];
}

int main(int, char **words) {
  auto is = [&](const char *mode) { return !strcmp(words[1], mode); };
  int *p, sms;
  cudaMalloc(&p, 1 << 14);
  cudaMemset(p, 0, 1 << 14);
  cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, 0);
  cudaStream_t stream;
  cudaStreamCreate(&stream);
  // Loading a kernel can wait for those that run.
  cudaFuncAttributes loaded;
  cudaFuncGetAttributes(&loaded, follower);
  if (is("masks")) masks<<<1, 32>>>(p, 0xfffff);
  if (is("straggler")) straggler<<<1, 32>>>(p);
  if (is("crossed")) crossed<<<3, 128>>>(p);
  if (is("slots")) slots<<<1, 96>>>(p, 2);
  if (is("short_copy")) short_copy<<<1, 64>>>(p);
  if (is("patient")) patient<<<1, 64>>>(p);
  if (is("healthy")) healthy<<<sms * 4, 64>>>(p, 1ll << 40);
  if (is("greedy")) greedy<<<1, 512>>>(p);
  if (is("everyone")) everyone<<<sms * 2 + 5, 1024>>>(p);
  if (is("follower")) {
    leader<<<1, 32, 0, stream>>>(p);
    cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
    early.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t launch = {1, 32, 0, stream, &early, 1};
    cudaLaunchKernelEx(&launch, follower, p);
  }
  if (is("held")) {
    cudaLaunchHostFunc(stream, [](void *) { for (;;) pause(); }, nullptr);
    follower<<<1, 32, 0, stream>>>(p);
    follower<<<1, 32, 0, stream>>>(p);
  }
  printf("launched, %s\n", cudaGetErrorString(cudaGetLastError()));
  fflush(stdout);
  cudaDeviceSynchronize();
}
