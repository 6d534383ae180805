// Runs the correct tiled and sorting kernels that are named, in the shapes of benchmarks/forecast.py.
#include <random>

#include "../../tests/programs/tiled.cu"
#include "host.cuh"

struct Launch {
  void *kernel;
  dim3 grid, block;
  int size;
};

#define LAUNCH(name, ...) {#name, {reinterpret_cast<void *>(name), __VA_ARGS__}}
const std::map<std::string, Launch> LAUNCHES = {
    LAUNCH(gemm, {8, 8}, {16, 16}, 128),
    LAUNCH(bitonic_sort, 128, 256, 0),
    LAUNCH(scan, 128, 256, 0),
    LAUNCH(stencil, {16, 16}, {16, 16}, 256),
    LAUNCH(transpose, {16, 16}, {32, 8}, 512),
    LAUNCH(radix_sort, 128, 256, 0),
    LAUNCH(merge_sort, 128, 256, 0),
    LAUNCH(blocked_gemm, {4, 4}, {16, 16}, 256),
};

int main(int argc, char **argv) {
  std::mt19937 random;
  std::vector<int> keys(1 << 18);
  for (int &key : keys) key = random() % 1024;
  int *in = on_device(keys), *out = on_device(std::vector<int>(keys.size()));
  for (int at = 1; at < argc; at++) {
    Launch launch = LAUNCHES.at(argv[at]);
    void *arguments[] = {&in, &out, &launch.size};
    check(cudaLaunchKernel(launch.kernel, launch.grid, launch.block, arguments));
    print_checksum(out, keys.size());
  }
  for (int *buffer : {in, out}) check(cudaFree(buffer));
}
