#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numeric>
#include <random>

#include "lamina/generate/predictor.hpp"
#include "lamina/io/weights/weights.hpp"
#include "lamina/layers/conv/convolution.hpp"
#include "lamina/layers/conv/pooling_1d.hpp"
#include "lamina/model/model.hpp"
#include "lamina/model/named.hpp"
#include "lamina/network/composition.hpp"
#include "lamina/ops/ops.hpp"
#include "support/allocations.hpp"
#include "support/catch.hpp"
#include "support/elements.hpp"
#include "support/scratch.hpp"
#include "support/threads.hpp"

namespace model_fixed_cpu_test {
using namespace lamina;
using namespace support;

using Q = Fixed<16, 8>;

// Every word is as likely.
template <class T>
Batch<Shape<>, Cpu, T> random_words(Index count, std::mt19937& random) {
  Batch<Shape<>, Cpu, T> words(count);
  for (T& word : words) {
    word = T::from_raw(static_cast<std::int32_t>(random()) >> (32 - T::word_bits));
  }
  return words;
}

// Of Conv2d<38, Extent{3, 2}, Stride<2>, Padding<1>, Dilation<Extent{1, 2}>, Groups<2>> on
// Shape<4, 7, 6>, from the words in PyTorch's order.
template <class T>
std::int64_t exact_sum(const T* x, const T* weight, T bias, Index channel, Index pixel) {
  std::int64_t sum = bias.raw() * (std::int64_t{1} << T::fraction_bits);
  for (Index tap = 0; tap < 12; ++tap) {
    const Index input = channel / 19 * 2 + tap / 6;
    const Index row = pixel / 3 * 2 - 1 + tap / 2 % 3;
    const Index column = pixel % 3 * 2 - 1 + tap % 2 * 2;
    if (row < 0 || row >= 7 || column < 0 || column >= 6) continue;
    sum += std::int64_t{x[(input * 7 + row) * 6 + column].raw()} * weight[channel * 12 + tap].raw();
  }
  return sum;
}

template <class T>
void check_convolution() {
  using Conv = Conv2d<38, Extent{3, 2}, Stride<2>, Padding<1>, Dilation<Extent{1, 2}>, Groups<2>>;
  constexpr Index samples = 40;
  std::mt19937 random{1};
  const auto weight = random_words<T>(38 * 12, random);
  const auto bias = random_words<T>(38, random);
  const auto words = random_words<T>(samples * 4 * 7 * 6, random);
  const auto x = words.template reshape<Shape<dynamic, 4, 7, 6>>();
  Model<Conv, Shape<4, 7, 6>, Cpu, T> model;
  set_parameter(model, "weight", weight);
  set_parameter(model, "bias", bias);

  Elements expected;
  std::int64_t overflows = 0;
  for (Index i = 0; i < samples * 38 * 12; ++i) {
    const Index channel = i / 12 % 38;
    const std::int64_t sum =
        exact_sum(x[i / 12 / 38].data(), weight.data(), bias(channel), channel, i % 12);
    const double steps = std::nearbyint(std::ldexp(static_cast<double>(sum), -T::fraction_bits));
    const double half = std::ldexp(1, T::word_bits - 1);
    overflows += steps < -half || steps >= half ? 1 : 0;
    expected.push_back(std::ldexp(std::clamp(steps, -half, half - 1), -T::fraction_bits));
  }
  REQUIRE(overflows > 1000);
  REQUIRE(overflows < std::ssize(expected) - 1000);

  for (const int count : {1, 2}) {
    const ScopedThreads threads{count};
    const OverflowCounter counter;
    CHECK(elements(model.predict(x)) == expected);
    CHECK(counter.count() == overflows);
  }
}

TEST_CASE("a convolution of Fixed is the exact sum, rounded once, on any threads") {
  check_convolution<Fixed<7, 5>>();
  check_convolution<Fixed<16, 15>>();
  check_convolution<Fixed<24, 22>>();
}

TEST_CASE("pools of Fixed") {
  using Image = Shape<2, 4, 4>;
  Batch<Image, Cpu, Q> x(1);
  std::iota(x.begin(), x.end(), 0);
  const Model<MaxPool2d<2>, Image, Cpu, Q> largest;
  CHECK(elements(largest.predict(x)) == Elements{5, 7, 13, 15, 21, 23, 29, 31});
  CHECK(elements(largest.predict(-x)) == Elements{0, -2, -8, -10, -16, -18, -24, -26});

  // The padding counts, the part of the last window beyond it does not, and sums may be large.
  const Model<AvgPool1d<3, Stride<2>, Padding<1>, CeilMode>, Shape<1, 4>, Cpu, Q> average;
  const Batch<Shape<1, 4>, Cpu, Q> line{{{-99, 100, 100, Q::from_raw(3)}}};
  CHECK(elements(average.predict(line)) == Elements{85. / 256, 17068. / 256, 2. / 256});
}

using Net =
    Sequential<Conv2d<3, 3>, ReLU, MaxPool2d<2>, Identity, Flatten, Dropout<>, Linear<5, NoBias>>;
using Input = Shape<2, 6, 6>;

TEST_CASE("a model of Fixed loads, predicts and saves as one of float does") {
  const Scratch folder;
  Model<Net, Input> real{Seed{1}};
  Model<Net, Input, Cpu, Q> fixed{Seed{2}};
  const auto weight = [](const auto& model) { return get_parameter(model, "6.weight"); };
  CHECK(weight(fixed) == cast<Q>(weight(Model<Net, Input>{Seed{2}})));
  save(real, folder / "real");
  load(fixed, folder / "real");
  CHECK(weight(fixed) == cast<Q>(weight(real)));

  save(fixed, folder / "fixed");
  load(real, folder / "fixed");
  CHECK(weight(real) == cast<float>(weight(fixed)));

  Batch<Input> reals(3);
  fill_normal(reals, Seed{3});
  const auto x = cast<Q>(reals);
  const auto y = fixed.predict(x);
  // Half a step from each of the 12 features, by weights below 0.29, and half a step more.
  CHECK(allclose(cast<float>(y), real.predict(cast<float>(x)), 0, 2.25 / 256));

  Predictor predictor{fixed};
  std::array<Q, 5> scores{};
  const auto before = allocations();
  predictor(x[2], scores);
  CHECK(allocations() == before);
  CHECK(std::equal(scores.begin(), scores.end(), y[2].begin()));

  set_parameter(real, "0.bias", Tensor<Shape<3>>{1000, -1000, 1});
  save(real, folder / "large");
  const OverflowCounter counter;
  load(fixed, folder / "large");
  CHECK(counter.count() == 2);

  set_parameter(real, "0.bias", Tensor<Shape<3>>{0, std::numeric_limits<float>::infinity(), 0});
  save(real, folder / "failed");
  CHECK_THROWS_WITH(load(fixed, folder / "failed"), Contains("\"0.bias\" has the value inf"));
  CHECK(elements(get_parameter(fixed, "0.bias")) == Elements{128 - 1. / 256, -128, 1});
}

}  // namespace model_fixed_cpu_test
