// Graph kernels with a data race, each with a twin that differs only by the fix. The labels are model-labelled.
// A comment marks every line that takes part in a race of the racy twin.
//   graphs NAME    runs one kernel in 1,024 blocks of 256 threads, and prints a checksum of its output
#include <algorithm>
#include <cuda/atomic>
#include <random>

#include "host.cuh"

constexpr int VERTICES = 16384, BLOCKS = 1024, THREADS = 256;
using Atomic = cuda::atomic_ref<int, cuda::thread_scope_device>;

// The graph is in compressed rows. `value` starts as each vertex's number, and `out` as zeros.
#define PARAMETERS const int *first, const int *target, int *value, int *out
#define TWINS(name) \
  template <bool Fixed> __device__ void name(PARAMETERS); \
  __global__ void name##_racy(PARAMETERS) { name<false>(first, target, value, out); } \
  __global__ void name##_fixed(PARAMETERS) { name<true>(first, target, value, out); } \
  template <bool Fixed> __device__ void name(PARAMETERS)

// A thread for each vertex, which pushes a share of its rank to its neighbours.
TWINS(push_rank) {
  int vertex = blockIdx.x * THREADS + threadIdx.x;
  if (vertex >= VERTICES) return;
  int begin = first[vertex], end = first[vertex + 1], share = 55440 / (end - begin);
  for (int edge = begin; edge < end; edge++) {
    if (Fixed) atomicAdd(&out[target[edge]], share);
    else out[target[edge]] += share;  // races
  }
}

// One level of a breadth-first search, from every eighth vertex. Two of them can both claim a neighbour.
TWINS(next_frontier) {
  int vertex = blockIdx.x * THREADS + threadIdx.x;
  if (vertex >= VERTICES || vertex % 8) return;
  for (int edge = first[vertex]; edge < first[vertex + 1]; edge++) {
    int next = target[edge];
    if (Fixed) {
      if (atomicCAS(&value[next], next, -1 - vertex) != next) continue;
    } else {
      if (value[next] != next) continue;  // races
      value[next] = -1 - vertex;  // races
    }
    out[1 + atomicAdd(&out[0], 1)] = 1;
  }
}

// A block for each vertex finds its largest neighbour. The next vertex's round can overwrite the result.
TWINS(largest_neighbour) {
  __shared__ int largest[THREADS];
  int t = threadIdx.x;
  for (int vertex = blockIdx.x; vertex < VERTICES; vertex += BLOCKS) {
    int own = 0;
    for (int edge = first[vertex] + t; edge < first[vertex + 1]; edge += THREADS) own = max(own, target[edge]);
    largest[t] = own;  // races
    __syncthreads();
    for (int half = THREADS / 2; half > 0; half /= 2) {
      if (t < half) largest[t] = max(largest[t], largest[t + half]);
      __syncthreads();
    }
    if (t == THREADS - 1) out[vertex] = largest[0];  // races
    if (Fixed) __syncthreads();
  }
}

// A warp for each vertex counts the edges that lead upwards.
TWINS(upward_edges) {
  int lane = threadIdx.x % 32;
  for (int vertex = (blockIdx.x * THREADS + threadIdx.x) / 32; vertex < VERTICES; vertex += BLOCKS * THREADS / 32) {
    int count = 0;
    for (int edge = first[vertex] + lane; edge < first[vertex + 1]; edge += 32) count += target[edge] > vertex;
    for (int distance = 16; distance > 0; distance /= 2) count += __shfl_down_sync(~0u, count, distance);
    if (lane || !count) continue;
    if (Fixed) atomicAdd(out, count);
    else *out += count;  // races
  }
}

