// The layers that can run in fixed point. Each has the shapes and parameters of its bound layer,
// and a forward pass alone. Nothing is fused, so what is rounded and counted as an overflow does
// not depend on the plan.
#pragma once

#include "lamina/backend/fixed_point_kernels.hpp"
#include "lamina/layers/activations.hpp"
#include "lamina/layers/bound_convolution.hpp"
#include "lamina/layers/dropout.hpp"
#include "lamina/layers/linear.hpp"
#include "lamina/layers/pooling.hpp"
#include "lamina/layers/reshaping.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// It has `traits` only if the layer can run in fixed point.
template <class Bound>
struct InFixedPoint {};

template <class Context>
using FixedKernelsOf = FixedKernels<typename Context::Device, typename Context::Scalar>;

// `rows` is the number of images in one sample.
template <class Context>
FixedOperands<typename Context::Scalar> fixed_operands(const Context& context,
                                                       const Geometry& geometry, Index rows = 1) {
  return {.geometry = geometry,
          .batch = context.batch_size() * rows,
          .x = context.input().data(),
          .y = context.output().data()};
}

template <class Context>
void fixed_product(const Context& context, const Geometry& geometry, Index rows) {
  auto operands = fixed_operands(context, geometry, rows);
  operands.weight = context.parameter(0).data();
  operands.bias = context.parameter(1).data();
  FixedKernelsOf<Context>::convolve(context.queue(), operands);
}

template <class In, Index Features, bool Biased>
struct InFixedPoint<BoundLinear<In, Features, Biased>> {
  static constexpr Traits traits{.flops = BoundLinear<In, Features, Biased>::traits.flops};

  static void forward(const auto& context) {
    constexpr Index fan_in = In::extents.back();
    fixed_product(context, one_pixel(fan_in, Features), In::size / fan_in);
  }
};

template <Geometry G, bool Biased, int Dimensions>
struct InFixedPoint<BoundConvolution<G, Biased, Dimensions>> {
  static constexpr Traits traits{.layout = Layout::channels_last,
                                 .flops = BoundConvolution<G, Biased, Dimensions>::traits.flops};

  static void forward(const auto& context) { fixed_product(context, G, 1); }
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

template <class In, Real Rate>
struct InFixedPoint<BoundDropout<In, Rate>> {
  static constexpr Traits traits{.kind = Kind::identity};
};

// The planner drops these, so they work for any element.
template <class Bound>
  requires(Bound::traits.kind == Kind::identity || Bound::traits.kind == Kind::view)
struct InFixedPoint<Bound> {
  static constexpr Traits traits = Bound::traits;
};

}  // namespace lamina::inline LAMINA_ISA::detail
