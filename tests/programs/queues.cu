// Work that the recorder's marks must neither reorder nor misjudge: queues MODE
#include <cuda.h>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <thread>
#include <unistd.h>

__device__ long nanoseconds() {
  long time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

// Sets the second word if the first is not set in time.
__global__ void await(volatile int *flag, long milliseconds) {
  asm volatile("griddepcontrol.launch_dependents;");
  for (long end = nanoseconds() + milliseconds * 1000000; !*flag && nanoseconds() < end;) {}
  flag[1] = !*flag;
}
__global__ void release(volatile int *flag) { *flag = 1; }
__global__ void after(volatile int *flag) { flag[2] = 1; }

int *flag, *memory;
cudaStream_t first, second;

cudaGraphExec_t graph_of(int kernels, long milliseconds) {
  cudaGraph_t graph;
  cudaGraphExec_t made;
  cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal);
  for (int at = 0; at < kernels; at++) await<<<1, 1, 0, first>>>(flag, milliseconds), usleep(100);
  cudaStreamEndCapture(first, &graph), cudaGraphInstantiate(&made, graph);
  return made;
}

// Prints whether a kernel in another stream could run while that work, and a kernel before it, were unfinished.
template <typename Work> void overlaps(const char *name, Work work) {
  flag[0] = flag[1] = 0;
  work();
  release<<<1, 1, 0, second>>>(flag), cudaDeviceSynchronize();
  printf("%s %s\n", name, flag[1] ? "waits" : "overlaps");
}

void orders() {
  cudaGraphExec_t graph = graph_of(1, 300);
  auto spin = [] { await<<<1, 1, 0, first>>>(flag, 300); };
  overlaps("kernel", spin);
  overlaps("graph", [&] { cudaGraphLaunch(graph, first); });
  overlaps("copy", [&] { spin(), cudaMemcpyAsync(memory, flag + 8, 4, cudaMemcpyHostToDevice, second); });
  overlaps("copy back", [&] { spin(), cudaMemcpyAsync(flag + 8, memory, 4, cudaMemcpyDeviceToHost, second); });
  overlaps("copy within", [&] { spin(), cudaMemcpyAsync(memory, memory + 8, 4, cudaMemcpyDeviceToDevice, second); });
  overlaps("value", [&] { spin(), cuStreamWaitValue32(second, (CUdeviceptr)(flag + 8), 0, CU_STREAM_WAIT_VALUE_EQ); });
  overlaps("callback", [&] { spin(), cudaLaunchHostFunc(second, [](void *) {}, nullptr); });
  overlaps("dependent", [&] {
    cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
    early.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t how = {1, 1, 0, first, &early, 1};
    spin(), cudaLaunchKernelEx(&how, release, flag), cudaStreamSynchronize(first);
  });
}

int main(int, char **words) {
  auto is = [=](const char *mode) { return !strcmp(words[1], mode); };
  cudaMallocHost(&flag, 4096), cudaMalloc(&memory, 4096), memset(flag, 0, 4096);
  cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking), cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking);
  // Loading a kernel waits for those that run.
  await<<<1, 1>>>(flag, 0), release<<<1, 1>>>(flag + 4), after<<<1, 1>>>(flag), cudaDeviceSynchronize();
  if (is("orders")) orders();
  if (is("queue")) {
    cudaEvent_t done;
    cudaEventCreateWithFlags(&done, cudaEventDisableTiming);
    for (int at = 0; at < 600; at++) await<<<1, 1, 0, first>>>(flag, 5);
    cudaEventRecord(done, first), cudaStreamWaitEvent(second, done), after<<<1, 1, 0, second>>>(flag);
    cudaFree(memory);
  }
  if (is("hang")) {
    for (int at = 0; at < 300; at++) after<<<1, 1>>>(flag);
    await<<<1, 1>>>(flag, 3000);  // The long launch
    for (int at = 0; at < 3000; at++) after<<<1, 1>>>(flag);
  }
  if (is("graph")) cudaGraphLaunch(graph_of(1, 3000), first);  // The long replay
  if (is("capture")) {
    std::atomic<bool> is_done{false};
    std::thread other([&] { while (!is_done) after<<<1, 1, 0, second>>>(flag); });
    for (int at = 0; at < 5; at++) cudaGraphLaunch(graph_of(1000, 0), first);
    is_done = true, other.join();
  }
  for (int at = 0; is("resets") && at < 4; at++) {
    cudaMalloc(&memory, 4096), cudaMemset(memory, 0, 4096);
    for (int launch = 0; launch < 100; launch++) await<<<1, 1>>>(memory, 1);
    cudaDeviceReset();
  }
  printf("status %d %d\n", cudaDeviceSynchronize(), cudaGetLastError());
}
