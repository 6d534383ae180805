// Whether work that was queued behind a faulting kernel still hands the host a result: after_fault load|assert|trap [again]
// With `again`, a second fault is launched while the GPU is halted for the dump, which must go to a named pipe.
#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <unistd.h>

static volatile bool is_launched;

__global__ void gather(const float *table, long index, char kind, float *value) {
  if (kind == 'a') assert(index < 256);
  if (kind == 't') __trap();
  *value = table[kind == 'l' ? index : 0] + 1;
}

__global__ void deliver(const float *value, volatile float *result) { *result = *value; }

int main(int count, char **words) {
  float *table, *result;
  int least, greatest;
  cudaStream_t stream, urgent;
  cudaMalloc(&table, 1024), cudaMemset(table, 0, 1024), cudaMallocHost(&result, sizeof *result);
  cudaDeviceGetStreamPriorityRange(&least, &greatest);
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  cudaStreamCreateWithPriority(&urgent, cudaStreamNonBlocking, greatest);
  gather<<<1, 1, 0, stream>>>(table, 0, 'l', table + 1), deliver<<<1, 1, 0, stream>>>(table + 1, result);
  cudaDeviceSynchronize();
  *result = -1;
  if (count > 2)
    std::thread([=] {
      FILE *dump = fopen(getenv("CUDA_COREDUMP_FILE"), "r");
      std::thread([=] { gather<<<1, 1, 0, urgent>>>(table, 1L << 36, 'l', table + 2), is_launched = true; }).detach();
      sleep(1);
      printf("the second fault %s launched during the dump; ", is_launched ? "is" : "cannot be");
      for (static char bytes[1 << 16]; fread(bytes, 1, sizeof bytes, dump);) {}
    }).detach();
  gather<<<1, 1, 0, stream>>>(table, 1L << 36, *words[1], table + 1), deliver<<<1, 1, 0, stream>>>(table + 1, result);
  int status = cudaStreamSynchronize(stream);
  printf("status %d, %s\n", status, *(volatile float *)result == -1 ? "no result" : "a result");
  fflush(stdout), _Exit(0);
}
