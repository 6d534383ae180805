// Stands in for libcuda.so.1 in tests of how the recorder gets into a program. It hands out addresses and nothing more.
#include <cuda.h>
#include <string.h>
#undef cuGetProcAddress

static CUdeviceptr next = 0x700000000000;
CUresult cuInit(unsigned flags) { return CUDA_SUCCESS; }

// A test that pairs the record with a real dump gives that dump's context, and the addresses that it knows.
static CUcontext current = (CUcontext)0xC0;
void pretend(CUcontext context, CUdeviceptr address) { current = context, next = address - 4096; }
CUresult cuCtxGetCurrent(CUcontext *context) { return *context = current, CUDA_SUCCESS; }
CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) { return cuCtxGetCurrent(context); }
CUresult cuCtxSynchronize(void) { return CUDA_SUCCESS; }
CUresult cuStreamSynchronize(CUstream stream) { return CUDA_SUCCESS; }

// Stream 0xCA is always being captured.
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  return *status = stream == (CUstream)0xCA, CUDA_SUCCESS;
}
CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) { return CUDA_SUCCESS; }
CUresult cuLaunchKernel(CUfunction kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                        unsigned shared, CUstream stream, void **values, void **extra) {
  return CUDA_SUCCESS;
}
CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned flags) { return 0; }
CUresult cuStreamBatchMemOp(CUstream stream, unsigned count, CUstreamBatchMemOpParams *each, unsigned flags) { return 0; }
CUresult cuEventRecord(CUevent event, CUstream stream) { return CUDA_SUCCESS; }
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) { return CUDA_SUCCESS; }

CUresult cuGraphAddMemAllocNode(CUgraphNode *made, CUgraph graph, const CUgraphNode *after, size_t count,
                                CUDA_MEM_ALLOC_NODE_PARAMS *node) {
  return node->dptr = 0xA000, CUDA_SUCCESS;
}
CUresult cuGraphAddNode(CUgraphNode *made, CUgraph graph, const CUgraphNode *after, const CUgraphEdgeData *edges,
                        size_t count, CUgraphNodeParams *node) {
  return node->alloc.dptr = 0xB000, CUDA_SUCCESS;
}
CUresult cuMemPoolImportPointer(CUdeviceptr *address, CUmemoryPool pool, CUmemPoolPtrExportData *exported) {
  return *address = 0xC000, CUDA_SUCCESS;
}
CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags) {
  return CUDA_SUCCESS;
}
CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *properties, CUmemGenericAllocationHandle handle) {
  return properties->location.type = handle, CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) { return CUDA_SUCCESS; }
CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
  *address = __atomic_add_fetch(&next, 4096, __ATOMIC_RELAXED);
  return size ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuKernelGetName(const char **name, CUkernel kernel) { return *name = (const char *)kernel, CUDA_SUCCESS; }
CUresult cuLaunchKernelEx(const CUlaunchConfig *how, CUfunction kernel, void **values, void **extra) {
  return how->gridDimX ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags) {
  return *address = 0x1000 * handle.reserved[63], CUDA_SUCCESS;
}
CUresult cuIpcCloseMemHandle(CUdeviceptr address) { return CUDA_SUCCESS; }
CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *size, CUdeviceptr address) {
  return *base = address, *size = address / 0x1000, CUDA_SUCCESS;
}

static CUresult newer_version(void) { return CUDA_SUCCESS; }
CUresult cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *reason) {
  *function = !strcmp(name, "cuMemAlloc") ? (void *)cuMemAlloc : (void *)newer_version;
  if (!strcmp(name, "cuGetProcAddress")) *function = cuGetProcAddress_v2;
  return CUDA_SUCCESS;
}
