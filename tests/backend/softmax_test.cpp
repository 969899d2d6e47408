#include "backend/harness.hpp"

namespace softmax_test {

using namespace harness;

// Calls visit(first, end) for each line. Its elements are lines.inner apart.
void for_each_line(AxisSlices lines, const auto& visit) {
  const Index size = lines.length * lines.inner;
  for (Index line = 0; line < lines.outer * lines.inner; ++line) {
    const Index first = line / lines.inner * size + line % lines.inner;
    visit(first, first + size);
  }
}

template <concepts::Scalar T>
Answers plain_softmax(AxisSlices lines, const Buffer<T>& x) {
  Answers y{x.size()};
  for_each_line(lines, [&](Index first, Index end) {
    double highest = x(first);
    for (Index i = first; i < end; i += lines.inner) highest = (std::max)(highest, x(i));
    double total = 0;
    for (Index i = first; i < end; i += lines.inner) total += std::exp(x(i) - highest);
    for (Index i = first; i < end; i += lines.inner) {
      const double share = std::exp(x(i) - highest) / total;
      // An error in the exponent is a relative error in the result.
      y[i] = {share, share > 0 ? share * (1 + highest - x(i)) : 0};
    }
  });
  return y;
}

template <concepts::Scalar T>
void check_log_softmax(Queue<Tested> queue, AxisSlices lines, const Buffer<T>& x,
                       const Buffer<T>& dy) {
  const Answers shares = plain_softmax(lines, x);
  Answers outputs{x.size()};
  Answers gradients{dy};
  for_each_line(lines, [&](Index first, Index end) {
    Answer total;
    for (Index i = first; i < end; i += lines.inner) total += dy(i);
    for (Index i = first; i < end; i += lines.inner) {
      const double y = std::log(shares[i].value);
      outputs[i] = {y, 1 - y};
      gradients[i] += Answer{-total.value * shares[i].value,
                             shares[i].value > 0 ? total.scale * shares[i].value * (1 - y) : 0};
    }
  });
  Buffer<T> y(x.size());
  Softmaxes<Tested, T>::log_forward(queue, lines, x.data(), y.data());
  require_matches("log y", y, outputs);
  Buffer<T> dx(x.size());
  Softmaxes<Tested, T>::log_backward(queue, lines, y.data(), dy.data(), dx.data());
  require_matches("log dx", dx, gradients);
}

template <concepts::Scalar T>
void check_softmax(Dice& dice, AxisSlices lines, const Buffer<T>& x) {
  const Answers outputs = plain_softmax(lines, x);
  const Buffer<T> dy = dice.buffer<T>(x.size());
  for (const int threads : thread_counts) {
    CAPTURE(lines.outer, lines.length, lines.inner, threads);
    const Queue<Tested> queue = queue_with(threads);
    check_log_softmax(queue, lines, x, dy);
    Buffer<T> y(x.size());
    Softmaxes<Tested, T>::forward(queue, lines, x.data(), y.data());
    require_matches("y", y, outputs);

    Answers gradients{x.size()};
    for_each_line(lines, [&](Index first, Index end) {
      Answer mean;
      for (Index i = first; i < end; i += lines.inner) mean += y(i) * dy(i);
      for (Index i = first; i < end; i += lines.inner) {
        gradients[i] += y(i) * dy(i);
        gradients[i] += mean * -y(i);
      }
    });
    Buffer<T> dx(x.size());
    Softmaxes<Tested, T>::backward(queue, lines, y.data(), dy.data(), dx.data());
    require_matches("dx", dx, gradients);

    Buffer<T> reused = x;
    Softmaxes<Tested, T>::forward(queue, lines, reused.data(), reused.data());
    REQUIRE(reused == y);
    reused = dy;
    Softmaxes<Tested, T>::backward(queue, lines, y.data(), reused.data(), reused.data());
    REQUIRE(reused == dx);
  }
}

// Far from zero, an exponential would overflow or vanish unless the largest were subtracted.
template <concepts::Scalar T>
Buffer<T> random_logits(Dice& dice, Index count) {
  const double centre = dice.pick(std::array{-1000.0, 0.0, 1000.0});
  return dice.buffer<T>(count, centre - 5, centre + 5);
}

TEMPLATE_TEST_CASE("Softmax, its logarithm and their gradients are right along any axis",
                   "[backend]", float, double) {
  Dice dice{1};
  const auto check = [&](Index outer, Index length, Index inner) {
    check_softmax(dice, {outer, length, inner},
                  random_logits<TestType>(dice, outer * length * inner));
  };
  for (const Index length : awkward_sizes<TestType>()) {
    for (const Index inner : awkward_sizes<TestType>()) check(1 + dice.below(2), length, inner);
  }
  for (const Index inner : {1, 19}) {
    check(0, 11, inner);
    check(enough_for_all_threads(11 * inner * cpu::streaming_cost), 11, inner);
  }
}

// A kernel that rescales its sum at each new maximum does so here at every element.
TEST_CASE("Softmax stays accurate along a line that only rises", "[backend]") {
  const AxisSlices line{.length = 1 << 19};
  for (const float step : {0x1p-23F, 0x3p-23F}) {
    CAPTURE(step);
    Buffer<float> x(line.length);
    for (Index i = 0; i < x.size(); ++i) x[i] = step * static_cast<float>(i);
    Buffer<float> y(x.size());
    Softmaxes<Tested, float>::forward({}, line, x.data(), y.data());
    require_matches("y", y, plain_softmax(line, x));
  }
}

TEMPLATE_TEST_CASE("Softmax ignores minus infinity, and a NaN spoils only its line", "[backend]",
                   float, double) {
  using T = TestType;
  constexpr Index length = cpu::Packet<T>::size + 2;
  Dice dice{2};
  for (const Index inner : {1, 3}) {
    for (const T special : {-infinity<T>, infinity<T>, not_a_number<T>}) {
      for (Index position = 0; position < length * inner; ++position) {
        CAPTURE(special, position);
        Buffer<T> x = dice.buffer<T>(2 * length * inner);
        x[position] = special;
        check_softmax(dice, {2, length, inner}, x);
      }
    }
  }
}

}  // namespace softmax_test
