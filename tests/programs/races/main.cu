// Kernels with a data race, each with a twin that differs only by the fix. The labels are model-labelled.
// A comment marks every line that takes part in a race of the racy twin. Volatile counts as a relaxed atomic.
//   races NAME     runs one kernel and prints a checksum of its output
//   races --list   prints the kernels and their labels as JSON
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "buffers.cuh"
#include "compaction.cuh"
#include "graphs.cuh"
#include "histograms.cuh"
#include "last_block.cuh"
#include "matrices.cuh"
#include "queues.cuh"
#include "reductions.cuh"
#include "scans.cuh"
#include "stencils.cuh"
#include "transposes.cuh"
#include "widths.cuh"

constexpr unsigned INTS = 16384;

struct Kernel {
  const char *name;
  void (*function)(const int *, int *, int *);
};

struct Pair {
  Kernel racy, fixed;
  dim3 grid, block;
  const char *memory;
  const char *between;  // the farthest apart that two racing threads are; nearer ones may race too
  bool cooperative = false;
};

#define TWINS(name) {#name "_racy", name##_racy}, {#name "_fixed", name##_fixed}

static const Pair PAIRS[] = {
    {TWINS(buffer_prefetch), 2, 128, "shared", "warps"},
    {TWINS(buffer_handoff), 2, 64, "shared", "warps"},
    {TWINS(compact_cursor), 4, 64, "global", "blocks"},
    {TWINS(compact_in_place), 2, 128, "shared", "warps"},
    {TWINS(compact_branchless), 2, 64, "global", "lanes"},
    {TWINS(graph_push), 8, 64, "global", "blocks"},
    {TWINS(graph_relax), 4, 128, "global", "blocks"},
    {TWINS(graph_visit), 4, 128, "global", "blocks"},
    {TWINS(graph_row_sums), 4, 64, "global", "blocks"},
    {TWINS(histogram_count), 2, 128, "shared", "warps"},
    {TWINS(histogram_clear), 2, 256, "shared", "warps"},
    {TWINS(histogram_float), 2, 128, "shared", "warps"},
    {TWINS(histogram_per_warp), 2, 128, "shared", "lanes"},
    {TWINS(last_block_early), 4, 128, "global", "blocks"},
    {TWINS(last_block_fence), 8, 32, "global", "blocks"},
    {TWINS(matrix_multiply), {2, 2}, {16, 16}, "shared", "warps"},
    {TWINS(matrix_ragged), {2, 2}, {16, 8}, "global", "blocks"},
    {TWINS(matrix_pivot), 4, 96, "global", "warps"},
    {TWINS(queue_claim), 4, 128, "shared", "warps"},
    {TWINS(queue_lock), 4, 64, "global", "blocks"},
    {TWINS(queue_striped), 2, 128, "shared", "warps"},
    {TWINS(queue_publish), 2, 128, "global", "warps"},
    {TWINS(reduce_tree), 2, 256, "shared", "warps"},
    {TWINS(reduce_warp_tail), 2, 64, "shared", "lanes"},
    {TWINS(reduce_total), 8, 128, "global", "blocks"},
    {TWINS(reduce_twice), 2, 256, "shared", "warps"},
    {TWINS(reduce_float_max), 4, 64, "global", "blocks"},
    {TWINS(reduce_groups), 2, 256, "shared", "warps"},
    {TWINS(scan_in_place), 2, 128, "shared", "warps"},
    {TWINS(scan_sweeps), 2, 128, "shared", "warps"},
    {TWINS(scan_chained), 8, 32, "global", "blocks"},
    {TWINS(scan_grid), 4, 64, "global", "blocks", true},
    {TWINS(stencil_halo), 2, 128, "shared", "warps"},
    {TWINS(stencil_fused), 4, 128, "global", "blocks"},
    {TWINS(stencil_apron), {2, 2}, {16, 16}, "global", "blocks"},
    {TWINS(transpose_tiles), 2, {32, 8}, "shared", "warps"},
    {TWINS(transpose_mirror), {2, 2}, {16, 16}, "global", "warps"},
    {TWINS(transpose_warp), 2, 64, "shared", "lanes"},
    {TWINS(width_padding), 2, 128, "shared", "warps"},
    {TWINS(width_halves), 4, 64, "global", "blocks"},
    {TWINS(width_flags), 2, 128, "shared", "warps"},
};

static void print_entry(const Pair &pair, bool racy) {
  printf(R"(  {"name": "%s", "racy": %s, )", (racy ? pair.racy : pair.fixed).name, racy ? "true" : "false");
  printf(R"("grid": [%u, %u, %u], )", pair.grid.x, pair.grid.y, pair.grid.z);
  printf(R"("block": [%u, %u, %u], )", pair.block.x, pair.block.y, pair.block.z);
  if (racy) printf(R"("memory": "%s", "between": "%s"})", pair.memory, pair.between);
  else printf(R"("memory": null, "between": null})");
}

static void list() {
  const char *separator = "[\n";
  for (const Pair &pair : PAIRS) {
    for (bool racy : {true, false}) {
      fputs(separator, stdout);
      print_entry(pair, racy);
      separator = ",\n";
    }
  }
  puts("\n]");
}

static void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  fprintf(stderr, "CUDA error: %s\n", cudaGetErrorString(status));
  exit(1);
}

static void run(const Pair &pair, const Kernel &kernel) {
  constexpr size_t BYTES = INTS * sizeof(int);
  std::vector<int> host(INTS);
  for (unsigned i = 0; i < INTS; ++i) host[i] = (i * 2654435761u >> 16) % 1024;

  int *in, *out, *state;
  for (int **buffer : {&in, &out, &state}) check(cudaMalloc(buffer, BYTES));
  check(cudaMemcpy(in, host.data(), BYTES, cudaMemcpyHostToDevice));
  for (int *buffer : {out, state}) check(cudaMemset(buffer, 0, BYTES));

  void *arguments[] = {&in, &out, &state};
  if (pair.cooperative) check(cudaLaunchCooperativeKernel(kernel.function, pair.grid, pair.block, arguments));
  else check(cudaLaunchKernel(kernel.function, pair.grid, pair.block, arguments));
  check(cudaDeviceSynchronize());

  check(cudaMemcpy(host.data(), out, BYTES, cudaMemcpyDeviceToHost));
  for (int *buffer : {in, out, state}) check(cudaFree(buffer));
  unsigned checksum = 0;
  for (int value : host) checksum = checksum * 31 + static_cast<unsigned>(value);
  printf("checksum %u\n", checksum);
}

int main(int argc, char **argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s NAME | --list\n", argv[0]);
    return 1;
  }
  if (strcmp(argv[1], "--list") == 0) {
    list();
    return 0;
  }
  for (const Pair &pair : PAIRS) {
    for (const Kernel &kernel : {pair.racy, pair.fixed}) {
      if (strcmp(argv[1], kernel.name) != 0) continue;
      run(pair, kernel);
      return 0;
    }
  }
  fprintf(stderr, "unknown kernel: %s\n", argv[1]);
  return 1;
}
