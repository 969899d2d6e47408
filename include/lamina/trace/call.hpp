// Turns the description of a function into a public function that takes traced values or tensors.
// functions/arithmetic.hpp has examples. A description is a struct with these members:
//
// - `name` is the function's name, for messages. It need not be static, so that several functions
//   can share one description, which is then compiled once.
// - `requirements<X...>()`, if there is one, checks the operands' types with LAMINA_NEEDS.
// - `result(Signature...)` returns the result's shape and element type, as a constant expression.
//   It is called only if the requirements hold.
// - `operator()(Term...)` makes the terms. A number arrives as a constant with no axes, and the
//   result is converted to the declared element type. The struct may hold run-time options.
// - `broadcasts`, if it is true, says that the operands are broadcast against each other.
// - `activation`, if there is one, says that the function can be fused into a convolution.
// - `seed`, if there is one, is the seed of a random function that runs at once.
//
// A public function must declare its return type as a `Result`, and not as `auto`. A compiler then
// compiles its body after the user's code, and shows only the user's line with an error in it.
#pragma once

#include <concepts>
#include <cstddef>
#include <type_traits>
#include <utility>

#include "lamina/ops/operands.hpp"
#include "lamina/trace/eager.hpp"
#include "lamina/trace/value.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

// `FirstTensor<X...>` is the first operand that is a tensor. `RealOf<X...>` is the first
// floating-point element type among the tensors, or else `float`.
template <class... X>
struct FindTensor;
template <class First, class... Rest>
struct FindTensor<First, Rest...>
    : std::conditional_t<concepts::Tensor<First>, std::type_identity<First>, FindTensor<Rest...>> {
};
template <class... X>
using FirstTensor = typename FindTensor<X...>::type;

template <class X, class E>
concept TensorOf = concepts::Tensor<X> && std::same_as<typename X::Element, E>;
template <class... X>
using RealOf = std::conditional_t<(TensorOf<X, double> || ...), double, float>;

template <class X>
concept FixedTensor = concepts::Tensor<X> && FixedPoint<typename X::Element>;
template <class X>
concept DynamicTensor = concepts::Tensor<X> && X::Shape::is_dynamic;
template <class X, class Other>
concept OnDeviceOf = !concepts::Tensor<X> || OnDevice<X, typename Other::Device>;
template <class X>
concept HasTooManyAxes = Array<X> && X::Shape::rank > max_axes;

// Checks what every function needs of its operands.
template <Operand... X>
constexpr auto check_operands() {
  constexpr bool any_fixed = (FixedTensor<X> || ...);
  constexpr bool too_many_axes = (HasTooManyAxes<X> || ...);
  constexpr auto common =
      LAMINA_NEEDS(!any_fixed, "this function does not take Fixed; convert with cast<float>") &&
      LAMINA_NEEDS(!too_many_axes, "this function takes operands with eight axes at most");
  if constexpr (AnyTraced<X...>) {
    constexpr bool any_dynamic = (DynamicTensor<X> || ...);
    return common &&
           LAMINA_NEEDS(!any_dynamic, "a tensor needs a static shape to be a constant in forward");
  } else {
    constexpr bool one_device = (OnDeviceOf<X, FirstTensor<X...>> && ...);
    constexpr bool two_reals = (TensorOf<X, float> || ...) && (TensorOf<X, double> || ...);
    return common &&
           LAMINA_NEEDS(
               one_device,
               "the tensors need the same device; copy one with to<Cuda>() or to<Cpu>()") &&
           LAMINA_NEEDS(!two_reals,
                        "the tensors need the same element type; convert one with cast<T>");
  }
}

// Returns `Met`, or the first requirement of a call that does not hold.
template <class Function, Operand... X>
constexpr auto check_call() {
  if constexpr (is_unmet<decltype(check_operands<X...>())>) {
    return check_operands<X...>();
  } else if constexpr (is_unmet<decltype(check_requirements<Function, X...>())>) {
    return Function::template requirements<X...>();
  } else {
    return Met{};
  }
}

