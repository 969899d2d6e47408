// Runs a convolution through cuDNN beside the implicit GEMM, which has tests of its own.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <optional>

#include "backend/harness.hpp"
#include "lamina/lamina.hpp"

namespace cudnn_trial {

using namespace harness;
using detail::cuda::CudnnConvolution;

// No two extents are alike, and a sample's bytes are no multiple of 16.
inline constexpr Geometry awkward{
    .y = {7, 3, 2, 1}, .x = {9, 2, 1, 0}, .in_channels = 3, .out_channels = 5};

inline constexpr Geometry dilated{
    .y = {7, 3, 2, 1, 2}, .x = {9, 2, 1, 0, 3}, .in_channels = 3, .out_channels = 5};
inline constexpr Geometry in_groups{
    .y = awkward.y, .x = awkward.x, .in_channels = 6, .out_channels = 9, .groups = 3};

// The output, then the gradients of the input, the weight and the bias.
template <concepts::Scalar T>
using Results = std::array<harness::Buffer<T>, 4>;

// For the forward pass, the input's gradient and the weight's.
using Counts = std::array<std::size_t, 3>;

// Counts the passes that cuDNN starts from now on. Without that a test would also pass if cuDNN
// declined everything, since the reference then does the work.
class Started {
 public:
  Counts counts() const {
    Counts since = totals();
    for (std::size_t i = 0; i < since.size(); ++i) since[i] -= before_[i];
    return since;
  }

 private:
  static Counts totals() {
    namespace dnn = detail::cuda::dnn;
    return {dnn::times_started<dnn::Forward>, dnn::times_started<dnn::BackwardData>,
            dnn::times_started<dnn::BackwardFilter>};
  }

  Counts before_ = totals();
};

struct Trial {
  Index batch = 2;
  Precision precision = Precision::full;
  Index skipped = 0;  // elements before the input
  // A dynamic convolution may get the workspace of a larger image.
  std::optional<InputSize> room{};

  template <class Way, concepts::Scalar T, Geometry G>
  Results<T> run() const {
    const InputSize size{G.y.in, G.x.in};
    Dice dice{1};
    const auto x = dice.buffer<T>(skipped + batch * G.in_size());
    const auto weight = dice.buffer<T>(G.depth() * G.out_channels, -0.25, 0.25);
    const auto bias = dice.buffer<T>(G.out_channels);
    const auto dy = dice.buffer<T>(batch * G.out_size());
    Results<T> results{harness::Buffer<T>(dy.size()), harness::Buffer<T>(batch * G.in_size()),
                       weight, bias};
    Scratch scratch{1, Way::workspace({.precision = precision}, batch, true, room.value_or(size))};
    Queue<Cuda> queue = scratch.queue();
    queue.precision = precision;
    const ConvolutionOperands<T> operands{.batch = batch,
                                          .size = size,
                                          .activation = Activation::tanh,
                                          .x = x.data() + skipped,
                                          .weight = weight.data(),
                                          .bias = bias.data(),
                                          .y = results[0].data(),
                                          .dy = dy.data(),
                                          .dx = results[1].data(),
                                          .dweight = results[2].data(),
                                          .dbias = results[3].data()};
    Way::forward(queue, operands);
    Way::backward(queue, operands);
    REQUIRE(scratch.margins_intact());
    return results;
  }

  // The most by which a result is off, over the largest magnitude of its kind.
  template <concepts::Scalar T, Geometry G = awkward, class Way = CudnnConvolution<T, G>>
  double error() const {
    const auto found = run<Way, T, G>();
    const auto expected =
        Trial{batch, Precision::full, skipped}.run<detail::cuda::GemmConvolution<T, G>, T, G>();
    double worst = 0;
    for (std::size_t kind = 0; kind < found.size(); ++kind) {
      REQUIRE(found[kind].margins_intact());
      double largest = 0;
      double off = 0;
      for (Index i = 0; i < found[kind].size(); ++i) {
        if (std::isnan(found[kind](i))) return infinity<double>;
        largest = (std::max)(largest, std::abs(expected[kind](i)));
        off = (std::max)(off, std::abs(found[kind](i) - expected[kind](i)));
      }
      worst = (std::max)(worst, off / largest);
    }
    return worst;
  }
};

// Two orders of summation, far below the 1e-4 or more of TF32.
template <concepts::Scalar T>
inline constexpr double rounding = 10 * tolerance<T>;

template <concepts::Scalar T, Index Samples>
using InPieces = CudnnConvolution<T, awkward, Samples * awkward.in_size()>;

// With TF32 and four samples or more, cuDNN takes the second layer, and leaves the narrow first
// one.
using Picture = Shape<3, 13, 12>;
using Cnn = Sequential<Conv2d<128, 1>, Tanh, Conv2d<130, 1>, Sigmoid, Flatten, Linear<3>>;

}  // namespace cudnn_trial
