// What a model takes and gives, and the compile errors when something does not fit.
#pragma once

#include <concepts>
#include <type_traits>

#include "lamina/model/lowering.hpp"

namespace lamina::detail {

// A field as layers see it: one that holds the model's scalar is a bare shape.
template <Field F, concepts::Scalar T>
using Untyped = std::conditional_t<std::same_as<typename Typed<F, T>::Element, T>, ShapeOf<F>, F>;

template <concepts::Scalar T, Field... F>
List<Untyped<F, T>...> untyped_list(List<F...>);

template <concepts::Input In, concepts::Scalar T>
using FieldsOf = decltype(untyped_list<T>(typename Parts<In>::Fields{}));

// The output shape of a network. This is where a Refusal becomes the compile error.
template <class Flow>
struct Conclusion {
  static_assert(never<Flow>, "Model needs a network with one output, of the model's scalar");
  static constexpr bool valid = false;
  using Output = Shape<1>;
};
template <concepts::StaticShape S>
struct Conclusion<Values<S>> {
  static constexpr bool valid = true;
  using Output = S;
};
template <class Complaint, class... Got>
struct Conclusion<Refusal<Complaint, Got...>> {
  static constexpr bool valid = false;
  using Reported = decltype(Complaint{}.template operator()<Got...>());
  using Output = Shape<1>;
};

template <class X, class D>
inline constexpr bool all_on = std::same_as<typename X::Device, D>;
template <class... X, class D>
inline constexpr bool all_on<std::tuple<X...>, D> = (all_on<std::remove_cvref_t<X>, D> && ...);

// Whether what a batch holds for each sample is what is wanted. Each is a List of fields.
template <class Wanted, class Got>
constexpr bool check_samples() {
  static_assert(std::same_as<Wanted, Got>,
                "the model needs a batch of samples with the shape and element type of its Input");
  return std::same_as<Wanted, Got>;
}

// Whether X is a batch of inputs for the model M. If not, this is the only compile error.
template <class M, concepts::Tensors X>
constexpr bool check_input() {
  using T = typename M::Scalar;
  if constexpr (all_on<X, typename M::Device>) {
    return check_samples<FieldsOf<typename M::Input, T>,
                         decltype(untyped_list<T>(SamplesOf<X>{}))>();
  } else {
    static_assert(never<X>, "the model needs a batch on its own device");
    return false;
  }
}

}  // namespace lamina::detail
