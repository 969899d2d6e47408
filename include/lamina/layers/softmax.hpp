// Defines `Softmax` and `LogSoftmax`. A classifier needs neither for training, since
// `CrossEntropyLoss` includes the softmax.
#pragma once

#include <optional>

#include "lamina/layers/layer.hpp"
#include "lamina/layers/options.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Implements both layers for the input shape `In`, where `Axis` is counted from 0 within a sample.
// The backward pass needs only the output.
template <concepts::Shape In, int Axis, bool Log>
struct BoundSoftmax {
  using Output = In;

  static constexpr Traits traits{
      .keeps_input = false,
      .flops = 3 * static_size<In>,
      .definition = {.computes = Log ? Computes::log_softmax : Computes::softmax, .axis = Axis}};
  // A sequence can be fed one time step at a time, unless the softmax is over time.
  static constexpr bool streams = Axis > 0;

  template <class Context>
  using Kernel = Softmaxes<typename Context::Device, typename Context::Scalar>;

  template <class Context>
  static void forward(const Context& context) {
    const auto* x = context.input().data();
    auto* y = context.output().data();
    if constexpr (Log) {
      Kernel<Context>::log_forward(context.queue(), lines(context), x, y);
    } else {
      Kernel<Context>::forward(context.queue(), lines(context), x, y);
    }
  }

  template <class Context>
  static void backward(const Context& context) {
    const auto* y = context.output().data();
    const auto* dy = context.output_gradient().data();
    auto* dx = context.input_gradient().data();
    if (dx == nullptr) return;
    if constexpr (Log) {
      Kernel<Context>::log_backward(context.queue(), lines(context), y, dy, dx);
    } else {
      Kernel<Context>::backward(context.queue(), lines(context), y, dy, dx);
    }
  }

  // Describes a batch as [outer][length][inner], where the softmax is over the middle axis.
  static AxisSlices lines(const auto& context) {
    return slices_along(context.output().extents(), Axis + 1);
  }
};

// Reads and checks the `Dim` option, for a sample with `rank` axes.
template <class... Options>
struct SoftmaxOptions {
  using Given = OptionList<Options...>;

  static constexpr bool options_known = Given::only({OptionKind::dim});

  static constexpr int axis(int rank) {
    if (!Given::has(OptionKind::dim)) return class_axis(rank, std::nullopt);
    return class_axis(rank, Given::template get<OptionKind::dim>(0));
  }
  static constexpr bool has_axis(int rank) { return axis(rank) >= 0 && axis(rank) < rank; }
};

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina {

/// Computes y = exp(x) / sum(exp(x)) along one axis. The only option is `Dim`. By default the axis
/// is the channels of a (channels, height, width) input, and the last axis of any other.
template <class... Options>
struct Softmax {
  static constexpr std::string_view name = "Softmax";

 private:
  friend detail::PartAccess;
  using Spelling = Softmax;
  using Settings = detail::SoftmaxOptions<Options...>;

  template <concepts::Shape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(Settings::options_known, "Softmax takes no option but Dim, once") &&
           LAMINA_NEEDS(Settings::has_axis(In::rank),
                        "Softmax needs a Dim that its input has, other than the batch's Dim<0>");
  }

  template <concepts::Shape In>
  using Bound = detail::BoundSoftmax<In, Settings::axis(In::rank), false>;
};

/// Computes y = x - log(sum(exp(x))) along one axis. The result stays finite where a `Softmax`
/// would round to zero. The only option is `Dim`, which has the same default as for `Softmax`.
template <class... Options>
struct LogSoftmax {
  static constexpr std::string_view name = "LogSoftmax";

 private:
  friend detail::PartAccess;
  using Spelling = LogSoftmax;
  using Settings = detail::SoftmaxOptions<Options...>;

  template <concepts::Shape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(Settings::options_known, "LogSoftmax takes no option but Dim, once") &&
           LAMINA_NEEDS(Settings::has_axis(In::rank),
                        "LogSoftmax needs a Dim that its input has, other than the batch's Dim<0>");
  }

  template <concepts::Shape In>
  using Bound = detail::BoundSoftmax<In, Settings::axis(In::rank), true>;
};

}  // namespace lamina