// This is the result of a valid call.
template <class Function, Operand... X>
struct ValidOutcome {
  static constexpr Signature signature = Function::result(signature_of<X>...);

  template <int... Axes>
  static auto shape_of(std::integer_sequence<int, Axes...>) ->
      typename ShapeOfExtents<signature.shape[Axes]...>::type;
  using ResultShape = decltype(shape_of(std::make_integer_sequence<int, signature.rank()>{}));
};

template <class Function, Operand... X>
constexpr auto outcome_type() {
  if constexpr ((is_invalid<X> || ...)) {
    return std::type_identity<Invalid<TargetOf<X...>>>{};
  } else if constexpr (is_unmet<decltype(check_call<Function, X...>())>) {
    if constexpr (AnyTraced<X...>) {
      return std::type_identity<Invalid<TargetOf<X...>>>{};
    } else {
      return std::type_identity<ops::Like<FirstTensor<X...>>>{};
    }
  } else {
    using S = typename ValidOutcome<Function, X...>::ResultShape;
    constexpr ElementType type = ValidOutcome<Function, X...>::signature.type;
    if constexpr (AnyTraced<X...>) {
      return std::type_identity<Traced<S, type, TargetOf<X...>>>{};
    } else {
      using E = ElementFor<type, RealOf<X...>>;
      return std::type_identity<ops::Like<FirstTensor<X...>, S, E>>{};
    }
  }
}

// Clang 14 forms a return type before it checks the function's constraints, so `Result` must fail
// quietly for other types.
template <class Function, class... X>
struct Outcome {};
template <class Function, Operand... X>
  requires AnyArray<X...>
struct Outcome<Function, X...> : decltype(outcome_type<Function, X...>()) {};

// This is the type that a function returns: a Traced if any operand is one, and else a Tensor.
template <class Function, class... X>
using Result = typename Outcome<Function, X...>::type;

template <concepts::Tensor X>
Extents extents_of(const X& tensor) {
  ops::require_elements(tensor);
  Extents extents;
  for (const Index extent : tensor.extents()) extents.push_back(extent);
  return extents;
}

// Returns the term of an operand. `tracer` is null for a call that runs at once. Booleans that come
// from memory are bytes until they are cast here.
template <Operand X>
Term as_term(TermGraph& graph, [[maybe_unused]] Tracer* tracer, const X& x) {
  if constexpr (Value<X>) {
    return cast(tracer->term_of(Handles::of(x)), signature_of<X>.type);
  } else if constexpr (std::floating_point<X>) {
    return full(graph, {}, ElementType::real, static_cast<double>(x));
  } else if constexpr (Number<X>) {
    if (!std::in_range<std::int64_t>(+x)) {
      return full(graph, {}, ElementType::real, static_cast<double>(x));
    }
    return full_of_integer(graph, {}, signature_of<X>.type, static_cast<std::int64_t>(x));
  } else {
    constexpr DType type = dtype_of<typename X::Element>;
    const Term stored = tracer == nullptr
                            ? stored_at(graph, x.data(), type, extents_of(x))
                            : tracer->constant(x.template to<Cpu>().data(), type, extents_of(x));
    return cast(stored, signature_of<X>.type);
  }
}

// Returns a function's result as a new term with the declared type and static extents, for which
// an operand may have had a dynamic one. `grad` must be able to tell the result from its operands,
// the last of which comes before the term `first`.
LAMINA_ONE_COPY inline Term as_result(Term term, const Signature& declared, TermId first) {
  term = cast(term, declared.type);
  Extents extents = term.extents();
  bool is_new = term.id >= first;
  for (int axis = 0; axis < extents.rank; ++axis) {
    if (declared.shape[axis] == dynamic || extents[axis].is_static()) continue;
    extents[axis] = declared.shape[axis];
    is_new = false;
  }
  return is_new ? term : reshape(term, extents);
}

// Returns the axes whose extents are dynamic.
constexpr AxisSet dynamic_axes_of(const Signature& x) {
  AxisSet axes = 0;
  for (int axis = 0; axis < x.rank(); ++axis)
    axes |= x.shape[axis] == dynamic ? only_axis(axis) : 0;
  return axes;
}

