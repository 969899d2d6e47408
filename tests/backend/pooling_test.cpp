#include "backend/harness.hpp"

namespace pooling_test {

using namespace harness;

// The inputs under a window along one axis, and how many an average divides by.
struct Extent {
  std::vector<Index> inputs;
  Index divisor;
};

Extent extent_of(const WindowAxis& slide, Index window) {
  std::vector<Index> inputs;
  for (Index i = 0; i < slide.in; ++i) {
    const Index tap = i + slide.padding - window * slide.stride;
    // An adaptive window takes every input that overlaps its share of the axis.
    const bool overlaps = (i + 1) * slide.adaptive > window * slide.in &&
                          i * slide.adaptive < (window + 1) * slide.in;
    if (slide.adaptive > 0 ? overlaps : tap >= 0 && tap < slide.kernel) inputs.push_back(i);
  }
  Index padded_taps = 0;
  for (Index tap = 0; tap < slide.kernel; ++tap) {
    if (window * slide.stride + tap < slide.in + 2 * slide.padding) ++padded_taps;
  }
  return {inputs, slide.adaptive > 0 ? std::ssize(inputs) : padded_taps};
}

struct Pooled {
  Answers y;
  Answers dx;
};

enum class Kind : std::uint8_t { maximum, rectified, average };

template <concepts::Scalar T>
Pooled plain_pool(Kind kind, const Geometry& g, const Buffer<T>& x, const Buffer<T>& dy) {
  Pooled result{Answers{dy.size()}, Answers{x.size()}};
  std::vector<Index> window;
  for (Index pixel = 0; pixel < g.y.out() * g.x.out(); ++pixel) {
    const Extent rows = extent_of(g.y, pixel / g.x.out());
    const Extent columns = extent_of(g.x, pixel % g.x.out());
    const double share = 1 / static_cast<double>(rows.divisor * columns.divisor);
    for (Index plane = 0; plane < x.size() / (g.y.in * g.x.in); ++plane) {
      const Index sample = plane / g.in_channels;
      const Index channel = plane % g.in_channels;
      const Index out = sample * g.out_size() + pixel * g.in_channels + channel;
      window.clear();
      for (const Index row : rows.inputs) {
        for (const Index column : columns.inputs) {
          window.push_back(sample * g.in_size() + (row * g.x.in + column) * g.in_channels +
                           channel);
        }
      }

      Index best = window.front();
      for (const Index in : window) {
        if (x(in) > x(best) || std::isnan(x(in))) best = in;
        if (kind != Kind::average) continue;
        result.y[out] += x(in) * share;
        result.dx[in] += dy(out) * share;
      }
      if (kind == Kind::average) continue;
      result.y[out].value = x(best);
      if (kind == Kind::rectified && x(best) <= 0) continue;
      result.dx[best] += dy(out);
    }
  }
  return result;
}

template <concepts::Scalar T>
void check_pool(Dice& dice, Kind kind, const Geometry& g, const Buffer<T>& x) {
  using Kernels = Pooling<Tested, T>;
  const Index batch = x.size() / g.in_size();
  CAPTURE(kind, batch, g.in_channels, g.y.in, g.y.kernel, g.y.stride, g.y.padding, g.y.adaptive,
          g.x.in, g.x.kernel, g.x.stride, g.x.padding, g.x.adaptive, g.y.windows, g.x.windows);
  const auto forward = kind != Kind::average ? Kernels::max_forward : Kernels::average_forward;
  const auto backward = kind != Kind::average ? Kernels::max_backward : Kernels::average_backward;
  const Buffer<T> dy = dice.buffer<T>(batch * g.out_size());
  const Pooled answers = plain_pool(kind, g, x, dy);
  const bool rectified = kind == Kind::rectified;

  for (const int threads : thread_counts) {
    CAPTURE(threads);
    const Queue<Tested> queue = queue_with(threads);
    Buffer<T> predicted(dy.size());
    forward(queue, {.geometry = g, .batch = batch, .x = x.data(), .y = predicted.data()});
    require_matches("y without winners", predicted, answers.y);

    Buffer<T> y(dy.size());
    const Index width = has_byte_argmax(g) ? 1 : Index{sizeof(T)};
    Buffer<std::byte> winners(batch * argmax_per_sample(g) * width);
    Buffer<T> dx(x.size());
    forward(queue, {g, batch, x.data(), y.data(), winners.data(), dy.data(), dx.data(), rectified});
    require_matches("y", y, answers.y);
    REQUIRE(winners.margins_intact());
    REQUIRE(dx == Buffer<T>(x.size()));

    // Nobody wants the first gradient, and the third must not add to the second.
    for (T* gradient : {static_cast<T*>(nullptr), dx.data(), dx.data()}) {
      backward(queue, {g, batch, nullptr, nullptr, winners.data(), dy.data(), gradient});
    }
    require_matches("dx", dx, answers.dx);
  }
}

// Strides may exceed the kernel, and adaptive windows may outnumber the inputs. A last window
// may overhang the padding.
WindowAxis random_slide(Dice& dice, bool adaptive) {
  if (adaptive) return {.in = 1 + dice.below(11), .adaptive = 1 + dice.below(7)};
  const Index kernel = 1 + dice.below(5);
  const Index padding = dice.below(kernel / 2 + 1);
  const Index least = (std::max)(Index{1}, kernel - 2 * padding);
  const WindowAxis slide{least + dice.below(8), kernel, 1 + dice.below(4), padding};
  const bool overhangs = slide.out() * slide.stride < slide.in + padding && dice.flip();
  return overhangs ? slide.with_windows(slide.out() + 1) : slide;
}

template <concepts::Scalar T>
Geometry random_geometry(Dice& dice) {
  const Index channels = dice.pick(awkward_sizes<T>());
  return {random_slide(dice, dice.below(3) == 0), random_slide(dice, dice.below(3) == 0), channels,
          channels};
}

TEMPLATE_TEST_CASE("Pools and their gradients are right", "[backend]", float, double) {
  Dice dice{1};
  for (int trial = 0; trial < 200; ++trial) {
    const Geometry g = random_geometry<TestType>(dice);
    const Index batch =
        trial < 10 ? enough_for_all_threads(g.in_size() * cpu::streaming_cost) : dice.below(4);
    const Buffer<TestType> x = dice.buffer<TestType>(batch * g.in_size());
    check_pool(dice, Kind::maximum, g, x);
    check_pool(dice, Kind::average, g, x);
  }
}

TEMPLATE_TEST_CASE("A max pool picks the first of equals, or the last NaN", "[backend]", float,
                   double) {
  using T = TestType;
  constexpr std::array<T, 8> values{-infinity<T>, -infinity<T>,   -2, -2, -1, 0,
                                    infinity<T>,  not_a_number<T>};
  Dice dice{2};
  for (int trial = 0; trial < 50; ++trial) {
    const Geometry g = random_geometry<T>(dice);
    Buffer<T> x(2 * g.in_size());
    for (Index i = 0; i < x.size(); ++i) x[i] = dice.pick(values);
    check_pool(dice, dice.flip() ? Kind::maximum : Kind::rectified, g, x);
  }
}

// Sides of 2 and 3 are unrolled, and a window of 256 pixels is the first whose winner is no byte.
TEMPLATE_TEST_CASE("Square windows are right, whether they overlap, touch or leave gaps",
                   "[backend]", float, double) {
  Dice dice{3};
  for (const Index kernel : {2, 3, 15, 16, 17}) {
    for (const Index stride : {kernel - 1, kernel, kernel + 1}) {
      for (const Index padding : {0, 1}) {
        const WindowAxis slide{2 * kernel + dice.below(2), kernel, stride, padding};
        const Index channels = cpu::Packet<TestType>::size + dice.below(2);
        const Geometry g{slide, slide, channels, channels};
        // Few are positive, so that some windows have none.
        const double high = 1 / static_cast<double>(kernel * kernel);
        const Buffer<TestType> x = dice.buffer<TestType>(2 * g.in_size(), -1, high);
        check_pool(dice, Kind::maximum, g, x);
        check_pool(dice, Kind::rectified, g, x);
      }
    }
  }
}

TEST_CASE("A pool is right when threads divide one sample's rows or channels", "[backend]") {
  Dice dice{4};
  for (const Geometry& g :
       {Geometry{{37, 3, 2, 1}, {21, 3, 2, 1}, 67, 67}, Geometry{{15, 15}, {13, 13}, 261, 261}}) {
    const Buffer<float> x = dice.buffer<float>(g.in_size());
    check_pool(dice, Kind::maximum, g, x);
    check_pool(dice, Kind::average, g, x);
  }
}

// A GPU shares a large window of a global average among threads, and a very large one among blocks.
TEST_CASE("Global and other adaptive pools are right, however they are aligned", "[backend]") {
  Dice dice{5};
  const WindowAxis padded{.in = 5, .kernel = 7, .padding = 1};
  const WindowAxis short_of_the_end{.in = 6, .kernel = 5, .stride = 5};
  for (const WindowAxis& slide :
       {WindowAxis{.in = 4, .adaptive = 1}, WindowAxis{.in = 7, .adaptive = 1},
        WindowAxis{.in = 46, .adaptive = 1}, WindowAxis{.in = 6, .adaptive = 2}, padded,
        short_of_the_end}) {
    for (const Index channels : {5, 8}) {
      const Geometry g{slide, slide, channels, channels};
      Buffer<float> x = dice.buffer<float>(2 * g.in_size());
      check_pool(dice, Kind::average, g, x);
      x.misalign();
      check_pool(dice, dice.flip() ? Kind::maximum : Kind::average, g, x);
    }
  }
}

TEST_CASE("Padding never wins a max pool", "[backend]") {
  const Buffer<float> x{-3, -2, -1};
  Buffer<float> y(3);
  const Geometry g{.y = {}, .x = {.in = 3, .kernel = 3, .padding = 1}};
  Pooling<Tested, float>::max_forward({},
                                      {.geometry = g, .batch = 1, .x = x.data(), .y = y.data()});
  REQUIRE(y == Buffer<float>{-2, -1, -1});
}

}  // namespace pooling_test
