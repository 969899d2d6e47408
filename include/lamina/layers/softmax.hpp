#pragma once

#include "lamina/layers/layer.hpp"
#include "lamina/layers/options.hpp"

namespace lamina {
namespace detail {

template <concepts::StaticShape In, int Axis>
struct BoundSoftmax {
  using Output = In;

  static constexpr Traits traits{.keeps_input = false, .flops = 3 * In::size};

  template <class Context>
  using Kernel = Softmaxes<typename Context::Device, typename Context::Scalar>;

  template <class Context>
  static void forward(const Context& context) {
    Kernel<Context>::forward(context.queue(), lines(context.batch_size()), context.input().data(),
                             context.output().data());
  }

  template <class Context>
  static void backward(const Context& context) {
    Kernel<Context>::backward(context.queue(), lines(context.batch_size()), context.output().data(),
                              context.output_gradient().data(), context.input_gradient().data());
  }

  static Lines lines(Index batch) {
    Lines all = lines_along<In>(Axis);
    all.outer *= batch;
    return all;
  }
};

}  // namespace detail

/// y = exp(x) / sum(exp(x)) along one axis. Option: `Dim`, which is by default the channels of a
/// (channels, height, width) input, and the last axis of any other.
template <class... Options>
class Softmax {
  using enum detail::OptionKind;
  using Given = detail::OptionList<Options...>;

  // Counted in a sample, without the batch.
  static constexpr int axis(int rank) {
    const int chosen = Given::template get<dim>(rank == 3 ? 1 : -1);
    return chosen < 0 ? rank + chosen : chosen - 1;
  }

 public:
  static constexpr std::string_view name = "Softmax";

  template <concepts::StaticShape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(Given::only({dim}), "Softmax takes no option but Dim, once") &&
           LAMINA_NEEDS(axis(In::rank) >= 0 && axis(In::rank) < In::rank,
                        "Softmax needs a Dim that its input has, other than the batch's Dim<0>");
  }

  template <concepts::StaticShape In>
  using Bound = detail::BoundSoftmax<In, axis(In::rank)>;
};

}  // namespace lamina
