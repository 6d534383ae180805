// Held-out, model-labelled silent errors in CUDA C++, each with a correct twin: cuda_programs NAME fault|twin.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <vector>

using Result = std::vector<double>;

void check(cudaError_t status) {
    if (status == cudaSuccess) return;
    fprintf(stderr, "%s\n", cudaGetErrorString(status));
    exit(1);
}

// Repeatable numbers from 0 up to 1.
float uniform() {
    static uint32_t state = 1;
    state = state * 1664525u + 1013904223u;
    return (state >> 8) / 16777216.0f;
}

template <class T, class Make>
T* upload(int count, Make make) {
    std::vector<T> host(count);
    for (int i = 0; i < count; i++) host[i] = make(i);
    T* device;
    check(cudaMalloc(&device, count * sizeof(T)));
    check(cudaMemcpy(device, host.data(), count * sizeof(T), cudaMemcpyHostToDevice));
    check(cudaDeviceSynchronize());
    return device;
}

template <class T>
T* zeros(int count) {
    return upload<T>(count, [](int) { return T{}; });
}

template <class T>
Result download_and_free(T* device, int count) {
    std::vector<T> host(count);
    check(cudaGetLastError());
    check(cudaDeviceSynchronize());
    check(cudaMemcpy(host.data(), device, count * sizeof(T), cudaMemcpyDeviceToHost));
    check(cudaFree(device));
    Result result;
    for (T value : host) {
        if constexpr (sizeof(T) == 2) result.push_back(static_cast<float>(value));
        else result.push_back(value);
    }
    return result;
}

__global__ void count_levels(const float* values, int count, unsigned* bins, int levels, bool clamps) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    int bin = static_cast<int>(values[i] * levels);
    if (clamps) bin = min(bin, levels - 1);
    atomicAdd(&bins[bin], 1u);  // named: guard_saturated_bin
}

// A saturated sample is exactly 1, and is counted in the bin after the last.
Result guard_saturated_bin(bool wrong) {
    float* values = upload<float>(20000, [](int) { return std::min(1.0f, 1.01f * uniform()); });
    unsigned* bins = zeros<unsigned>(100);
    count_levels<<<79, 256>>>(values, 20000, bins, 100, !wrong);  // named: guard_saturated_bin
    Result result = download_and_free(bins, 100);
    check(cudaFree(values));
    return result;
}

__global__ void transpose(const double* matrix, double* out, int rows, int columns, int stride) {
    int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    if (row >= rows || column >= columns) return;
    double value = matrix[row * columns + column];
    out[column * stride + row] = value;  // named: guard_oblong_transpose
}

// A transpose writes with the stride of its input, which is right only for the square matrices that it was tried on.
Result guard_oblong_transpose(bool wrong) {
    const int rows = 90, columns = 130, stride = wrong ? columns : rows;
    double* matrix = upload<double>(rows * columns, [](int) { return uniform(); });
    double* out = zeros<double>(rows * columns);
    transpose<<<dim3(9, 6), dim3(16, 16)>>>(matrix, out, rows, columns, stride);  // named: guard_oblong_transpose
    Result result = download_and_free(out, rows * columns);
    check(cudaFree(matrix));
    return result;
}

struct Particles {
    float* heights;
    int count;
};

__global__ void sink(Particles particles, float distance) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < particles.count) particles.heights[i] -= distance;  // named: guard_view_after_growth
}

// A view of a buffer is kept while the buffer grows, and so moves.
Result guard_view_after_growth(bool wrong) {
    float* heights = upload<float>(3000, [](int) { return uniform(); });
    Particles view{heights, 3000};
    float* grown = zeros<float>(6000);
    check(cudaMemcpy(grown, heights, 3000 * sizeof(float), cudaMemcpyDeviceToDevice));
    check(cudaFree(heights));  // origin: guard_view_after_growth
    if (!wrong) view.heights = grown;
    sink<<<12, 256>>>(view, 0.25f);  // named: guard_view_after_growth
    return download_and_free(grown, 6000);
}

__global__ void list_hits(const float* scores, int count, int* hits, int* found) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count || scores[i] < 0.85f) return;
    int place = atomicAdd(found, 1);
    hits[place] = i;  // named: guard_guessed_capacity
}

// The list of hits has room for a tenth of the candidates, and more than that pass.
Result guard_guessed_capacity(bool wrong) {
    const int count = 50000;
    int passing = 0;
    float* scores = upload<float>(count, [&](int) {
        float score = uniform();
        passing += score >= 0.85f;
        return score;
    });
    const int capacity = wrong ? count / 10 : passing;
    int* found = zeros<int>(1);
    int* hits = zeros<int>(capacity);
    list_hits<<<196, 256>>>(scores, count, hits, found);  // named: guard_guessed_capacity
    Result result = download_and_free(hits, capacity);
    std::sort(result.begin(), result.end());
    check(cudaFree(found));
    check(cudaFree(scores));
    return result;
}

