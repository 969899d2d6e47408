// `check_layer` checks at compile time that a layer accepts some inputs and has all the members
// that docs/extending.md asks for. Its result is `Met`, or an `Unmet` (core/requirement.hpp) that
// becomes a compile error naming the layer when Model reports it.
//
// "Binding" a layer means instantiating its member template `Bound<Inputs...>`, which has the
// output shape, the parameters and the two passes for those inputs.
#pragma once

#include <span>
#include <type_traits>

#include "lamina/layers/context.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// A static_assert cannot put a type in its message. So an error that may be about any layer is
// raised by using one of these types, which are never defined. The compiler prints the type's name
// with the layer and its inputs. It then prints the line of the declaration, so the comment at the
// end of each line is a hint to the user, and must stay on that line.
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
struct layer_needs_static_shapes;  // to take dynamic ones, write concepts::Shape for StaticShape
template <class...>
struct layer_needs_parameters_of_static_shape;  // a dynamic extent cannot size a Parameter
template <class...>
struct layer_needs_an_output_shape;  // in its Bound: using Output = Shape<...>;
template <class...>
struct layer_needs_constant_parameters;  // static constexpr std::array parameters{Parameter{...}};
template <class...>
struct layer_needs_a_forward_pass;  // in its Bound: static void forward(const auto& context)
template <class...>
struct layer_needs_a_backward_pass;  // in its Bound: static void backward(const auto& context)
template <class...>
struct streaming_needs_layers_that_take_one_step;  // make time dynamic, or set streams in Bound
template <class...>
struct fixed_point_needs_other_layers;  // Linear, Conv1d, Conv2d, pools, ReLU, Dropout or a reshape
// NOLINTEND(readability-identifier-naming)

// This takes the place of the lambda that LAMINA_NEEDS makes. Calling it raises the error `Need`.
template <template <class...> class Need>
struct UndefinedTypeError {
  template <class... Got>
  auto operator()() const {
    static_cast<void>(Need<Got...>{});
  }
};

// UnmetNeed is a failed check whose error is one of the undefined types above.
template <template <class...> class Need, class... Got>
using UnmetNeed = Unmet<UndefinedTypeError<Need>, Got...>;

// `HasCallOperator<L>` says whether L has any operator(), by testing whether that name is ambiguous
// in a class that inherits a second one. Trying a call instead would compile the body of a generic
// operator, and its errors would come before ours.
struct WithCall {
  void operator()() const {}
};
template <class L>
struct WithSecondCall : L, WithCall {};
template <class L>
concept HasCallOperator =
    std::is_class_v<L> && !std::is_final_v<L> && !requires { &WithSecondCall<L>::operator(); };

// NotALayer is the failed check for a type that is not a layer at all. A type that can be called is
// probably an activation's bare function, so it gets a more helpful error than `Need`.
template <template <class...> class Need, class L, class... In>
using NotALayer = std::conditional_t<HasCallOperator<L>,
                                     UnmetNeed<activation_needs_wrapping_in_ElementwiseLayer, L>,
                                     UnmetNeed<Need, L, In...>>;

// Returns a bound layer's parameters and buffers. A layer need not declare any.
template <class Bound>
constexpr std::span<const Parameter> parameters_of() {
  if constexpr (requires { Bound::parameters; }) {
    return Bound::parameters;
  } else {
    return {};
  }
}

// Returns whether a bound layer can compute its result for one time step from that step alone, and
// from any recurrent state that it keeps. A layer may say so with a member `streams`. Otherwise
// this holds for recurrent and elementwise layers, identities and dropout.
template <class Bound>
constexpr bool streams() {
  if constexpr (requires { std::bool_constant<Bound::streams>{}; }) {
    return Bound::streams;
  } else {
    constexpr Traits traits = traits_of<Bound>();
    return traits.carried_scalars > 0 || traits.layout == Layout::any ||
           traits.kind == Kind::identity || traits.kind == Kind::training_only;
  }
}

// Returns the number of elements that an optimiser updates.
constexpr Index count_trained(std::span<const Parameter> parameters) {
  Index count = 0;
  for (const Parameter& parameter : parameters) {
    if (parameter.role == Parameter::Role::trained) count += parameter.shape.product();
  }
  return count;
}