// Throws if one of these axes of a tensor was stretched because its extent happened to be 1. The
// axes of x and of the result line up at the back.
LAMINA_ONE_COPY inline void check_not_stretched(const char* function, const Extents& x,
                                                AxisSet axes, const Extents& result) {
  for (int axis = 0; axis < x.rank; ++axis) {
    if (!contains(axes, axis) || x[axis] == result[axis + result.rank - x.rank]) continue;
    fail(function, " cannot broadcast the shape ", shape_text(x), " to ", shape_text(result),
         ", since a dynamic extent never stretches");
  }
}

LAMINA_ONE_COPY inline void refuse_batch_of_lower_rank(Term x, Term result) {
  if (x.rank() == result.rank() || batch_axes(x.extents()) == 0) return;
  fail(x.graph->function, " cannot broadcast the shape ", shape_text(x.extents()), " to ",
       shape_text(result.extents()), ", since it has the batch and fewer axes. To line up the ",
       "axes, use unsqueeze");
}

// Throws if an operand was broadcast in a way that the compiler could not refuse.
template <Operand X>
void check_broadcast([[maybe_unused]] const X& x, [[maybe_unused]] Term result) {
  if constexpr (DynamicTensor<X>) {
    check_not_stretched(result.graph->function, extents_of(x), dynamic_axes_of(signature_of<X>),
                        result.extents());
  } else if constexpr (Value<X>) {
    refuse_batch_of_lower_rank({result.graph, Handles::of(x).term}, result);
  }
}

template <class Y, class Function, Operand... X>
Y run_now(const Function& function, const X&... x) {
  TermGraph graph;
  graph.function = function.name;
  const Term result =
      cast(function(as_term(graph, nullptr, x)...), ValidOutcome<Function, X...>::signature.type);
  if constexpr (requires { requires Function::broadcasts; }) (check_broadcast(x, result), ...);
  ExtentsOf<typename Y::Shape> extents{};
  for (int axis = 0; axis < result.rank(); ++axis)
    extents[to_size(axis)] = result.extent(axis).constant;
  Y y(extents);
  Seed seed;
  if constexpr (requires { function.seed; }) seed = function.seed;
  evaluate_now<typename Y::Device, RealOf<X...>>(result, y.data(), seed);
  return y;
}

// Returns whether a call has no mistake, and is not there only for its result's type.
template <class Function, Operand... X>
constexpr bool can_run() {
  if constexpr ((is_invalid<X> || ...) || std::same_as<TargetOf<X...>, ShapesOnly>) {
    return false;
  } else {
    return !is_unmet<decltype(check_call<Function, X...>())>;
  }
}

// Checks a call at compile time, and then records it or runs it.
template <class Function, Operand... X>
Result<Function, X...> call([[maybe_unused]] const Function& function,
                            [[maybe_unused]] const X&... x) {
  using Y = Result<Function, X...>;
  if constexpr (!can_run<Function, X...>()) {
    if constexpr (!(is_invalid<X> || ...) && reports_mistakes<TargetOf<X...>>) {
      // `require_met` would push the user's line further from the error, where g++ may skip it.
      using Check = decltype(check_call<Function, X...>());
      if constexpr (is_unmet<Check>) typename Check::Error{}.template operator()<X...>();
    }
    return Y{};
  } else if constexpr (AnyTraced<X...>) {
    Tracer& tracer = Tracer::current(function.name);
    const TermId first = tracer.terms().size();
    const Term result = function(as_term(tracer.terms(), &tracer, x)...);
    if constexpr (requires { requires Function::broadcasts; }) (check_broadcast(x, result), ...);
    const Term declared = as_result(result, signature_of<Y>, first);
    if constexpr (requires { function.activation; }) {
      tracer.mark_activation(function.activation, first, declared);
    }
    return Handles::make<Y>(tracer.handle_of(declared));
  } else {
    return run_now<Y>(function, x...);
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail::trace
