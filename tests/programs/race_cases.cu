// Kernels at the edges of the race search. Those named correct_* have no race.
#include <cuda/atomic>
#include <cuda_pipeline.h>

#define KERNEL(name) __global__ void name(const int *in, int *out, int *state)

// The second warp is held inside the shut barrier, with its PC on the load.
KERNEL(correct_behind_barrier) {
  __shared__ int cell;
  if (threadIdx.x == 0) cell = in[1];
  __syncthreads();
  out[blockIdx.x * blockDim.x + threadIdx.x] = cell;
}

__device__ __noinline__ void put(int *to, int value) { *to = value; }

// Every thread's stack has the same generic addresses.
KERNEL(correct_own_stack) {
  int cells[4] = {}, i = blockIdx.x * blockDim.x + threadIdx.x;
  put(in[0] ? out : &cells[in[1] % 4], in[i]);
  out[i] = cells[in[2] % 4];
}

// So has every block's shared memory.
KERNEL(correct_own_shared) {
  __shared__ int cells[64];
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  put(in[0] ? out : &cells[threadIdx.x], in[i]);
  out[i] = cells[threadIdx.x];
}

// Every lane has the address, and one has the predicate.
KERNEL(correct_guarded) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  asm volatile("{ .reg .pred p; setp.eq.s32 p, %1, 40; @p st.global.s32 [%0], %1; }" ::"l"(out), "r"(i));
  state[i] = i;
}

// The three loads become one of 16 bytes, whose last word another warp writes.
KERNEL(correct_widened) {
  __shared__ __align__(16) int cells[4];
  if (threadIdx.x < 3) cells[threadIdx.x] = in[threadIdx.x];
  __syncthreads();
  if (threadIdx.x == 32) *(volatile int *)&cells[3] = in[3];
  if (threadIdx.x == 0) out[blockIdx.x] = cells[0] * cells[1] + cells[2];
}

KERNEL(correct_widened_global) {
  int4 *points = (int4 *)state + threadIdx.x;
  if (blockIdx.x) points->w = 7;
  else out[threadIdx.x] = points->x + points->y + points->z;
}

KERNEL(correct_widened_bytes) {
  char4 *pixel = (char4 *)state + threadIdx.x;
  if (blockIdx.x) pixel->w = 7;
  else out[threadIdx.x] = pixel->x + pixel->y + pixel->z;
}

// Every warp loads the total, and all but the first discard it.
KERNEL(correct_hoisted) {
  __shared__ int total;
  if (threadIdx.x == 0) total = in[1];
  __syncwarp();
  out[blockIdx.x * blockDim.x + threadIdx.x] = threadIdx.x < 32 ? total : 0;
}

KERNEL(correct_hoisted_from_loop) {
  __shared__ int bonus;
  int i = blockIdx.x * blockDim.x + threadIdx.x, sum = 0;
  if (threadIdx.x == 0) bonus = in[1];
  for (int k = 0; k < in[3] % 8 + 2; ++k) sum += in[i + k] > 5000 ? bonus : 1;
  __syncthreads();
  out[i] = sum;
  state[i] = bonus;
}

// Each of these atomics works on a whole word, whose other bytes the second block writes.
KERNEL(correct_narrow_atomics) {
  unsigned short *halves = (unsigned short *)out + 2 * threadIdx.x;
  char *bytes = (char *)state + 4 * threadIdx.x;
  if (blockIdx.x) {
    halves[1] = 7;
    bytes[1] = 7;
  } else {
    atomicCAS(halves, (unsigned short)0, (unsigned short)1);
    cuda::atomic_ref<char, cuda::thread_scope_device>(*bytes).fetch_add(1, cuda::memory_order_relaxed);
  }
}

// The lane that drew the last ticket knows that the others have drawn theirs.
KERNEL(correct_last_lane_resets) {
  int *counter = state + blockIdx.x * 2 + threadIdx.x / 32;
  if (atomicInc((unsigned *)counter, 100) == 31) *counter = 0;
}

// The programming guide's own atomic: the swap checks whatever the first load gave.
KERNEL(correct_swap_loop) {
  if (threadIdx.x % 32) return;
  int seen = *out, expected;
  do {
    expected = seen;
    seen = atomicCAS(out, expected, expected * 3 + in[threadIdx.x]);
  } while (seen != expected);
}

