// Stands in for libtorch_cuda.so beside the real CPU build of PyTorch. It takes over the CPU's allocator, and reports
// its blocks as the CUDA allocator does, or takes them from the driver's pool as backend:cudaMallocAsync does.
#include <ATen/core/TensorBase.h>
#include <c10/core/CPUAllocator.h>

#include <map>
#include <mutex>

extern "C" int cuMemAllocAsync(void **, size_t, void *), cuMemFreeAsync(void *, void *);
static const c10::Device GPU(c10::kCUDA, 1);
static std::mutex lock;
static std::map<void *, int64_t> &sizes = *new std::map<void *, int64_t>;
static std::multimap<int64_t, void *> &cached = *new std::multimap<int64_t, void *>;
static bool uses_pool;
static size_t allocated;
size_t limit = 1ul << 40;

static void give_back(void *block) {
  if (uses_pool) return (void)cuMemFreeAsync(block, nullptr);
  std::lock_guard<std::mutex> held(lock);
  cached.emplace(sizes[block], block), allocated -= sizes[block];
  c10::reportMemoryUsageToProfiler(block, -sizes[block], 0, 0, GPU);
}

static void *take(size_t size) {
  if (allocated + size > limit) c10::reportOutOfMemoryToProfiler(size, allocated, 0, GPU);
  TORCH_CHECK_WITH(OutOfMemoryError, allocated + size <= limit, "CUDA out of memory");
  void *block;
  if (uses_pool) return cuMemAllocAsync(&block, size, nullptr), block;
  std::lock_guard<std::mutex> held(lock);
  int64_t rounded = (size + 511) / 512 * 512;
  allocated += rounded;
  auto spare = cached.extract(rounded);
  sizes[block = spare ? spare.mapped() : aligned_alloc(512, rounded)] = rounded;
  c10::reportMemoryUsageToProfiler(block, rounded, 0, 0, GPU);
  return block;
}

static struct : c10::Allocator {
  c10::DataPtr allocate(size_t size) override {
    void *block = size ? take(size) : nullptr;
    return {block, block, give_back, c10::Device(c10::kCPU)};
  }
  void copy_data(void *target, const void *source, size_t size) const override { memcpy(target, source, size); }
} allocator;

namespace at {
class Tensor;
namespace native {
const Tensor &resize_(const Tensor &, c10::IntArrayRef, std::optional<c10::MemoryFormat>);
const Tensor &resize_cuda_(const Tensor &tensor, c10::IntArrayRef size, std::optional<c10::MemoryFormat> format) {
  return resize_(tensor, size, format);
}
}  // namespace native
}  // namespace at

extern "C" void take_over(int with_pool) { uses_pool = with_pool, c10::SetCPUAllocator(&allocator, 255); }

// A tensor is a pointer, which Python has as `_cdata`.
extern "C" void resize(void *tensor, int rows, int columns) {
  at::native::resize_cuda_(*(const at::Tensor *)&tensor, {rows, columns}, std::nullopt);
}
