// Builds a graph node by node, and changes it in each way between replays. With "fault", the last change is bad.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#define OK(call) if (cudaError_t error = (call)) printf("line %d: %s\n", __LINE__, cudaGetErrorName(error)), exit(1)

__global__ void put(int *cells, int value) { cells[blockIdx.x * blockDim.x + threadIdx.x] = value; }

int *cells, value;
void *values[] = {&cells, &value};
cudaKernelNodeParams putting(int what, unsigned blocks) { return value = what, cudaKernelNodeParams{(void *)put, blocks, 32, 0, values}; }

cudaGraph_t captured(cudaStream_t stream, int what) {
  cudaGraph_t graph;
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  put<<<6, 32, 0, stream>>>(cells, what);
  OK(cudaStreamEndCapture(stream, &graph));
  return graph;
}

int main(int, char **words) {
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t built, other;
  cudaGraphNode_t first, second, child;
  OK(cudaMalloc(&cells, 4096));
  OK(cudaStreamCreate(&stream));
  OK(cudaGraphCreate(&graph, 0));
  cudaKernelNodeParams node = putting(1, 2);
  OK(cudaGraphAddKernelNode(&first, graph, nullptr, 0, &node));
  node = putting(2, 2);
  OK(cudaGraphAddKernelNode(&second, graph, &first, 1, &node));
  OK(cudaGraphKernelNodeGetParams(second, &node));
  node.gridDim = 3;
  OK(cudaGraphKernelNodeSetParams(second, &node));
  OK(cudaGraphAddChildGraphNode(&child, graph, &second, 1, captured(stream, 3)));
  OK(cudaGraphInstantiate(&built, graph, 0));
  OK(cudaGraphInstantiate(&other, captured(stream, 7), 0));
  OK(cudaGraphLaunch(built, stream));
  node = putting(4, 5);
  OK(cudaGraphExecKernelNodeSetParams(built, second, &node));
  OK(cudaGraphNodeSetEnabled(built, first, 0));
  OK(cudaGraphLaunch(built, stream));
  OK(cudaGraphLaunch(other, stream));
  cudaGraphExecUpdateResultInfo result;
  OK(cudaGraphExecUpdate(other, captured(stream, 8), &result));
  OK(cudaGraphLaunch(other, stream));
  OK(cudaStreamSynchronize(stream));
  if (strcmp(words[1], "fault")) return 0;
  int *good = cells;
  cells += 1l << 36, node = putting(9, 5);
  OK(cudaGraphExecKernelNodeSetParams(built, second, &node));  // changed
  cells = good;
  OK(cudaGraphLaunch(other, stream));
  OK(cudaGraphLaunch(built, stream));  // replayed
  OK(cudaStreamSynchronize(stream));
}
