// A callback that needs the mutex which main holds while it waits for the stream. "healthy" runs every kind to its end.
#include <cstdio>
#include <mutex>
#include <string>

std::mutex results;
long collected;

__global__ void produce(int *value) { *value = 1; }

void CUDART_CB collect(void *amount) {
  std::lock_guard<std::mutex> hold(results);  // callback
  collected += (long)amount;
}
void CUDART_CB collect_if_fine(cudaStream_t, cudaError_t status, void *amount) {
  if (status == cudaSuccess) collect(amount);
}

int healthy(cudaStream_t stream) {
  for (int count = 0; count < 1000; count++)
    cudaLaunchHostFunc(stream, collect, (void *)1), cudaStreamAddCallback(stream, collect_if_fine, (void *)2, 0);
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  cudaGraphNode_t node;
  cudaHostNodeParams held;
  size_t nodes = 1;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  cudaLaunchHostFunc(stream, collect, (void *)10000);
  cudaStreamEndCapture(stream, &graph);
  cudaGraphGetNodes(graph, &node, &nodes), cudaGraphHostNodeGetParams(node, &held);
  cudaGraphInstantiate(&replay, graph, 0);
  for (int count = 0; count < 5; count++) cudaGraphLaunch(replay, stream);
  cudaError_t status = cudaStreamSynchronize(stream);
  printf("%ld %d %ld\n", collected, held.fn == collect, (long)held.userData);
  return status;
}

int main(int, char **words) {
  std::string mode = words[1];
  int *value;
  cudaStream_t stream;
  cudaMalloc(&value, sizeof *value), cudaStreamCreate(&stream);
  produce<<<1, 1, 0, stream>>>(value);
  if (mode == "healthy") return healthy(stream);
  std::lock_guard<std::mutex> hold(results);
  if (mode == "function") cudaLaunchHostFunc(stream, collect, nullptr);
  else cudaStreamAddCallback(stream, collect_if_fine, nullptr, 0);
  cudaError_t status = cudaStreamSynchronize(stream);  // wait
  return puts(cudaGetErrorString(status));
}
