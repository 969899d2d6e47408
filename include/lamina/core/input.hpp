// Defines the types that describe one sample's input to a model or from a data set: `Of`, `Named`
// and `Inputs`.
//
// A "field" describes one tensor of a sample. It is either a bare `Shape` or an
// `Of<Element, Shape>`. The elements of a bare shape have the model's scalar type, which is the
// type of its parameters and is usually `float`. An input is one field or several named ones.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

#include "lamina/core/tuples.hpp"

namespace lamina {

/// Describes a sample whose elements are not of the model's scalar type. For example,
/// `Of<std::int64_t, Shape<64>>` is 64 tokens.
template <concepts::Element T, concepts::Shape S>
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

// Describes one tensor of a sample: a `Shape`, or an `Of`.
template <class T>
concept Field = concepts::Shape<T> || is_typed<T>;

// Holds a string literal, so that it can be a template argument.
template <std::size_t Size>
struct Name {
  char letters[Size]{};  // NOLINT(modernize-avoid-c-arrays): compilers print this as a string

  constexpr Name(const char (&literal)[Size]) {  // NOLINT(modernize-avoid-c-arrays)
    std::copy_n(literal, Size, letters);
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina {

/// `Named` is one of a model's several inputs. `F` is a `Shape` or an `Of`, and a graph's nodes
/// refer to the input by `Label`.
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

template <NamedField... Entries>
inline constexpr bool distinct_names = [] {
  const std::array<std::string_view, sizeof...(Entries)> names{Entries::name...};
  return ((std::count(names.begin(), names.end(), Entries::name) == 1) && ...);
}();

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina {

/// Lists the inputs of a model that has several, as in
/// `Inputs<Named<"left", Shape<4>>, Named<"right", Shape<4>>>`. Their batches are passed as a
/// tuple, in this order.
template <detail::NamedField... Entries>
struct Inputs {
  static_assert(sizeof...(Entries) > 1, "Inputs needs two or more; one input is just its Shape");
  static_assert(detail::distinct_names<Entries...>, "Inputs needs a different name for each input");
};

}  // namespace lamina

namespace lamina::inline LAMINA_ISA::detail {

// `List` is a compile-time list of types.
template <class... T>
struct List {
  static constexpr std::size_t size = sizeof...(T);
};

// `Typed<F, Scalar>` is the field `F` written as an `Of`. A bare shape gets the element type
// `Scalar`.
template <Field F, concepts::Element Scalar>
struct WithElement {
  using Type = F;
};
template <concepts::Shape S, concepts::Element Scalar>
struct WithElement<S, Scalar> {
  using Type = Of<Scalar, S>;
};
template <Field F, concepts::Element Scalar = float>
using Typed = typename WithElement<F, Scalar>::Type;

template <Field F>
using ShapeOf = typename Typed<F>::Shape;

// `Untyped` is the field `F` as layers and losses see it: a bare shape if its elements have the
// model's scalar type `T`, and otherwise an `Of`.
template <Field F, ModelScalar T>
using Untyped = std::conditional_t<std::same_as<typename Typed<F, T>::Element, T>, ShapeOf<F>, F>;

// Splits an input into a `List` of its `Fields` and an array of their `names`.
template <class Input>
struct Parts;
template <Field F>
struct Parts<F> {
  using Fields = List<F>;
  static constexpr std::array<std::string_view, 1> names{"input"};
};
template <class... Entries>
struct Parts<Inputs<Entries...>> {
  using Fields = List<typename Entries::Field...>;
  static constexpr std::array<std::string_view, sizeof...(Entries)> names{Entries::name...};
};

// A model's output or a data set's target is one field or a `std::tuple` of fields. `FieldsIn<T>`
// turns either form into a `List`.
template <Field F>
List<F> fields_in(std::type_identity<F>);
template <Field... F>
List<F...> fields_in(std::type_identity<std::tuple<F...>>);
template <class T>
using FieldsIn = decltype(fields_in(std::type_identity<T>{}));
template <class T>
concept FieldOrTuple = requires { typename FieldsIn<T>; };

// `SampleOf` is the `Of` that describes one sample of the batch `X`.
template <concepts::Tensor X, class Plain = std::remove_cvref_t<X>>
using SampleOf = Of<typename Plain::Element, RowOf<typename Plain::Shape>>;

// `SamplesOf<X>` is a `List` that holds a `SampleOf` for each tensor in `X`, which is a tensor or a
// tuple.
template <concepts::Tensor X>
List<SampleOf<X>> samples_of(const X&);
template <concepts::Tensor... X>
List<SampleOf<X>...> samples_of(const std::tuple<X...>&);
template <concepts::Tensors X>
using SamplesOf = decltype(samples_of(std::declval<X>()));

// Booleans can be read as bytes, so a comparison's result suits an input that is a mask of those.
template <class Given, class Wanted>
concept FitsElement = std::is_same_v<Given, Wanted> ||
                      (std::is_same_v<Given, bool> && std::is_same_v<Wanted, std::uint8_t>);

// Holds if each of the fields `Given` has the element type of the matching one of `Wanted`, and a
// shape that fits it. A batch may have a static extent where a model has a dynamic one.
template <class Given, class Wanted>
concept FitsField =
    is_typed<Given> == is_typed<Wanted> && FitsShape<ShapeOf<Given>, ShapeOf<Wanted>> &&
    FitsElement<typename Typed<Given>::Element, typename Typed<Wanted>::Element>;
template <class Given, class Wanted>
inline constexpr bool fields_fit = std::is_same_v<Given, Wanted>;
template <Field... Given, Field... Wanted>
  requires(sizeof...(Given) == sizeof...(Wanted))
inline constexpr bool fields_fit<List<Given...>, List<Wanted...>> =
    (std::size_t{FitsField<Given, Wanted>} + ... + 0) == sizeof...(Given);

// Returns the `InputExtents::lengths` of a batch, which are the extents of its tensors on the axes
// that the fields F declare as dynamic.
template <Field... F, concepts::Tensors X>
auto lengths_of(List<F...> /*fields*/, [[maybe_unused]] const X& batch) {
  std::array<Index, to_size((0 + ... + dynamic_axes<ShapeOf<F>>))> lengths{};
  if constexpr (std::tuple_size_v<decltype(lengths)> > 0) {
    Index* next = lengths.data();
    const auto add = [&](const auto& declared, const auto& extents) {
      for (std::size_t axis = 0; axis != declared.size(); ++axis) {
        if (declared[axis] == dynamic) *next++ = extents[axis + 1];
      }
    };
    unpack(batch, [&](const auto&... each) { (add(ShapeOf<F>::extents, each.extents()), ...); });
  }
  return lengths;
}

// `has_dynamic_field<Fields>` is true if a field of the `List` has a dynamic extent.
template <class Fields>
inline constexpr bool has_dynamic_field = false;
template <Field... F>
inline constexpr bool has_dynamic_field<List<F...>> = (0 + ... + dynamic_axes<ShapeOf<F>>) > 0;

// `TypedList<Fields, Scalar>` is the `List` of `Fields` with each written as an `Of`.
template <ModelScalar Scalar, Field... F>
List<Typed<F, Scalar>...> typed_list(List<F...>);
template <class Fields, ModelScalar Scalar>
using TypedList = decltype(typed_list<Scalar>(Fields{}));

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina::inline LAMINA_ISA::concepts {

/// `Input` accepts the description of a model's input: a `Shape`, an `Of`, or `Inputs`.
template <class I>
concept Input = requires { typename detail::Parts<I>::Fields; };

}  // namespace lamina::inline LAMINA_ISA::concepts
