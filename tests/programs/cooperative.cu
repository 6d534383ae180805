// Prints whether the device may use pageable memory, and then traps in a kernel launched as its argument says.
#include <cstdio>
#include <string>
__global__ void give_up() { __trap(); }

int main(int, char **words) {
  std::string mode = words[1];
  int pageable;
  cudaDeviceGetAttribute(&pageable, cudaDevAttrPageableMemoryAccess, 0);
  printf("pageable=%d\n", pageable), fflush(stdout);
  cudaStream_t stream;
  cudaStreamCreate(&stream);
  if (mode == "captured") cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  cudaLaunchAttribute attribute = {cudaLaunchAttributeCooperative};
  attribute.val.cooperative = 1;
  cudaLaunchConfig_t how = {1, 32, 0, stream, &attribute, 1};
  if (mode == "plain") give_up<<<1, 32, 0, stream>>>();
  else if (mode == "attribute") cudaLaunchKernelEx(&how, give_up);
  else cudaLaunchCooperativeKernel((void *)give_up, 1, 32, nullptr, 0, stream);
  if (mode == "captured") {
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    cudaStreamEndCapture(stream, &graph), cudaGraphInstantiate(&replay, graph), cudaGraphLaunch(replay, stream);
  }
  return cudaDeviceSynchronize();
}
