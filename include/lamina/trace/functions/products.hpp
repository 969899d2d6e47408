// Defines `linear`, and `matmul` for traced values and for the stacks of matrices that
// ops/matmul.hpp does not take.
#pragma once

#include <algorithm>
#include <concepts>

#include "lamina/ops/matmul.hpp"
#include "lamina/trace/broadcasting.hpp"
#include "lamina/trace/functions/axes.hpp"
#include "lamina/trace/graph/primitives.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail::trace {

// Broadcasts the axes before the last two. They are aligned from the back, as in PyTorch.
constexpr Broadcast broadcast_stacks(bool is_traced, Signature a, Signature b) {
  const int rank = (std::max)({a.rank(), b.rank(), 2});
  for (Signature* operand : {&a, &b}) {
    while (operand->rank() < rank) operand->shape.insert(0, 1);
    *operand = without_axes(*operand, axis_set(rank, {-2, -1}));
  }
  return broadcast_shapes(is_traced, {a, b});
}

struct MatrixProduct {
  static constexpr const char* name = "matmul";
  // These are the dynamic axes of the operands that are tensors, which never stretch.
  AxisSet left_dynamic = 0;
  AxisSet right_dynamic = 0;

  template <Operand A, Operand B>
  static constexpr auto requirements() {
    constexpr bool inner_fits = axes_agree(AnyTraced<A, B>, signature_of<A>, -1, signature_of<B>,
                                           signature_of<B>.rank() == 1 ? -1 : -2);
    return LAMINA_NEEDS(signature_of<A>.rank() > 0 && signature_of<B>.rank() > 0,
                        "matmul needs vectors, matrices or stacks of matrices") &&
           LAMINA_NEEDS(inner_fits,
                        "matmul needs as many columns on the left as rows on the right") &&
           LAMINA_NEEDS(broadcast_stacks(AnyTraced<A, B>, signature_of<A>, signature_of<B>).fits,
                        "matmul needs stacks that broadcast: only an extent of 1 stretches") &&
           are_real<A, B>();
  }

  static constexpr Signature result(const Signature& a, const Signature& b) {
    AxisList<Index> shape = broadcast_stacks(false, a, b).shape;
    if (a.rank() > 1) shape.push_back(a.extent(-2));
    if (b.rank() > 1) shape.push_back(b.extent(-1));
    return {shape};
  }

  template <std::same_as<Term> T>
  Term operator()(T a, T b) const {
    const Term y = matmul(a, b);
    if (a.rank() > 2 && b.rank() > 2) {
      check_not_stretched(name, stack_of(a), left_dynamic, stack_of(y));
      check_not_stretched(name, stack_of(b), right_dynamic, stack_of(y));
    }
    return y;
  }
};

template <Array X>
inline constexpr AxisSet dynamic_in_tensor = Value<X> ? 0 : dynamic_axes_of(signature_of<X>);

template <Operand Weight, Operand... Bias>
constexpr auto bias_suits_weight() {
  constexpr Index outputs = signature_of<Weight>.extent(0);
  constexpr bool fits =
      ((signature_of<Bias>.rank() == 1 && signature_of<Bias>.extent(0) == outputs) && ...);
  return LAMINA_NEEDS(sizeof...(Bias) <= 1, "this function takes one bias at most") &&
         LAMINA_NEEDS(fits && (sizeof...(Bias) == 0 || outputs != dynamic),
                      "the bias must be a vector of static size, with an element for each output");
}

struct AffineMap {
  static constexpr const char* name = "linear";

  template <Operand X, Operand Weight, Operand... Bias>
  static constexpr auto requirements() {
    constexpr bool fits =
        axes_agree(AnyTraced<X, Weight>, signature_of<X>, -1, signature_of<Weight>, 1);
    return LAMINA_NEEDS(signature_of<Weight>.rank() == 2 && signature_of<X>.rank() > 0 && fits,
                        "linear needs a weight of (outputs, inputs), where inputs is the extent of "
                        "the input's last axis") &&
           bias_suits_weight<Weight, Bias...>() && are_real<X, Weight, Bias...>();
  }

  static constexpr Signature result(const Signature& x, const Signature& weight,
                                    const Signature& /*bias*/ = {}) {
    return with_extent(x, -1, weight.shape[0]);
  }

  Term operator()(Term x, Term weight, Term bias = {}) const { return linear(x, weight, bias); }
};

}  // namespace detail::trace

/// Returns the matrix products of the last two axes. The axes before those are broadcast, and a
/// vector counts as one row on the left and as one column on the right. Throws if two dynamic
/// extents differ.
template <detail::trace::Array A, detail::trace::Array B>
  requires(!detail::ops::PlainProduct<A, B>)
detail::trace::Result<detail::trace::MatrixProduct, A, B> matmul(const A& a, const B& b) {
  namespace trace = detail::trace;
  return call(trace::MatrixProduct{trace::dynamic_in_tensor<A>, trace::dynamic_in_tensor<B>}, a, b);
}

/// Computes x weight^T over the last axis of `x`, and adds the bias if there is one. The weight's
/// shape is (outputs, inputs).
template <detail::trace::Array X, detail::trace::Array Weight, detail::trace::Array... Bias>
detail::trace::Result<detail::trace::AffineMap, X, Weight, Bias...> linear(const X& x,
                                                                           const Weight& weight,
                                                                           const Bias&... bias) {
  return call(detail::trace::AffineMap{}, x, weight, bias...);
}

}  // namespace lamina::inline LAMINA_ISA
