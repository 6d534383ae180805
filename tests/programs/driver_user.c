// Uses driver.c in the way that its argument names. With LINKED it is linked to it; with HOOK it is a user's own preload.
#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
typedef CUresult Allocate(CUdeviceptr *, size_t);
typedef __typeof__(cuGetProcAddress_v2) Get;

#ifdef HOOK
// Each finds what it hides in another of the usual ways. Were RTLD_NEXT the recorder's, `puts` would call itself.
int puts(const char *text) {
  printf("hooked ");
  return ((int (*)(const char *))dlsym(RTLD_NEXT, "puts"))(text);
}
CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
  void *library = getenv("BY_HANDLE") ? dlopen("libcuda.so.1", RTLD_NOW) : RTLD_NEXT;
  return ((Allocate *)dlsym(library, "cuMemAlloc_v2"))(address, size + 1);
}
#elif defined OWN_NAMES
// Loaders such as cuew keep pointers under the driver's names, and stubs have functions of those names.
void *cuew_pointer __asm__("cuMemFreeHost");
CUresult cuInit(unsigned flags) { return 77; }
int go(void) { return cuew_pointer = &cuew_pointer, cuInit(0); }
#else
static CUdeviceptr address;
#ifdef LINKED
static void *churn(void *unused) {
  CUdeviceptr own;
  for (int round = 0; round < 20000; round++) cuMemAlloc(&own, 7), cuMemFree(own);
  cuMemAlloc(&own, 8);
  return NULL;
}

static void launch(unsigned blocks, int overlaps) {
  CUlaunchAttribute attributes[2] = {{CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION}, {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION}};
  attributes[0].value.clusterDim.x = 2, attributes[0].value.clusterDim.y = attributes[0].value.clusterDim.z = 1;
  attributes[1].value.programmaticStreamSerializationAllowed = overlaps;
  CUlaunchConfig how = {blocks, 2, 3, 4, 5, 6, 0, NULL, attributes, 2};
  cuLaunchKernelEx(&how, (CUfunction)(overlaps ? "late" : "early"), NULL, NULL);
}

static void use(const char *mode) {
  cuMemAlloc(&address, 100);
  cuMemAlloc(&address, 0);
  Allocate *volatile by_pointer = cuMemAlloc;
  if (!strcmp(mode, "pointer")) by_pointer(&address, 5);
  if (!strcmp(mode, "crash")) raise(SIGKILL);
  if (!strcmp(mode, "wait")) puts("waiting"), fflush(stdout), getchar();
  for (int n = 0; !strcmp(mode, "many") && n < 70000; n++) cuMemAlloc(&address, 1);
  if (!strcmp(mode, "launches")) {
    for (int n = 0; n < 10000; n++) launch(1, 0);
    launch(0, 0), launch(9, 1);
  }
  for (int is_on = 0; !strcmp(mode, "cooperative") && is_on < 2; is_on++) {
    CUlaunchAttribute attribute = {CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value.cooperative = is_on};
    cuLaunchKernelEx(&(CUlaunchConfig){1, 1, 1, 1, 1, 1, 0, NULL, &attribute, 1}, (CUfunction)"kernel", NULL, NULL);
  }
  if (!strcmp(mode, "kinds")) {
    CUDA_MEM_ALLOC_NODE_PARAMS allocation = {.poolProps.location.type = CU_MEM_LOCATION_TYPE_DEVICE, .bytesize = 10};
    cuGraphAddMemAllocNode(NULL, NULL, NULL, 0, &allocation);
    CUgraphNodeParams node = {.type = CU_GRAPH_NODE_TYPE_MEM_ALLOC, .alloc.bytesize = 11}, other = {0};
    cuGraphAddNode(NULL, NULL, NULL, NULL, 0, &node), cuGraphAddNode(NULL, NULL, NULL, NULL, 0, &other);
    cuMemPoolImportPointer(&address, NULL, NULL);
    for (int location = 1; location <= 6; location++) cuMemMap(location << 20, 20 + location, 0, location, 0);
  }
  if (!strcmp(mode, "waits")) {
    CUstreamBatchMemOpParams operations[2] = {
      {.writeValue = {CU_STREAM_MEM_OP_WRITE_VALUE_32}},
      {.waitValue = {CU_STREAM_MEM_OP_WAIT_VALUE_64, 0x2000, .value64 = 1ull << 40, CU_STREAM_WAIT_VALUE_AND}}};
    cuEventRecord((CUevent)6, NULL);
    cuStreamWaitValue32((CUstream)0x10, 0x1000, 7, CU_STREAM_WAIT_VALUE_EQ | CU_STREAM_WAIT_VALUE_FLUSH);
    cuStreamBatchMemOp((CUstream)0x10, 2, operations, 0);
    cuEventRecord((CUevent)5, (CUstream)0x10), cuStreamWaitEvent((CUstream)0x20, (CUevent)5, 0);
  }
  if (!strcmp(mode, "ipc")) {
    CUipcMemHandle twice = {.reserved[63] = 2}, once = {.reserved[63] = 1};
    cuIpcOpenMemHandle(&address, twice, 0), cuIpcOpenMemHandle(&address, twice, 0), cuIpcCloseMemHandle(address);
    cuIpcOpenMemHandle(&address, once, 0), cuIpcCloseMemHandle(address);
  }
  if (!strcmp(mode, "threads") || !strcmp(mode, "only threads")) {
    pthread_t threads[4];
    for (int n = 0; n < 4; n++) pthread_create(&threads[n], NULL, churn, NULL);
    for (int n = 0; *mode == 't' && n < 10; n++) {
      if (!fork()) alarm(20), _exit(cuMemAlloc(&address, 55));
      int status;
      if (wait(&status) < 0 || status) exit(3);
    }
    for (int n = 0; n < 4; n++) pthread_join(threads[n], NULL);
  }
}
#else
static void use(const char *mode) {
  if (dlsym(RTLD_DEFAULT, "cuMemAlloc_v2") || !dlerror() || dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD)) exit(4);
  void *library = dlopen("libcuda.so.1", RTLD_NOW), *function;
  if (dlsym(library, "cuMemAllocManaged") || !dlerror()) exit(5);
  Get *get = dlsym(library, "cuGetProcAddress_v2");
  if (dlerror()) exit(6);
  get("cuGetProcAddress", (void **)&get, 13000, 0, NULL);
  get("cuMemAllocPitch", &function, 99000, 0, NULL);
  get("cuMemAlloc", &function, 13000, 0, NULL);
  ((Allocate *)function)(&address, 100);
  ((Allocate *)dlsym(library, "cuMemAlloc_v2"))(&address, 200);
}
#endif

int go(void) { return use(""), 0; }

int main(int argc, char **argv) {
  use(argc > 1 ? argv[1] : "");
  puts("done");
  return 0;
}
#endif
