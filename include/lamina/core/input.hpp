// How a model or a data set describes one sample's input.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <string_view>
#include <tuple>
#include <type_traits>

#include "lamina/core/tuples.hpp"

namespace lamina {

/// A sample whose elements are not the model's scalar: `Of<std::int64_t, Shape<64>>` is 64 tokens.
template <concepts::Element T, concepts::StaticShape S>
struct Of {
  using Element = T;
  using Shape = S;
};

}  // namespace lamina

namespace lamina::inline LAMINA_ISA::detail {

template <class T>
inline constexpr bool is_typed = false;
template <class T, class S>
inline constexpr bool is_typed<Of<T, S>> = true;

// One tensor of a sample: a shape, with or without an element type.
template <class T>
concept Field = concepts::StaticShape<T> || is_typed<T>;

// A string as a template argument.
template <std::size_t Size>
struct Name {
  char letters[Size]{};  // NOLINT(modernize-avoid-c-arrays): compilers print this as a string

  constexpr Name(const char (&literal)[Size]) {  // NOLINT(modernize-avoid-c-arrays)
    std::copy_n(literal, Size, letters);
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina {

/// One of several inputs: a `Shape` or an `Of`, with the name by which a graph's nodes read it.
template <detail::Name Label, detail::Field F>
struct Named {
  static constexpr std::string_view name = Label.letters;
  using Field = F;
};

}  // namespace lamina

namespace lamina::inline LAMINA_ISA::detail {

template <class T>
concept NamedField =
    requires { typename T::Field; } && std::is_same_v<decltype(T::name), const std::string_view>;

template <NamedField... Each>
inline constexpr bool distinct_names = [] {
  const std::array<std::string_view, sizeof...(Each)> names{Each::name...};
  return ((std::count(names.begin(), names.end(), Each::name) == 1) && ...);
}();

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina {

/// Several inputs, as in `Inputs<Named<"left", Shape<4>>, Named<"right", Shape<4>>>`. Their batches
/// are passed as a tuple, in this order.
template <detail::NamedField... Each>
struct Inputs {
  static_assert(sizeof...(Each) > 1, "Inputs needs two or more; one input is just its Shape");
  static_assert(detail::distinct_names<Each...>, "Inputs needs a different name for each input");
};

}  // namespace lamina

namespace lamina::inline LAMINA_ISA::detail {

template <class... T>
struct List {
  static constexpr std::size_t size = sizeof...(T);
};

// A field as an `Of`, where a bare shape holds `Scalar`.
template <Field F, concepts::Element Scalar>
struct Typing {
  using Type = F;
};
template <concepts::StaticShape S, concepts::Element Scalar>
struct Typing<S, Scalar> {
  using Type = Of<Scalar, S>;
};
template <Field F, concepts::Element Scalar = float>
using Typed = typename Typing<F, Scalar>::Type;

template <Field F>
using ShapeOf = typename Typed<F>::Shape;

// A field as layers and losses see it: one that holds the model's scalar is a bare shape.
template <Field F, ModelScalar T>
using Untyped = std::conditional_t<std::same_as<typename Typed<F, T>::Element, T>, ShapeOf<F>, F>;

// The parts of an input: its `Fields` and their `names`.
template <class Input>
struct Parts;
template <Field F>
struct Parts<F> {
  using Fields = List<F>;
  static constexpr std::array<std::string_view, 1> names{"input"};
};
template <class... Each>
struct Parts<Inputs<Each...>> {
  using Fields = List<typename Each::Field...>;
  static constexpr std::array<std::string_view, sizeof...(Each)> names{Each::name...};
};

// A model's output or a data set's target: one field, or a tuple of them.
template <Field F>
List<F> fields_in(std::type_identity<F>);
template <Field... F>
List<F...> fields_in(std::type_identity<std::tuple<F...>>);
template <class T>
using FieldsIn = decltype(fields_in(std::type_identity<T>{}));
template <class T>
concept FieldOrTuple = requires { typename FieldsIn<T>; };

// What one entry of a tensor's leading axis is.
template <concepts::Tensor X, class Plain = std::remove_cvref_t<X>>
using SampleOf = Of<typename Plain::Element, RowOf<typename Plain::Shape>>;

// The List of those, for a tensor or a tuple.
template <concepts::Tensor X>
List<SampleOf<X>> samples_of(const X&);
template <concepts::Tensor... X>
List<SampleOf<X>...> samples_of(const std::tuple<X...>&);
template <concepts::Tensors X>
using SamplesOf = decltype(samples_of(std::declval<X>()));

// A List of fields, each as an `Of`.
template <ModelScalar Scalar, Field... F>
List<Typed<F, Scalar>...> typed_list(List<F...>);
template <class Fields, ModelScalar Scalar>
using TypedList = decltype(typed_list<Scalar>(Fields{}));

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina::inline LAMINA_ISA::concepts {

/// What a model takes: a `Shape`, an `Of`, or `Inputs`.
template <class I>
concept Input = requires { typename detail::Parts<I>::Fields; };

}  // namespace lamina::inline LAMINA_ISA::concepts
