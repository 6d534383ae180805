// A kernel that ends in a bad store, and each way to learn of it.
// Usage: last_store WAY [healthy]. It prints the result.
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>
#include <unistd.h>

__global__ void scatter(float *out, long at) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i == 777 ? at : i] = 1;  // The store
}

__global__ void __launch_bounds__(1024, 2) spin(volatile int *flag) { while (!*flag) {} }

__global__ void busy(long cycles) { for (long began = clock64(); clock64() - began < cycles;) {} }

static int told(int status) { return printf("told %d\n", status), fflush(stdout), status != 0; }
template <class Ask> static int polled(Ask ask) {
  int status;
  while ((status = ask()) == cudaErrorNotReady) {}
  return status;
}

int main(int count, char **words) {
  std::string way = words[1];
  long at = count > 2 ? 0 : 1L << 36;
  float *out, *pinned, pageable[4];
  int *flag, sms, status = 0;
  cudaStream_t stream, other;
  cudaEvent_t start, end;
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  cudaFuncAttributes loaded;
  cudaMalloc(&out, 64 << 20), cudaMallocHost(&pinned, 16), cudaMallocHost(&flag, 4);
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking);
  // A timed event would bring the fault out by itself.
  cudaEventCreate(&start), cudaEventCreateWithFlags(&end, way == "elapsed" ? 0 : cudaEventDisableTiming);
  cudaFuncGetAttributes(&loaded, spin), cudaFuncGetAttributes(&loaded, busy);
  cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, 0);
  scatter<<<4, 256>>>(out, 0);
  cudaDeviceSynchronize();
  if (way == "legacy" || way == "copy" || way == "copy-in" || way == "copy-2d") stream = 0;
  if (way == "per-thread") stream = cudaStreamPerThread;
  *flag = 0;
  if (way == "beside") spin<<<1, 32, 0, other>>>(flag);
  bool is_graph = way == "graph" || way == "graph-copy";
  if (is_graph) cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  else cudaEventRecord(start, stream);
  if (way == "between") scatter<<<4, 256, 0, stream>>>(out, 1);
  scatter<<<4, 256, 0, stream>>>(out, at);  // The launch
  if (way == "between") scatter<<<4, 256, 0, stream>>>(out, 2);
  if (way == "interleaved") busy<<<1, 1, 0, other>>>(0);
  if (way == "callback" || way == "event" || way == "graph-copy" || way == "interleaved")
    cudaMemcpyAsync(pinned, out, 16, cudaMemcpyDeviceToHost, stream);
  if (way == "memset") cudaMemsetAsync(out, 0, 32 << 20, stream);
  if (way == "copy-up") cudaMemcpyAsync(out, pinned, 16, cudaMemcpyHostToDevice, stream);
  if (is_graph) {
    cudaStreamEndCapture(stream, &graph), cudaGraphInstantiate(&replay, graph);
    cudaGraphLaunch(replay, stream);  // The replay
  }
  // An event would be fenced, and so hide whether the other calls are confirmed.
  for (const char *each : {"event", "graph-copy", "interleaved", "memset", "copy-up", "event-query", "elapsed",
                           "other-stream", "full", "blocked"})
    if (way == each) cudaEventRecord(end, stream);

  if (way == "device" || way == "legacy") return told(cudaDeviceSynchronize());
  if (way == "stream-query") return told(polled([&] { return cudaStreamQuery(stream); }));
  for (const char *each : {"event", "graph-copy", "interleaved", "memset", "copy-up"})
    if (way == each) return told(cudaEventSynchronize(end));
  if (way == "event-query") return told(polled([&] { return cudaEventQuery(end); }));
  if (way == "elapsed") return told(polled([&] { return cudaEventElapsedTime(pageable, start, end); }));
  if (way == "copy") return told(cudaMemcpy(pageable, out, 16, cudaMemcpyDeviceToHost));
  if (way == "copy-in") return told(cudaMemcpy(out, pinned, 16, cudaMemcpyDefault));
  if (way == "copy-2d") return told(cudaMemcpy2D(pageable, 8, out, 64, 8, 2, cudaMemcpyDeviceToHost));
  if (way == "pageable") return told(cudaMemcpyAsync(pageable, out, 16, cudaMemcpyDeviceToHost, stream));
  if (way == "free") return told(cudaFree(out));
  if (way == "reset") return usleep(200), told(cudaDeviceReset());
  if (way == "exit") return usleep(200), 0;
  if (way == "thread") return std::thread([&] { status = cudaStreamSynchronize(stream); }).join(), told(status);
  if (way == "other-stream") return cudaStreamWaitEvent(other, end), told(cudaStreamSynchronize(other));
  if (way == "callback") {
    cudaStreamAddCallback(stream, [](cudaStream_t, cudaError_t status, void *) { _exit(told(status)); }, nullptr, 0);
    return sleep(20), 9;
  }
  if (way == "capture") {
    // Another thread is in the middle of a capture, which must survive.
    std::thread capturing([&] {
      cudaStreamBeginCapture(other, cudaStreamCaptureModeGlobal);
      scatter<<<4, 256, 0, other>>>(out, 0);
      for (*flag = 1; *(volatile int *)flag == 1;) {}
      status = cudaStreamEndCapture(other, &graph);
    });
    while (!*(volatile int *)flag) {}
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    cudaThreadExchangeStreamCaptureMode(&mode);
    int waited = cudaStreamSynchronize(stream);
    size_t nodes = 1;
    *flag = 2, capturing.join();
    if (!status) cudaGraphGetNodes(graph, nullptr, &nodes);
    return told(waited ?: status ?: nodes - 1);
  }
  // These leave the GPU no room, or its one queue blocked, until the synchronisation has returned.
  if (way == "full" || way == "blocked") cudaStreamWaitEvent(other, end);
  if (way == "full") spin<<<2 * sms, 1024, 0, other>>>(flag);
  if (way == "blocked") spin<<<1, 32, 0, other>>>(flag), busy<<<1, 1, 0, other>>>(0);
  status = way == "full" ? cudaEventSynchronize(end) : 0;
  status = status ?: cudaStreamSynchronize(stream);
  *(volatile int *)flag = 1;
  return told(status);
}
