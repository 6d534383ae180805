// Stands in for libcuda.so.1 in tests of how the recorder gets into a program. It hands out addresses and nothing more.
#include <cuda.h>
#include <string.h>
#undef cuGetProcAddress

static CUdeviceptr next = 0x700000000000;
CUresult cuInit(unsigned flags) { return CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext *context) { return *context = (CUcontext)0xC0, CUDA_SUCCESS; }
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
