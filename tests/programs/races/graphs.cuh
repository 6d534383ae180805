// Updates of a graph in compressed rows, whose shape comes from the input.
#pragma once
#include "common.cuh"

// A vertex has from one to seven edges.
__device__ inline int first_edge(const int *in, int vertex) { return 4 * vertex + in[vertex] % 4; }
__device__ inline int edge_source(const int *in, int edge) { return edge / 4 - (edge < first_edge(in, edge / 4)); }
__device__ inline int edge_target(const int *in, int edge) { return in[2048 + edge]; }
__device__ inline int edge_weight(const int *in, int edge) { return in[8192 + edge] % 64 + 1; }

// Vertices push a share of their rank to neighbours that they have in common.
template <bool Fixed> __device__ void graph_push(const int *in, int *out) {
  int vertex = global_thread(), begin = first_edge(in, vertex), end = first_edge(in, vertex + 1);
  int share = 4200 / (end - begin);
  for (int edge = begin; edge < end; ++edge) {
    int target = edge_target(in, edge);
    if (Fixed) atomicAdd(&out[target], share);
    else out[target] += share;  // races
  }
}
__global__ void graph_push_racy(const int *in, int *out, int *state) { graph_push<false>(in, out); }
__global__ void graph_push_fixed(const int *in, int *out, int *state) { graph_push<true>(in, out); }

// One round of widest paths. The look that saves an atomic is a plain read.
template <bool Fixed> __device__ void graph_relax(const int *in, int *out) {
  int vertex = global_thread(), end = first_edge(in, vertex + 1);
  for (int edge = first_edge(in, vertex); edge < end; ++edge) {
    int target = edge_target(in, edge), width = min(in[vertex], 16 * edge_weight(in, edge)), known;
    if (Fixed) known = DeviceAtomic(out[target]).load(cuda::memory_order_relaxed);
    else known = out[target];  // races
    if (width > known) atomicMax(&out[target], width);  // races
  }
}
__global__ void graph_relax_racy(const int *in, int *out, int *state) { graph_relax<false>(in, out); }
__global__ void graph_relax_fixed(const int *in, int *out, int *state) { graph_relax<true>(in, out); }

// A sparse frontier marks its neighbours in a bitmap, where different vertices share a word.
template <bool Fixed> __device__ void graph_visit(const int *in, int *out) {
  unsigned *visited = reinterpret_cast<unsigned *>(out);
  int vertex = global_thread(), end = first_edge(in, vertex + 1);
  if (in[vertex] >= 64) return;
  for (int edge = first_edge(in, vertex); edge < end; ++edge) {
    int target = edge_target(in, edge);
    if (Fixed) atomicOr(&visited[target / 32], 1u << target % 32);
    else visited[target / 32] |= 1u << target % 32;  // races
  }
}
__global__ void graph_visit_racy(const int *in, int *out, int *state) { graph_visit<false>(in, out); }
__global__ void graph_visit_fixed(const int *in, int *out, int *state) { graph_visit<true>(in, out); }

// Eight edges a thread. A thread's last row may go on in the next thread, but so may its first have begun earlier.
template <bool Fixed> __device__ void graph_row_sums(const int *in, int *out) {
  int begin = global_thread() * 8, first_row = edge_source(in, begin), row = first_row, sum = 0;
  for (int edge = begin; edge < begin + 8; ++edge) {
    int source = edge_source(in, edge);
    if (source != row) {
      if (Fixed && row == first_row) atomicAdd(&out[row], sum);
      else out[row] = sum;  // races
      row = source;
      sum = 0;
    }
    sum += edge_weight(in, edge);
  }
  atomicAdd(&out[row], sum);  // races
}
__global__ void graph_row_sums_racy(const int *in, int *out, int *state) { graph_row_sums<false>(in, out); }
__global__ void graph_row_sums_fixed(const int *in, int *out, int *state) { graph_row_sums<true>(in, out); }
