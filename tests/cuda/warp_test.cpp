// Tests the primitives of which the GPU's kernels are built: shuffles, the last block, division by
// multiplication, and the layout of the tensor cores' registers.
#include <array>
#include <lamina/backend/cuda/tensor_cores.hpp>
#include <lamina/core/tensor.hpp>

#include "support/catch.hpp"

namespace warp_test {

using namespace lamina;
using namespace lamina::detail::cuda;
using lamina::detail::Precision;

template <class T>
using OnGpu = Tensor<Shape<dynamic>, Cuda, T>;

// Adds up the numbers of all the threads, first in each warp and then in the last block.
struct SumOfIndices {
  static constexpr int threads = 64;
  double* sums;
  unsigned* counter;
  int blocks;

  LAMINA_DEVICE void operator()(Index block, int thread, void* /*shared*/) const {
    const double sum = sum_in_warp(static_cast<double>(block * threads + thread));
    if (thread % warp_threads == 5) sums[1 + 2 * block + thread / warp_threads] = sum;
    if (!is_last_block(counter, static_cast<unsigned>(blocks), thread) || thread > 0) return;
    for (int i = 0; i < 2 * blocks; ++i) sums[0] += sums[1 + i];
  }
};

TEST_CASE("The last block sees the sums of every warp, launch after launch") {
  constexpr int blocks = 300;
  OnGpu<double> sums(1 + 2 * blocks);
  const RuntimeLock runtime;
  for (int launch = 0; launch < 3; ++launch) {
    for_each_block(blocks, 0, SumOfIndices{sums.data(), runtime->counters(), blocks});
  }
  constexpr double count = blocks * SumOfIndices::threads;
  CHECK(sums.to<Cpu>()(0) == 3 * count * (count - 1) / 2);
}

TEST_CASE("IntDivisor divides every int exactly") {
  constexpr int largest = static_cast<int>(max_int);
  const std::array values{1, 2, 3, 7, 24, 641, 65'535, 65'537, 1 << 30, (1 << 30) + 1, largest};
  for (const int value : values) {
    const IntDivisor divisor{value};
    const int last_multiple = largest / value * value;
    for (const int index : std::array{0, value - 1, value, last_multiple - 1, largest}) {
      CHECK(divisor.divide(index).quotient == index / value);
      CHECK(divisor.divide(index).remainder == index % value);
    }
  }
}

LAMINA_HOST_DEVICE float left(int row, int k) { return static_cast<float>((row * 5 + k * k) % 13); }
LAMINA_HOST_DEVICE float right(int k, int column) {
  return static_cast<float>((k * 3 + column * column) % 11 - 4);
}

template <Precision P>
struct OneProduct {
  static constexpr int threads = warp_threads;
  float* c;

  LAMINA_DEVICE static Word of_a(int row, int word) {
    if (P == Precision::tf32) return to_tf32(left(row, word));
    return to_bf16_pair(left(row, 2 * word), left(row, 2 * word + 1));
  }
  LAMINA_DEVICE static Word of_b(int word, int column) {
    if (P == Precision::tf32) return to_tf32(right(word, column));
    return to_bf16_pair(right(2 * word, column), right(2 * word + 1, column));
  }

  LAMINA_DEVICE void operator()(Index /*block*/, int lane, void* /*shared*/) const {
    const int g = lane / 4;
    const int t = lane % 4;
    Pack<float, 4> sums{};
    multiply_add<P>(sums, {{of_a(g, t), of_a(g + 8, t), of_a(g, t + 4), of_a(g + 8, t + 4)}},
                    {{of_b(t, g), of_b(t + 4, g)}});
    for (int i = 0; i < 4; ++i) c[(g + i / 2 * 8) * 8 + 2 * t + i % 2] = sums[i];
  }
};

template <Precision P>
void check_product(int depth) {
  OnGpu<float> c(16 * 8);
  for_each_block(1, 0, OneProduct<P>{c.data()});
  const auto found = c.to<Cpu>();
  for (int i = 0; i < 16 * 8; ++i) {
    float expected = 0;
    for (int k = 0; k < depth; ++k) expected += left(i / 8, k) * right(k, i % 8);
    REQUIRE(found(i) == expected);
  }
}

TEST_CASE("The tensor cores keep their matrices in the documented registers") {
  if (!has_tensor_cores()) return;
  check_product<Precision::tf32>(8);
  check_product<Precision::bf16>(16);
}

}  // namespace warp_test
