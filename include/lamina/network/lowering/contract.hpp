// Whether a layer keeps its contract for some inputs, and a compile error that names it if not.
#pragma once

#include <span>
#include <type_traits>

#include "lamina/layers/context.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// A static_assert cannot put a type in its message, so where the library speaks of any layer, the
// error is the use of one of these, which are never defined. The compiler prints the name with the
// layer and its inputs, and then the line of the declaration with its comment.
// NOLINTBEGIN(readability-identifier-naming): they read as sentences
template <class...>
struct layer_needs_a_name_and_no_data_members;  // static constexpr std::string_view name = "...";
template <class...>
struct layer_needs_requirements_that_return_a_verdict;  // return LAMINA_NEEDS(condition, "...");
template <class...>
struct layer_needs_a_member_template_bound;  // template <concepts::StaticShape In> struct Bound
template <class...>
struct activation_needs_wrapping_in_ElementwiseLayer;  // write ElementwiseLayer<YourFunction>
template <class...>
struct layer_needs_another_number_or_type_of_inputs;  // a first Node reads all, or those it names
template <class...>
struct layer_needs_an_output_shape;  // in its Bound: using Output = Shape<...>;
template <class...>
struct layer_needs_constant_parameters;  // static constexpr std::array parameters{Parameter{...}};
template <class...>
struct layer_needs_a_forward_pass;  // in its Bound: static void forward(const auto& context)
template <class...>
struct layer_needs_a_backward_pass;  // in its Bound: static void backward(const auto& context)
template <class...>
struct streaming_needs_layers_that_take_one_step;  // your own Bound says so: bool streams = true
template <class...>
struct fixed_point_needs_other_layers;  // Linear, Conv1d, Conv2d, pools, ReLU, Dropout or a reshape
// NOLINTEND(readability-identifier-naming)

template <template <class...> class Need>
struct Blame {
  template <class... Got>
  auto operator()() const {
    static_cast<void>(Need<Got...>{});
  }
};

// The verdict whose error is one of those.
template <template <class...> class Need, class... Got>
using Blamed = Unmet<Blame<Need>, Got...>;

// Whether a type has any operator(), which makes the name ambiguous here. Trying a call would
// compile the body of a generic one, whose errors would come first.
struct WithCall {
  void operator()() const {}
};
template <class L>
struct WithSecondCall : L, WithCall {};
template <class L>
concept HasCallOperator =
    std::is_class_v<L> && !std::is_final_v<L> && !requires { &WithSecondCall<L>::operator(); };

// The verdict on a type that is no layer at all, which is often an activation's bare function.
template <template <class...> class Need, class L, class... In>
using NoLayer =
    std::conditional_t<HasCallOperator<L>, Blamed<activation_needs_wrapping_in_ElementwiseLayer, L>,
                       Blamed<Need, L, In...>>;

template <class Bound>
constexpr std::span<const Parameter> parameters_of() {
  if constexpr (requires { Bound::parameters; }) {
    return Bound::parameters;
  } else {
    return {};
  }
}

constexpr Index count_trained(std::span<const Parameter> parameters) {
  Index count = 0;
  for (const Parameter& parameter : parameters) {
    if (parameter.role == Parameter::Role::trained) count += parameter.shape.product();
  }
  return count;
}

template <class Bound>
concept ConstantParameters = !requires { Bound::parameters; } || requires {
  requires std::is_pointer_v<decltype(&Bound::parameters)>;  // so it is static
  typename std::integral_constant<Index, count_trained(Bound::parameters)>;
};

template <class L, class... In>
concept GivesVerdicts = !requires { PartAccess::requirements<L, In...>(); } ||
                        requires { about(PartAccess::requirements<L, In...>()); };

// The context of any device and scalar will do to find the functions, whose bodies are not
// compiled.
template <class Bound, class... In>
UserContext<Cpu, float, typename Bound::Output, In...> some_context();

template <class Bound, concepts::Layer L, Field... In>
constexpr auto users_bound_verdict() {
  if constexpr (!requires { requires Field<typename Bound::Output>; }) {
    return Blamed<layer_needs_an_output_shape, L, In...>{};
  } else if constexpr (!ConstantParameters<Bound>) {
    return Blamed<layer_needs_constant_parameters, L, In...>{};
  } else if constexpr (!requires { Bound::forward(some_context<Bound, In...>()); }) {
    return Blamed<layer_needs_a_forward_pass, L, In...>{};
  } else if constexpr (!requires { Bound::backward(some_context<Bound, In...>()); }) {
    return Blamed<layer_needs_a_backward_pass, L, In...>{};
  } else {
    return Met{};
  }
}

// A layer is bound only once its requirements hold.
template <concepts::Layer L, Field... In>
constexpr auto layer_verdict() {
  if constexpr (!GivesVerdicts<L, In...>) {
    return Blamed<layer_needs_requirements_that_return_a_verdict, L, In...>{};
  } else if constexpr (is_unmet<decltype(verdict_of<L, In...>())>) {
    return verdict_of<L, In...>();
  } else if constexpr (!Binds<L, In...>) {
    if constexpr (requires { PartAccess::any_bound<L>(); }) {
      return Blamed<layer_needs_another_number_or_type_of_inputs, L, In...>{};
    } else {
      return NoLayer<layer_needs_a_member_template_bound, L, In...>{};
    }
  } else if constexpr (HasTraits<BoundLayer<L, In...>>) {
    return Met{};
  } else {
    return users_bound_verdict<BoundLayer<L, In...>, L, In...>();
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail
