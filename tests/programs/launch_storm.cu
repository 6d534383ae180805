// Goes on launching, so many microseconds apart, while an earlier kernel fails an assert and its dump begins.
#include <cassert>
#include <chrono>
#include <cstdlib>
__global__ void busy(long cycles) { for (long began = clock64(); clock64() - began < cycles;) {} }
__global__ void check(int is_well) { assert(is_well); }
int main(int, char **words) {
  using Clock = std::chrono::steady_clock;
  check<<<1, 1>>>(1), busy<<<1, 1>>>(4000000), check<<<8, 256>>>(0);
  while (!cudaPeekAtLastError()) {
    auto next = Clock::now() + std::chrono::microseconds(atoi(words[1]));
    busy<<<1, 1>>>(0);
    while (Clock::now() < next) {}
  }
  return 1;
}