// A bound layer's `parameters`, if it has any, must be static and constexpr.
template <class Bound>
concept ConstantParameters = !requires { Bound::parameters; } || requires {
  // The address of a non-static member would be a pointer to member, which fails this test.
  requires std::is_pointer_v<decltype(&Bound::parameters)>;
  typename std::integral_constant<Index, count_trained(Bound::parameters)>;
};

constexpr bool has_dynamic_shape(std::span<const Parameter> parameters) {
  for (const Parameter& parameter : parameters) {
    for (const Index extent : parameter.shape.values()) {
      if (extent < 0 && parameter.role != Parameter::Role::absent) return true;
    }
  }
  return false;
}

// `MadeStatic<F>` is the field F with 1 in place of each dynamic extent.
template <Index... Extents>
typename ShapeOfExtents<(Extents == dynamic ? 1 : Extents)...>::type made_static(Shape<Extents...>);
template <concepts::Element E, concepts::Shape S>
Of<E, decltype(made_static(S{}))> made_static(Of<E, S>);
template <Field F>
using MadeStatic = decltype(made_static(F{}));

template <class L, class... In>
concept HasRequirements = requires { PartAccess::requirements<L, In...>(); };

// Holds if a layer's `requirements` would take these inputs but for their dynamic extents. They
// would otherwise be taken for missing ones, and skipped.
template <class L, class... In>
concept RequiresStaticShapes = has_dynamic_field<List<In...>> && !HasRequirements<L, In...> &&
                               HasRequirements<L, MadeStatic<In>...>;

// A layer's `requirements`, if it has any, must return the result of LAMINA_NEEDS and not a bool.
template <class L, class... In>
concept ReturnsCheckResult = !HasRequirements<L, In...> ||
                             requires { with_error_types(PartAccess::requirements<L, In...>()); };

// This context is used only to test that `forward` and `backward` exist. Any device and scalar will
// do, since the bodies of those functions are not compiled.
template <class Bound, class... In>
UserContext<Cpu, float, typename Bound::Output, In...> example_context();

// Checks the members of a user's `Bound`. Built-in layers are trusted to have theirs.
template <class Bound, concepts::Layer L, Field... In>
constexpr auto check_users_bound() {
  if constexpr (!requires { requires Field<typename Bound::Output>; }) {
    return UnmetNeed<layer_needs_an_output_shape, L, In...>{};
  } else if constexpr (!ConstantParameters<Bound>) {
    return UnmetNeed<layer_needs_constant_parameters, L, In...>{};
  } else if constexpr (has_dynamic_shape(parameters_of<Bound>())) {
    return UnmetNeed<layer_needs_parameters_of_static_shape, L, In...>{};
  } else if constexpr (!requires { Bound::forward(example_context<Bound, In...>()); }) {
    return UnmetNeed<layer_needs_a_forward_pass, L, In...>{};
  } else if constexpr (!requires { Bound::backward(example_context<Bound, In...>()); }) {
    return UnmetNeed<layer_needs_a_backward_pass, L, In...>{};
  } else {
    return Met{};
  }
}

// Checks the layer L for the inputs In. The layer is bound only after its requirements have passed,
// because binding it to unsuitable shapes could raise other errors.
template <concepts::Layer L, Field... In>
constexpr auto check_layer() {
  if constexpr (!ReturnsCheckResult<L, In...>) {
    return UnmetNeed<layer_needs_requirements_that_return_a_verdict, L, In...>{};
  } else if constexpr (is_unmet<decltype(check_requirements<L, In...>())>) {
    return check_requirements<L, In...>();
  } else if constexpr (RequiresStaticShapes<L, In...>) {
    return UnmetNeed<layer_needs_static_shapes, L, In...>{};
  } else if constexpr (!Binds<L, In...>) {
    if constexpr (has_dynamic_field<List<In...>> && Binds<L, MadeStatic<In>...>) {
      return UnmetNeed<layer_needs_static_shapes, L, In...>{};
    } else if constexpr (requires { PartAccess::any_bound<L>(); }) {
      return UnmetNeed<layer_needs_another_number_or_type_of_inputs, L, In...>{};
    } else {
      return NotALayer<layer_needs_a_member_template_bound, L, In...>{};
    }
  } else if constexpr (HasTraits<BoundLayer<L, In...>>) {
    return Met{};
  } else {
    return check_users_bound<BoundLayer<L, In...>, L, In...>();
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail
