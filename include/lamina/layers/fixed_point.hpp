// Implements the layers that can run in fixed-point arithmetic. For a fixed-point model,
// OpGraphBuilder replaces each bound layer (a layer's implementation for one input shape) with
// `InFixedPoint<Bound>`, which has only a forward pass.
//
// The shapes and parameters remain those of the original, so the code here must follow any change
// to the order in which a layer stores its weights. Nothing is fused, so the points at which values
// are rounded, and overflows are counted, do not depend on the plan.
#pragma once

#include "lamina/backend/fixed_point_kernels.hpp"
#include "lamina/layers/activations.hpp"
#include "lamina/layers/conv/bound_convolution.hpp"
#include "lamina/layers/conv/pooling.hpp"
#include "lamina/layers/dropout.hpp"
#include "lamina/layers/linear.hpp"
#include "lamina/layers/reshaping.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// A layer can run in fixed point only if it has a specialisation below, with `traits`.
template <class Bound>
struct InFixedPoint {};

template <class Context>
using FixedKernelsOf = FixedKernels<typename Context::Device, typename Context::Scalar>;

// Collects a kernel's operands. The kernel treats each sample as `rows` separate images.
template <class Context>
FixedOperands<typename Context::Scalar> fixed_operands(const Context& context,
                                                       const Geometry& geometry, Index rows = 1) {
  return {.geometry = geometry,
          .batch = context.batch_size() * rows,
          .x = context.input().data(),
          .y = context.output().data()};
}

// Runs a convolution with the layer's weight and bias.
template <class Context>
void fixed_convolve(const Context& context, const Geometry& geometry, Index rows) {
  auto operands = fixed_operands(context, geometry, rows);
  operands.weight = context.parameter(0).data();
  operands.bias = context.parameter(1).data();
  FixedKernelsOf<Context>::convolve(context.queue(), operands);
}

// A linear layer runs as a convolution, in which each row of the input is an image of one pixel.
template <class In, Index Features, bool Biased>
struct InFixedPoint<BoundLinear<In, Features, Biased>> {
  static constexpr Traits traits{.flops = BoundLinear<In, Features, Biased>::traits.flops};

  static void forward(const auto& context) {
    constexpr Index fan_in = In::extents.back();
    fixed_convolve(context, one_pixel(fan_in, Features), In::size / fan_in);
  }
};

template <Geometry G, bool Biased, int Dimensions>
struct InFixedPoint<BoundConvolution<G, Biased, Dimensions>> {
  static constexpr Traits traits{.layout = Layout::channels_last,
                                 .flops = BoundConvolution<G, Biased, Dimensions>::traits.flops};

  static void forward(const auto& context) { fixed_convolve(context, G, 1); }
};

template <Pool Which, Geometry G, int Dimensions>
struct InFixedPoint<BoundPool<Which, G, Dimensions>> {
  static constexpr Traits traits{.layout = Layout::channels_last,
                                 .flops = BoundPool<Which, G, Dimensions>::traits.flops};

  template <class Context>
  static void forward(const Context& context) {
    if constexpr (Which == Pool::max) {
      FixedKernelsOf<Context>::max_pool(context.queue(), fixed_operands(context, G));
    } else {
      FixedKernelsOf<Context>::average_pool(context.queue(), fixed_operands(context, G));
    }
  }
};

template <class In>
struct InFixedPoint<BoundActivation<Activation::relu, In>> {
  static constexpr Traits traits{.layout = Layout::any, .flops = In::size};

  template <class Context>
  static void forward(const Context& context) {
    FixedKernelsOf<Context>::rectify(context.queue(),
                                     fixed_operands(context, one_pixel(In::size, In::size)));
  }
};

// Fixed point is only for inference, where dropout does nothing.
template <class In, Real Rate>
struct InFixedPoint<BoundDropout<In, Rate>> {
  static constexpr Traits traits{.kind = Kind::identity};
};

// The planner drops identities and views, so they work for any type of element.
template <class Bound>
  requires(Bound::traits.kind == Kind::identity || Bound::traits.kind == Kind::view)
struct InFixedPoint<Bound> {
  static constexpr Traits traits = Bound::traits;
};

}  // namespace lamina::inline LAMINA_ISA::detail
