// Launches through driver.c from several lines, as a C++ program does, and calls nccl.c, to which it is linked.
#include <alloca.h>
#include <cstring>
#include <thread>

extern "C" {
int cuLaunchKernel(const char *, int, int, int, int, int, int, int, void *, void *, void *);
struct UniqueId { char bytes[128]; };
int ncclCommInitRank(void **, int, UniqueId, int);
int ncclAllReduce(void *, void *, size_t, int, int, void *, void *);
__attribute__((noinline)) int cudaLaunchKernel(const char *name) { return cuLaunchKernel(name, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0) + 1; }
}
volatile int sum;

static inline void inlined() { sum += cudaLaunchKernel("inlined"); }

__attribute__((noinline)) void padded(int size) {
  std::memset(alloca(size), sum, size);
  sum += cudaLaunchKernel("padded");
}

int main() {
  for (int round = 0; round < 3; round++) {
    sum += cudaLaunchKernel("first");
    sum += cudaLaunchKernel("second");
    inlined();
    padded(64 << round);
  }
  std::thread([] { sum += cudaLaunchKernel("threaded"); }).join();
  void *communicator;
  ncclCommInitRank(&communicator, 4, {"id"}, 3);
  sum += ncclAllReduce(0, 0, 100, 9, 2, communicator, 0);
}
