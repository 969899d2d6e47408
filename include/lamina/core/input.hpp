// How a model or a data set describes one sample's input.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string_view>
#include <tuple>
#include <type_traits>

#include "lamina/core/tensor.hpp"

namespace lamina {

/// A sample whose elements are not the model's scalar: `Of<std::int64_t, Shape<64>>` is 64 tokens.
template <concepts::Element T, concepts::StaticShape S>
struct Of {
  using Element = T;
  using Shape = S;
};

namespace detail {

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

}  // namespace detail

/// One of several inputs.
template <detail::Name Label, detail::Field F>
struct Named {
  static constexpr std::string_view name = Label.letters;
  using Field = F;
};

namespace detail {

template <class T>
concept NamedField =
    requires { typename T::Field; } && std::is_same_v<decltype(T::name), const std::string_view>;

template <NamedField... Each>
inline constexpr bool distinct_names = [] {
  const std::array<std::string_view, sizeof...(Each)> names{Each::name...};
  return ((std::count(names.begin(), names.end(), Each::name) == 1) && ...);
}();

}  // namespace detail

/// Several inputs, as in `Inputs<Named<"left", Shape<4>>, Named<"right", Shape<4>>>`. Their batches
/// are passed as a tuple, in this order.
template <detail::NamedField... Each>
struct Inputs {
  static_assert(sizeof...(Each) > 1, "Inputs needs two or more; one input is just its Shape");
  static_assert(detail::distinct_names<Each...>, "Inputs needs a different name for each input");
};

namespace detail {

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

template <class T>
inline constexpr bool is_tensor_tuple = false;
template <concepts::Tensor... X>
inline constexpr bool is_tensor_tuple<std::tuple<X...>> = true;

}  // namespace detail

namespace concepts {

/// What a model takes: a `Shape`, an `Of`, or `Inputs`.
template <class I>
concept Input = requires { typename detail::Parts<I>::Fields; };

/// A tensor, or a tuple of them for a model with several inputs.
template <class X>
concept Tensors = Tensor<X> || detail::is_tensor_tuple<std::remove_cvref_t<X>>;

}  // namespace concepts

namespace detail {

// Calls function(tensors...), whether `x` is one tensor or a tuple.
template <concepts::Tensors X, class Function>
constexpr decltype(auto) unpack(X& x, const Function& function) {
  if constexpr (concepts::Tensor<X>) {
    return function(x);
  } else {
    return std::apply(function, x);
  }
}

// The reverse: one tensor stays as it is, and several become a tuple.
template <concepts::Tensor X, concepts::Tensor... More>
auto pack(X first, More... more) {
  if constexpr (sizeof...(More) == 0) {
    return first;
  } else {
    return std::tuple<X, More...>{std::move(first), std::move(more)...};
  }
}

// Calls function(a, b) for two tensors, or for those at each position of two tuples.
template <concepts::Tensors A, concepts::Tensors B>
void for_each_pair(A&& a, B&& b, const auto& function) {
  unpack(a, [&](auto&... first) {
    unpack(b, [&](auto&... second) { (function(first, second), ...); });
  });
}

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

// The device of a tensor, or of the first of a tuple.
template <concepts::Tensor X>
typename X::Device device_of(const X&);
template <concepts::Tensor X, concepts::Tensor... More>
typename std::remove_cvref_t<X>::Device device_of(const std::tuple<X, More...>&);
template <concepts::Tensors X>
using HomeOf = decltype(device_of(std::declval<X>()));

template <class X, class D>
inline constexpr bool all_on = std::is_same_v<typename X::Device, D>;
template <class... X, class D>
inline constexpr bool all_on<std::tuple<X...>, D> =
    (std::size_t{all_on<std::remove_cvref_t<X>, D>} + ...) == sizeof...(X);

// Whether a model on the device D can take X, which it uploads if that is on the host.
template <class X, class D>
inline constexpr bool reaches = all_on<X, std::conditional_t<all_on<X, Cpu>, Cpu, D>>;

// The length of the leading axis. Throws if the tensors of a tuple disagree.
template <concepts::Tensors X>
Index count_samples(const X& x) {
  return unpack(x, [](const auto& first, const auto&... rest) {
    const Index count = first.extent(0);
    if (((rest.extent(0) != count) || ...)) {
      fail("the inputs hold different numbers of samples: ", std::array{count, rest.extent(0)...});
    }
    return count;
  });
}

// Views of some of the samples of a tensor or a tuple.
template <concepts::Tensors X>
auto slice_samples(X& x, Range samples) {
  return unpack(x, [&](auto&... each) { return pack(each.slice(samples.begin, samples.end)...); });
}

}  // namespace detail
}  // namespace lamina
