// The activations that the planner can fuse. Their formulas are in backend/activation.hpp.
#pragma once

#include "lamina/layers/layer.hpp"

namespace lamina {
namespace detail {

// The gradient of the input of the activation that made the context's output.
template <class Context>
void undo_activation(const Context& context, Activation kind) {
  const typename Context::Scalar* y = context.output().data();
  for_each(context.queue(), context.output().size(), ActivationGradient{kind},
           context.input_gradient().data(), y, context.output_gradient().data());
}

template <Activation Which, concepts::StaticShape In>
struct BoundActivation {
  using Output = In;

  static constexpr Traits traits{.kind = Kind::activation,
                                 .layout = Layout::any,
                                 .activation = Which,
                                 .keeps_input = false,
                                 .flops = In::size};

  static void forward(const auto& context) {
    for_each(context.queue(), context.output().size(), Activate{Which}, context.output().data(),
             context.input().data());
  }

  static void backward(const auto& context) { undo_activation(context, Which); }
};

}  // namespace detail

/// y = max(x, 0). A NaN passes through.
struct ReLU {
  static constexpr std::string_view name = "ReLU";

  template <concepts::StaticShape In>
  using Bound = detail::BoundActivation<detail::Activation::relu, In>;
};

/// y = tanh(x)
struct Tanh {
  static constexpr std::string_view name = "Tanh";

  template <concepts::StaticShape In>
  using Bound = detail::BoundActivation<detail::Activation::tanh, In>;
};

/// y = 1 / (1 + exp(-x))
struct Sigmoid {
  static constexpr std::string_view name = "Sigmoid";

  template <concepts::StaticShape In>
  using Bound = detail::BoundActivation<detail::Activation::sigmoid, In>;
};

}  // namespace lamina
