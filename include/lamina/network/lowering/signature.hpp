// What a model takes and gives, and the compile errors when something does not fit.
#pragma once

#include <concepts>
#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>

#include "lamina/network/lowering/lowering.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <ModelScalar T, Field... F>
List<Untyped<F, T>...> untyped_list(List<F...>);

template <concepts::Input In, ModelScalar T>
using FieldsOf = decltype(untyped_list<T>(typename Parts<In>::Fields{}));

template <class In, Field... F>
std::conditional_t<sizeof...(F) == 1, Values<F...>, NamedValues<Parts<In>, F...>> start_of(
    List<F...>);

// What flows into a model's network.
template <concepts::Input In, ModelScalar T>
using StartOf = decltype(start_of<In>(FieldsOf<In, T>{}));

// One type as it is, and several as a tuple.
template <class First, class... Rest>
using Packed = std::conditional_t<sizeof...(Rest) == 0, First, std::tuple<First, Rest...>>;

// What a network with a mistake predicts. It is a tensor that converts to whatever the user
// expected, so that the mistake stays the only error.
template <concepts::Device D, ModelScalar T>
struct AnyBatch : Indexing<AnyBatch<D, T>, Shape<dynamic, 1>, D> {
  using Shape = lamina::Shape<dynamic, 1>;
  using Device = D;
  using Element = T;

  explicit AnyBatch(Index rows);
  T* data() const;
  Index rows() const;
  template <concepts::Shape S>
  operator Tensor<S, D, T>() const;
};

template <std::size_t I, class T>
using Each = typename Numbered<I, T>::Type;

// Stands in for the outputs of a network with a mistake.
template <std::size_t Count, class = std::make_index_sequence<Count>>
struct InvalidOutputs;
template <std::size_t Count, std::size_t... I>
struct InvalidOutputs<Count, std::index_sequence<0, I...>> {
  static constexpr bool valid = false;
  using Output = Packed<Shape<1>, Each<I, Shape<1>>...>;
  using Shapes = List<Shape<1>, Each<I, Shape<1>>...>;
  template <concepts::Device D, ModelScalar T>
  using Outputs = Packed<AnyBatch<D, T>, Each<I, AnyBatch<D, T>>...>;
  template <concepts::Device D, ModelScalar T>
  static Outputs<D, T> batches(Index samples) {
    return pack(AnyBatch<D, T>{samples}, Each<I, AnyBatch<D, T>>{samples}...);
  }
};

// How many outputs a network says that it has, which holds even if it has a mistake.
template <class Net>
constexpr std::size_t declared_outputs() {
  if constexpr (requires { Lowering<Net>::outputs(); }) return Lowering<Net>::outputs();
  return 1;
}

// What comes out of a network. This is where a mistake in it becomes the compile error.
template <class Flow, std::size_t Declared = 1>
struct NetworkOutputs : Flow {};
template <std::size_t Declared, class Complaint, class... Got>
struct NetworkOutputs<Unmet<Complaint, Got...>, Declared> : InvalidOutputs<Declared> {
  using Reported = decltype(Complaint{}.template operator()<Got...>());
};
template <std::size_t Declared, concepts::StaticShape First, concepts::StaticShape... Rest>
struct NetworkOutputs<Values<First, Rest...>, Declared> {
  static constexpr bool valid = true;
  using Output = Packed<First, Rest...>;
  using Shapes = List<First, Rest...>;
  template <concepts::Device D, ModelScalar T>
  using Outputs = Packed<Batch<First, D, T>, Batch<Rest, D, T>...>;
  template <concepts::Device D, ModelScalar T>
  static Outputs<D, T> batches(Index samples) {
    return pack(Batch<First, D, T>(samples), Batch<Rest, D, T>(samples)...);
  }
};

// Whether a model's network has a mistake, which has been reported.
template <class M>
inline constexpr bool is_refused = false;

// The verdict on X as a batch for the model M.
template <class M, concepts::Tensors X>
constexpr auto input_verdict() {
  using T = typename M::Scalar;
  using Wanted = FieldsOf<typename M::Input, T>;
  using Given = decltype(untyped_list<T>(SamplesOf<X>{}));
  constexpr bool alike = is_refused<M> || std::same_as<Wanted, Given>;
  constexpr bool nearby = reaches<X, typename M::Device>;
  return about<Wanted, Given>(
      LAMINA_NEEDS(alike,
                   "Model needs a batch of samples with its Input's shape and element type") &&
      LAMINA_NEEDS(nearby, "Model needs a batch that is all on its own device or on the CPU"));
}

}  // namespace lamina::inline LAMINA_ISA::detail
