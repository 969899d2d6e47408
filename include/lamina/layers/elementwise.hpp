// Activations that are one generic function, with no derivative written for it.
#pragma once

#include <concepts>
#include <string_view>

#include "lamina/core/dual.hpp"
#include "lamina/core/platform/compiler.hpp"
#include "lamina/layers/layer.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Both passes run the function on dual numbers, and the compiler drops the half that is not used.
template <class Function>
struct FunctionValue {
  Function function;

  template <Lanes V>
  LAMINA_FLATTEN LAMINA_HOST_DEVICE void operator()(V& y, V x) const {
    y = Dual<V>(function(Dual<V>(x, V(1)))).value();
  }
};

template <class Function>
struct FunctionGradient {
  Function function;

  template <Lanes V>
  LAMINA_FLATTEN LAMINA_HOST_DEVICE void operator()(V& dx, V x, V dy) const {
    dx = dy * Dual<V>(function(Dual<V>(x, V(1)))).slope();
  }
};

// Maker::make() gives the function.
template <concepts::StaticShape In, class Maker>
struct BoundElementwise {
  using Output = In;
  using Function = decltype(Maker::make());

  static constexpr Traits traits{
      .layout = Layout::any, .keeps_output = false, .in_place = true, .flops = In::size};

  static void forward(const auto& context) {
    detail::for_each(context.queue(), context.output().size(),
                     FunctionValue<Function>{Maker::make()}, context.output().data(),
                     context.input().data());
  }

  static void backward(const auto& context) {
    const auto dx = context.input_gradient();
    detail::for_each(context.queue(), dx.size(), FunctionGradient<Function>{Maker::make()},
                     dx.data(), context.input().data(), context.output_gradient().data());
  }
};

template <class Function>
struct MakeDefault {
  static Function make() { return Function{}; }
};

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina {

/// y = Function{}(x) for each element. `Function` has a generic `operator()(auto x) const`, which
/// is `LAMINA_HOST_DEVICE` for a GPU, and may have a `name`. The derivative follows from it.
template <class Function>
struct ElementwiseLayer {
  static constexpr std::string_view name = detail::name_of<Function>("ElementwiseLayer");

 private:
  friend detail::PartAccess;

  template <concepts::StaticShape In>
  static constexpr auto requirements() {
    constexpr bool usable = std::default_initializable<Function> &&
                            detail::Differentiable<Function, detail::Dual<float>>;
    return LAMINA_NEEDS(usable,
                        "ElementwiseLayer needs a plain struct with a generic "
                        "operator()(auto x) const");
  }

  template <concepts::StaticShape In>
  using Bound = detail::BoundElementwise<In, detail::MakeDefault<Function>>;
};

}  // namespace lamina