__global__ void brighten(uchar4* pixels, int count) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
        uchar4 pixel = pixels[i];  // named: guard_bytes_for_vectors
        pixels[i] = make_uchar4(pixel.x | 64, pixel.y | 64, pixel.z | 64, pixel.w);  // named: guard_bytes_for_vectors
    }
}

// A kernel that was vectorised is still given the count of bytes, for memory from the stream's pool.
Result guard_bytes_for_vectors(bool wrong) {
    const int bytes = 150 * 100 * 4, count = wrong ? bytes : bytes / 4;
    cudaStream_t stream;
    check(cudaStreamCreate(&stream));
    unsigned char* image;
    check(cudaMallocAsync(&image, bytes, stream));
    check(cudaMemsetAsync(image, 3, bytes, stream));
    brighten<<<32, 128, 0, stream>>>(reinterpret_cast<uchar4*>(image), count);  // named: guard_bytes_for_vectors
    std::vector<unsigned char> host(bytes);
    check(cudaMemcpyAsync(host.data(), image, bytes, cudaMemcpyDeviceToHost, stream));
    check(cudaFreeAsync(image, stream));
    check(cudaStreamSynchronize(stream));
    check(cudaStreamDestroy(stream));
    return Result(host.begin(), host.end());
}

__global__ void vertical_edges(const float* image, float* out, int width, int height, bool clamps_top) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y;
    if (x >= width) return;
    int above = clamps_top ? max(y - 1, 0) : y - 1, below = min(y + 1, height - 1);
    out[y * width + x] = image[below * width + x] - image[above * width + x];  // named: start_row_above
}

// A stencil is clamped at the bottom of the image, but not at the top.
Result start_row_above(bool wrong) {
    const int width = 320, height = 200;
    float* out = zeros<float>(width * height);
    float* image = upload<float>(width * height, [](int) { return uniform(); });
    vertical_edges<<<dim3(3, height), 128>>>(image, out, width, height, !wrong);  // named: start_row_above
    Result result = download_and_free(out, width * height);
    check(cudaFree(image));
    return result;
}

__global__ void attract(const float* x, const float* y, float* pull, int count, float softening) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    float total = 0;
    for (int j = 0; j < count; j++) {
        float dx = x[j] - x[i], dy = y[j] - y[i], inverse = rsqrtf(dx * dx + dy * dy + softening);
        total += dx * inverse * inverse * inverse;  // named: nan_own_gravity
    }
    pull[i] = total;
}

__global__ void drift(float* x, const float* pull, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) x[i] += 1e-6f * pull[i];
}

// Without softening, a body's pull on itself is 0 times infinity.
Result nan_own_gravity(bool wrong) {
    const int count = 700;
    float* x = upload<float>(count, [](int) { return uniform(); });
    float* y = upload<float>(count, [](int) { return uniform(); });
    float* pull = zeros<float>(count);
    for (int step = 0; step < 3; step++) {
        attract<<<6, 128>>>(x, y, pull, count, wrong ? 0.0f : 1e-4f);  // named: nan_own_gravity
        drift<<<6, 128>>>(x, pull, count);
    }
    Result result = download_and_free(x, count);
    check(cudaFree(y));
    check(cudaFree(pull));
    return result;
}

__global__ void curvature(const double* heat, double* rate, int count, double per_area) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i == 0 || i >= count - 1) return;
    rate[i] = (heat[i - 1] - 2 * heat[i] + heat[i + 1]) * per_area;  // origin: nan_unstable_step
}

__global__ void advance(double* heat, const double* rate, int count, double interval) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) heat[i] += interval * rate[i];  // named: nan_unstable_step
}

// The time step is too long for the grid, so that the solution oscillates and overflows after hundreds of steps.
Result nan_unstable_step(bool wrong) {
    const int count = 1001;
    double* heat = upload<double>(count, [](int i) { return i == 500 ? 100.0 : 0.0; });
    double* rate = zeros<double>(count);
    for (int step = 0; step < 450; step++) {
        curvature<<<4, 256>>>(heat, rate, count, 1e6);  // origin: nan_unstable_step
        advance<<<4, 256>>>(heat, rate, count, wrong ? 1.8e-6 : 4.5e-7);  // named: nan_unstable_step
    }
    Result result = download_and_free(heat, count);
    check(cudaFree(rate));
    return result;
}

