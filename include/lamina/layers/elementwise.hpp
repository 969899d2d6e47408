// Turns a generic function of one number into an activation layer. Nobody writes the derivative:
// the function is run on dual numbers (core/dual.hpp), which carry a derivative along with each
// value. Users reach this through `ElementwiseLayer`, and most built-in activations use it too.
#pragma once

#include <concepts>
#include <string_view>

#include "lamina/core/dual.hpp"
#include "lamina/core/platform/compiler.hpp"
#include "lamina/layers/layer.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// This is the forward kernel, y = f(x), where `V` is a number or a SIMD vector. It uses dual
// numbers as the backward kernel does, and the compiler removes the unused derivative.
template <class Function>
struct FunctionValue {
  Function function;

  template <Lanes V>
  LAMINA_FLATTEN LAMINA_HOST_DEVICE void operator()(V& y, V x) const {
    y = Dual<V>(function(Dual<V>(x, V(1)))).value();
  }
};

// This is the backward kernel, dx = dy f'(x).
template <class Function>
struct FunctionGradient {
  Function function;

  template <Lanes V>
  LAMINA_FLATTEN LAMINA_HOST_DEVICE void operator()(V& dx, V x, V dy) const {
    dx = dy * Dual<V>(function(Dual<V>(x, V(1)))).derivative();
  }
};

// Implements an elementwise layer for the input shape `In`. `Factory::make()` returns the function
// object, with any settings filled in, and `Factory::definition` describes it for `grad`.
template <concepts::Shape In, class Factory>
struct BoundElementwise {
  using Output = In;
  using Function = decltype(Factory::make());

  static constexpr Traits traits{.layout = Layout::any,
                                 .keeps_output = false,
                                 .in_place = true,
                                 .flops = static_size<In>,
                                 .definition = Factory::definition};

  static void forward(const auto& context) {
    detail::for_each(context.queue(), context.output().size(),
                     FunctionValue<Function>{Factory::make()}, context.output().data(),
                     context.input().data());
  }

  static void backward(const auto& context) {
    const auto dx = context.input_gradient();
    detail::for_each(context.queue(), dx.size(), FunctionGradient<Function>{Factory::make()},
                     dx.data(), context.input().data(), context.output_gradient().data());
  }
};

// This is the factory of a function that has no settings.
template <class Function, Computes Which = Computes::unknown>
struct MakeDefault {
  static constexpr Definition definition{Which};

  static Function make() { return Function{}; }
};

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina {

/// Computes y = Function{}(x) for each element, and differentiates it automatically. `Function`
/// needs a generic `operator()(auto x) const`, which must be marked `LAMINA_HOST_DEVICE` to run on
/// a GPU. It may also have a `name`, which becomes the layer's.
template <class Function>
struct ElementwiseLayer {
  static constexpr std::string_view name = detail::name_of<Function>("ElementwiseLayer");

 private:
  friend detail::PartAccess;

  template <concepts::Shape In>
  static constexpr auto requirements() {
    constexpr bool usable = std::default_initializable<Function> &&
                            detail::Differentiable<Function, detail::Dual<float>>;
    return LAMINA_NEEDS(usable,
                        "ElementwiseLayer needs a plain struct with a generic "
                        "operator()(auto x) const");
  }

  template <concepts::Shape In>
  using Bound = detail::BoundElementwise<In, detail::MakeDefault<Function>>;
};

}  // namespace lamina
