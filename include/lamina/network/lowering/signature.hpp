// This file works out the types that a Model takes and returns, and raises the compile error if its
// network has a mistake or a batch does not fit. After such an error the model gets stand-in output
// types that accept any use, so that the user sees that one error and no others.
//
// A "field" is the shape and element type of one tensor of a sample (core/input.hpp). `Values` is a
// list of the tensors that pass between layers, and `Unmet` is a failed check (lowering.hpp).
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>

#include "lamina/network/lowering/lowering.hpp"
#include "lamina/plan/executor.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <ModelScalar T, Field... F>
List<Untyped<F, T>...> untyped_list(List<F...>);

// FieldsOf lists the fields of a model's input as layers see them: a field whose elements have the
// model's scalar type T is a bare shape.
template <concepts::Input In, ModelScalar T>
using FieldsOf = decltype(untyped_list<T>(typename Parts<In>::Fields{}));

template <class In, Field... F>
std::conditional_t<sizeof...(F) == 1, Values<F...>, NamedValues<Parts<In>, F...>> start_of(
    List<F...>);

// InputValuesOf is the Values that lowering starts from, with one value for each of the model's
// inputs.
template <concepts::Input In, ModelScalar T>
using InputValuesOf = decltype(start_of<In>(FieldsOf<In, T>{}));

// Packed is the type itself if there is only one, and otherwise a tuple of the types.
template <class First, class... Rest>
using Packed = std::conditional_t<sizeof...(Rest) == 0, First, std::tuple<First, Rest...>>;

// This is a batch of the field F, in a model whose scalar type is T.
template <Field F, concepts::Device D, ModelScalar T>
using BatchOf = Batch<ShapeOf<F>, D, typename Typed<F, T>::Element>;

// AnyBatch is what `predict` returns for a network with a mistake. It converts to whichever tensor
// the user expected. Its functions need no definitions, since such a program never compiles.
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

// `Repeated<I, T>...` expands to one T for each index I.
template <std::size_t I, class T>
using Repeated = typename Indexed<I, T>::Type;

// InvalidOutputs stands in for NetworkOutputs when a network with `Count` outputs has a mistake.
template <std::size_t Count, class = std::make_index_sequence<Count>>
struct InvalidOutputs;
template <std::size_t Count, std::size_t... I>
struct InvalidOutputs<Count, std::index_sequence<0, I...>> {
  static constexpr bool valid = false;
  using Output = Packed<Shape<1>, Repeated<I, Shape<1>>...>;
  using Shapes = List<Shape<1>, Repeated<I, Shape<1>>...>;
  template <concepts::Device D, ModelScalar T>
  using Outputs = Packed<AnyBatch<D, T>, Repeated<I, AnyBatch<D, T>>...>;
  template <concepts::Device D, ModelScalar T>
  static Outputs<D, T> batches(const Sizes& sizes, const auto& /*type_of*/) {
    return pack(AnyBatch<D, T>{sizes.batch}, Repeated<I, AnyBatch<D, T>>{sizes.batch}...);
  }
};

// Returns the number of outputs that a Graph lists in its `Outputs`, or else 1. This is known even
// if the network has a mistake.
template <class Net>
constexpr std::size_t declared_outputs() {
  if constexpr (requires { Lowering<Net>::outputs(); }) return Lowering<Net>::outputs();
  return 1;
}

// A `forward` with a mistake in it still shows how many values it returns.
template <class ErrorLambda>
constexpr std::size_t outputs_despite(std::size_t declared) {
  if constexpr (requires { ErrorLambda::outputs; })
    return (std::max)(declared, ErrorLambda::outputs);
  return declared;
}

// NetworkOutputs gives the output types of a network, from the `Flow` that lowering returned.
// `Output` is the field or a tuple of fields, `Outputs<D, T>` is the matching batch or tuple of
// batches, and `batches` allocates those, where type_of(i) is the ValueType of output i. A Flow
// that is already an InvalidOutputs is used as it is.
template <class Flow, std::size_t Declared = 1>
struct NetworkOutputs : Flow {};
// Instantiating this specialisation is what turns a mistake in the network into the compile error.
template <std::size_t Declared, class ErrorLambda, class... Got>
struct NetworkOutputs<Unmet<ErrorLambda, Got...>, Declared>
    : InvalidOutputs<outputs_despite<ErrorLambda>(Declared)> {
  using Reported = decltype(ErrorLambda{}.template operator()<Got...>());
  using Mistake = ErrorLambda;
};
template <std::size_t Declared, Field First, Field... Rest>
struct NetworkOutputs<Values<First, Rest...>, Declared> {
  static constexpr bool valid = true;
  using Output = Packed<First, Rest...>;
  using Shapes = List<First, Rest...>;
  template <concepts::Device D, ModelScalar T>
  using Outputs = Packed<BatchOf<First, D, T>, BatchOf<Rest, D, T>...>;
  template <concepts::Device D, ModelScalar T>
  static Outputs<D, T> batches(const Sizes& sizes, const auto& type_of) {
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      return pack(BatchOf<First, D, T>(batch_extents<ShapeOf<First>>(type_of(0), sizes)),
                  BatchOf<Rest, D, T>(batch_extents<ShapeOf<Rest>>(type_of(I + 1), sizes))...);
    }(std::index_sequence_for<Rest...>{});
  }
};

// Returns the fields of the outputs that have a gradient, which are those of real numbers.
template <Field... F>
constexpr auto real_fields(List<F...> /*outputs*/) {
  using Kept =
      decltype((Values<>{} + ... + std::conditional_t<is_typed<F>, Values<>, Values<F>>{}));
  return []<class... R>(Values<R...>) { return List<R...>{}; }(Kept{});
}

// This is true for a Model whose network has a mistake. That mistake has been reported already, so
// other checks on such a model stay silent. model.hpp specialises this.
template <class M>
inline constexpr bool has_invalid_network = false;

// Checks that X is a batch that the model M can take, and returns `Met` or an `Unmet`.
template <class M, concepts::Tensors X>
constexpr auto check_input() {
  using T = typename M::Scalar;
  using Wanted = FieldsOf<typename M::Input, T>;
  using Given = decltype(untyped_list<T>(SamplesOf<X>{}));
  constexpr bool same_fields = has_invalid_network<M> || fields_fit<Given, Wanted>;
  constexpr bool reachable = is_usable_on<X, typename M::Device>;
  return with_error_types<Wanted, Given>(
      LAMINA_NEEDS(same_fields,
                   "Model needs a batch of samples with its Input's shape and element type") &&
      LAMINA_NEEDS(reachable, "Model needs a batch that is all on its own device or on the CPU"));
}

}  // namespace lamina::inline LAMINA_ISA::detail