__global__ void exponentiate(const __half* logits, __half* powers, int width, bool shifts) {
    const __half* row = logits + blockIdx.x * width;
    __half shift = row[0];
    for (int j = 1; j < width; j++) shift = __hmax(shift, row[j]);
    __half logit = shifts ? row[threadIdx.x] - shift : row[threadIdx.x];
    powers[blockIdx.x * width + threadIdx.x] = hexp(logit);  // origin: nan_unshifted_softmax
}

__global__ void divide_by_sum(const __half* powers, __half* out, int width) {
    const __half* row = powers + blockIdx.x * width;
    float sum = 0;
    for (int j = 0; j < width; j++) sum += __half2float(row[j]);
    out[blockIdx.x * width + threadIdx.x] = __half2float(row[threadIdx.x]) / sum;  // named: nan_unshifted_softmax
}

// A softmax in half precision does not subtract the maximum, and a logit above 11.1 overflows.
Result nan_unshifted_softmax(bool wrong) {
    const int rows = 50, width = 96, count = rows * width;
    __half* logits = upload<__half>(count, [](int) { return __float2half(22.4f * (uniform() - 0.5f)); });
    __half* powers = zeros<__half>(count);
    __half* out = zeros<__half>(count);
    exponentiate<<<rows, width>>>(logits, powers, width, !wrong);  // origin: nan_unshifted_softmax
    divide_by_sum<<<rows, width>>>(powers, out, width);  // named: nan_unshifted_softmax
    Result result = download_and_free(out, count);
    check(cudaFree(powers));
    check(cudaFree(logits));
    return result;
}

__global__ void centroids(const __nv_bfloat16* points, const int* labels, int count, __nv_bfloat16* centres, bool all) {
    int members = 0;
    float sum = 0;
    for (int i = 0; i < count; i++) {
        if (labels[i] != blockIdx.x) continue;
        sum += __bfloat162float(points[i * blockDim.x + threadIdx.x]);
        members++;
    }
    if (all || members) centres[blockIdx.x * blockDim.x + threadIdx.x] = sum / members;  // named: nan_empty_cluster
}

// In a graph's last replay one cluster has lost all its points, and their mean is 0 / 0.
Result nan_empty_cluster(bool wrong) {
    const int count = 400, width = 32, clusters = 10;
    auto* points = upload<__nv_bfloat16>(count * width, [](int) { return __float2bfloat16(uniform()); });
    auto* centres = zeros<__nv_bfloat16>(clusters * width);
    int* labels = zeros<int>(count);
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t step;
    check(cudaStreamCreate(&stream));
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    centroids<<<clusters, width, 0, stream>>>(points, labels, count, centres, wrong);  // named: nan_empty_cluster
    check(cudaStreamEndCapture(stream, &graph));
    check(cudaGraphInstantiate(&step, graph));
    for (int used : {clusters, clusters, clusters - 1}) {
        std::vector<int> host(count);
        for (int& label : host) label = static_cast<int>(uniform() * used);
        check(cudaMemcpyAsync(labels, host.data(), count * sizeof(int), cudaMemcpyHostToDevice, stream));
        check(cudaGraphLaunch(step, stream));
        check(cudaStreamSynchronize(stream));
    }
    check(cudaGraphExecDestroy(step));
    check(cudaGraphDestroy(graph));
    check(cudaStreamDestroy(stream));
    check(cudaFree(labels));
    check(cudaFree(points));
    return download_and_free(centres, clusters * width);
}

#define PROGRAM(name) {#name, name}

int main(int argc, char** argv) {
    const std::map<std::string, Result (*)(bool)> programs = {
        PROGRAM(guard_saturated_bin),    PROGRAM(guard_oblong_transpose),  PROGRAM(guard_view_after_growth),
        PROGRAM(guard_guessed_capacity), PROGRAM(guard_bytes_for_vectors), PROGRAM(start_row_above),
        PROGRAM(nan_own_gravity),        PROGRAM(nan_unstable_step),       PROGRAM(nan_unshifted_softmax),
        PROGRAM(nan_empty_cluster),
    };
    const std::string variant = argc == 3 ? argv[2] : "";
    if ((variant != "fault" && variant != "twin") || !programs.count(argv[1])) {
        fprintf(stderr, "usage: cuda_programs NAME fault|twin\n");
        return 2;
    }
    const Result result = programs.at(argv[1])(variant == "fault");
    unsigned long long digest = 14695981039346656037ull;
    const auto* bytes = reinterpret_cast<const unsigned char*>(result.data());
    for (size_t i = 0; i < result.size() * sizeof(double); i++) digest = (digest ^ bytes[i]) * 1099511628211ull;
    const long nans = std::count_if(result.begin(), result.end(), [](double value) { return std::isnan(value); });
    printf("RESULT %016llx %ld NaNs\n", digest, nans);
}
