// Forks while another thread launches kernels and looks up symbols. Then it hangs in a graph whose nodes make memory.
#include <cstdio>
#include <dlfcn.h>
#include <atomic>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
__global__ void tick() {}
__global__ void hold(volatile int *first, int *second) {
  for (*first = 0; !*first;) *second = 1;
}

int hung_children() {
  void *maths = dlopen("libm.so.6", RTLD_NOW);
  std::atomic<bool> done{false};
  tick<<<1, 1>>>();
  std::thread busy([&] {
    for (int round = 0; !done; round++) {
      dlsym(maths, "cos");
      if (round % 64 == 0) tick<<<1, 1>>>();
    }
  });
  int hung = 0, status;
  for (int round = 0; round < 200 && !hung; round++) {
    if (!fork()) alarm(3), dlsym(maths, "sin"), _exit(0);
    hung += wait(&status) > 0 && WIFSIGNALED(status);
  }
  done = true;
  busy.join();
  return hung;
}

int main() {
  printf("hung=%d\n", hung_children());
  cudaDeviceSynchronize();
  cudaGraph_t graph;
  cudaGraphCreate(&graph, 0);
  cudaGraphNode_t nodes[3];
  cudaMemAllocNodeParams first = {};
  first.poolProps.allocType = cudaMemAllocationTypePinned;
  first.poolProps.location.type = cudaMemLocationTypeDevice;
  first.bytesize = 5000;
  cudaGraphAddMemAllocNode(&nodes[0], graph, nullptr, 0, &first);
  cudaGraphNodeParams second = {cudaGraphNodeTypeMemAlloc};
  second.alloc.poolProps = first.poolProps;
  second.alloc.bytesize = 6000;
  cudaGraphAddNode(&nodes[1], graph, nullptr, nullptr, 0, &second);
  void *arguments[] = {&first.dptr, &second.alloc.dptr};
  cudaKernelNodeParams kernel = {(void *)hold, 1, 1, 0, arguments};
  cudaGraphAddKernelNode(&nodes[2], graph, nodes, 2, &kernel);
  cudaGraphExec_t ready;
  cudaGraphInstantiate(&ready, graph);
  cudaGraphLaunch(ready, 0);
  printf("first=%p second=%p\n", first.dptr, second.alloc.dptr);
  fflush(stdout);
  return cudaDeviceSynchronize();
}