// Connected components: each vertex takes the least label of its neighbours' labels.
TWINS(least_label) {
  int vertex = blockIdx.x * THREADS + threadIdx.x;
  if (vertex >= VERTICES) return;
  int least = vertex;
  for (int edge = first[vertex]; edge < first[vertex + 1]; edge++) {
    if (Fixed) least = min(least, Atomic(value[target[edge]]).load(cuda::memory_order_relaxed));
    else least = min(least, value[target[edge]]);  // races
  }
  if (Fixed) Atomic(value[vertex]).store(least, cuda::memory_order_relaxed);
  else value[vertex] = least;  // races
  out[vertex] = least;
}

// The search was not tuned on the kernels below.

// Shortest paths, with a warp for each vertex. The look that saves an atomic is a plain read.
TWINS(relax_edges) {
  for (int vertex = (blockIdx.x * THREADS + threadIdx.x) / 32; vertex < VERTICES; vertex += BLOCKS * THREADS / 32)
    for (int edge = first[vertex] + threadIdx.x % 32; edge < first[vertex + 1]; edge += 32) {
      int next = target[edge], distance = vertex / 2 + edge % 7, known;
      if (Fixed) known = Atomic(value[next]).load(cuda::memory_order_relaxed);
      else known = value[next];  // races
      if (distance < known) atomicMin(&value[next], distance);  // races
    }
}

// Lists the vertices that are larger than all of their neighbours.
TWINS(local_maxima) {
  int vertex = blockIdx.x * THREADS + threadIdx.x, at;
  if (vertex >= VERTICES) return;
  for (int edge = first[vertex]; edge < first[vertex + 1]; edge++)
    if (target[edge] > vertex) return;
  if (Fixed) at = atomicAdd(out, 1);
  else at = out[0]++;  // races
  out[1 + at] = vertex;  // races
}

// Counts each vertex's triangles, by merging the sorted neighbours of an edge's two ends.
TWINS(triangles) {
  int vertex = blockIdx.x * THREADS + threadIdx.x;
  if (vertex >= VERTICES) return;
  for (int edge = first[vertex]; edge < first[vertex + 1] && target[edge] < vertex; edge++) {
    int other = target[edge], own = first[vertex], theirs = first[other];
    while (own < edge && theirs < first[other + 1]) {
      int a = target[own], b = target[theirs];
      if (a == b && Fixed) atomicAdd(&out[a], 1);
      else if (a == b) out[a]++;  // races
      own += a <= b;
      theirs += b <= a;
    }
  }
}

#define BOTH(name) {#name "_racy", name##_racy}, {#name "_fixed", name##_fixed}
const std::map<std::string, void (*)(PARAMETERS)> KERNELS = {
    BOTH(push_rank),   BOTH(next_frontier), BOTH(largest_neighbour), BOTH(upward_edges),
    BOTH(least_label), BOTH(relax_edges),   BOTH(local_maxima),      BOTH(triangles),
};

int main(int argc, char **argv) {
  // Undirected. Each vertex adds one to six edges: half go to a vertex nearby, and the rest to any.
  std::mt19937 random;
  std::vector<std::vector<int>> rows(VERTICES);
  for (int vertex = 0; vertex < VERTICES; vertex++)
    for (int edges = 1 + random() % 6; edges; edges--) {
      int reach = random() % 2 ? 64 : VERTICES - 1, other = (vertex + 1 + random() % reach) % VERTICES;
      rows[vertex].push_back(other);
      rows[other].push_back(vertex);
    }
  std::vector<int> first{0}, target, value;
  for (auto &row : rows) {
    std::sort(row.begin(), row.end());
    target.insert(target.end(), row.begin(), std::unique(row.begin(), row.end()));
    first.push_back(target.size());
    value.push_back(value.size());
  }
  int *buffers[] = {on_device(first), on_device(target), on_device(value), on_device(std::vector<int>(2 * VERTICES))};
  KERNELS.at(argc == 2 ? argv[1] : "")<<<BLOCKS, THREADS>>>(buffers[0], buffers[1], buffers[2], buffers[3]);
  print_checksum(buffers[3], 2 * VERTICES);
  for (int *buffer : buffers) check(cudaFree(buffer));
}
