// Answers with the toolkit's cuda_occupancy.h, on the host. Each input line is
// `major minor warp_slots threads registers shared_bytes barriers virtual_resources`.
#include <climits>
#include <cstdio>
#include <cuda_occupancy.h>

int main() {
  cudaOccDeviceProp device;
  cudaOccFuncAttributes kernel;
  int slots, threads;
  size_t shared;
  while (scanf("%d %d %d %d %d %zu %d %d", &device.computeMajor, &device.computeMinor, &slots, &threads,
               &kernel.numRegs, &shared, &kernel.numBlockBarriers, &kernel.virtualResourceCount) == 8) {
    // The SM's shared memory is the largest carve-out that the header knows, so that it is not taken on trust.
    size_t most = 0;
    for (size_t next = 1; cudaOccAlignUpShmemSizeVoltaPlus(&next, &device) == CUDA_OCC_SUCCESS; next++) most = next;
    device.maxThreadsPerBlock = 1024;
    device.maxThreadsPerMultiprocessor = 32 * slots;
    device.regsPerBlock = device.regsPerMultiprocessor = 65536;
    device.warpSize = 32;
    device.numSms = 1;
    device.reservedSharedMemPerBlock = device.computeMajor >= 8 ? 1024 : 0;
    device.sharedMemPerBlock = 48 * 1024;
    device.sharedMemPerMultiprocessor = most;
    device.sharedMemPerBlockOptin = most - device.reservedSharedMemPerBlock;
    kernel.maxThreadsPerBlock = INT_MAX;
    kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
    kernel.maxDynamicSharedSizeBytes = shared;
    cudaOccDeviceState state;
    cudaOccResult r;
    if (cudaOccMaxActiveBlocksPerMultiprocessor(&r, &device, &kernel, &state, threads, shared)) return 1;
    printf("%d %d %d %d %d %d %d\n", r.activeBlocksPerMultiprocessor, r.blockLimitWarps, r.blockLimitBlocks,
           r.blockLimitRegs, r.blockLimitSharedMem, r.blockLimitBarriers, r.blockLimitVirtual);
  }
}