KERNEL(correct_volatile_flag) {
  volatile int *flag = state;
  if (threadIdx.x) return;
  if (blockIdx.x) {
    out[0] = in[1];
    __threadfence();
    *flag = 1;
  } else {
    while (!*flag) {}
    __threadfence();
    out[1] = out[0];
  }
}

// The order changes how far one sweep gets, and the next sweep makes up for it.
KERNEL(correct_volatile_relaxation) {
  volatile int *labels = out;
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i == 0) __nanosleep(200000);
  if (i % 64 == 0) labels[i] = max(labels[i ^ 64], i + 1);
}

KERNEL(same_value) {
  if (in[blockIdx.x * blockDim.x + threadIdx.x] > 500) *out = 1;
}

KERNEL(other_values) {
  if (threadIdx.x == 0) *out = blockIdx.x + 1;
}

KERNEL(racy_fifth_value) {
  if (threadIdx.x % 8 == 0) *out = blockIdx.x == 1 && threadIdx.x == 56;
}

KERNEL(racy_widened) {
  int4 *points = (int4 *)state + threadIdx.x;
  if (blockIdx.x) points->z = 7;
  else out[threadIdx.x] = points->x + points->y + points->z;
}

KERNEL(racy_hoisted) {
  __shared__ int total;
  if (threadIdx.x == 0) total = in[1];
  __syncwarp();
  out[blockIdx.x * blockDim.x + threadIdx.x] = threadIdx.x < 33 ? total : 0;
}

KERNEL(racy_narrow_atomic) {
  unsigned short *half = (unsigned short *)out + 2 * threadIdx.x;
  if (blockIdx.x) *half = 7;
  else atomicCAS(half, (unsigned short)0, (unsigned short)1);
}

// In these two, each warp has a word of its own.
KERNEL(racy_lanes_check_then_atomic) {
  int *most = out + blockIdx.x * 2 + threadIdx.x / 32;
  if (*most < in[threadIdx.x]) atomicMax(most, in[threadIdx.x]);
}

KERNEL(racy_lanes_on_both_sides) {
  int *cell = state + blockIdx.x * 2 + threadIdx.x / 32;
  if (threadIdx.x % 32 == 1) *cell = in[1];
  else for (int k = 0; k < in[1] % 3 + 1; ++k) out[blockIdx.x * 256 + threadIdx.x * 4 + k] = *cell;
}

KERNEL(racy_behind_float_test) {
  if (in[1] * 0.5f < 0.01f) return;
  if (threadIdx.x == 32) *out = blockIdx.x + 1;
}

// The forecast cannot compute this address.
KERNEL(racy_float_index) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i == 3 || i == 100 ? 4096 + (int)(in[5] * 0.25f) : i] = i;
}

KERNEL(two_races) {
  __shared__ int cell;
  if (threadIdx.x == 0) cell = in[1];
  if (threadIdx.x == 32) out[blockIdx.x] = cell;
  if (threadIdx.x == 0) *state = blockIdx.x;
}

KERNEL(one_warp) { out[threadIdx.x / 2] = threadIdx.x; }

__device__ int counter;

KERNEL(on_a_variable) {
  if (threadIdx.x == 0) out[blockIdx.x] = ++counter;
}

// Races only if the first input is not zero.
KERNEL(on_demand) {
  if (threadIdx.x == 0) out[in[0] ? 0 : blockIdx.x] = blockIdx.x + 1;
}

// Nobody sets the flag.
KERNEL(spins) {
  if (threadIdx.x) return;
  *out = blockIdx.x + 1;
  while (!*(volatile int *)state) {}
  out[1] = blockIdx.x + 1;
}

KERNEL(partly_covered) {
  __shared__ int staged[64];
  __pipeline_memcpy_async(&staged[threadIdx.x], &in[threadIdx.x], 4);  // not judged
  __pipeline_commit();
  __pipeline_wait_prior(0);
  out[blockIdx.x * blockDim.x + threadIdx.x] = staged[threadIdx.x];
  if (in[0])
    atomicAdd(state, 1);  // never reached
}

// ptxas may drop the WARPSYNC, but has to leave a trace for the lanes to count as ordered.
KERNEL(correct_syncwarp) {
  __shared__ int cells[64];
  cells[threadIdx.x] = in[threadIdx.x];
  __syncwarp();
  out[blockIdx.x * blockDim.x + threadIdx.x] = cells[threadIdx.x ^ 1];
}
