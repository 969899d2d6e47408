// A Predictor runs a trained model on one sample at a time, without allocating, for real-time use.
// This file has the part that depends on the model's type: it checks the sizes of the arguments,
// and for streaming it binds the network to a single time step. predictor_core.hpp does the work.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <type_traits>
#include <utility>

#include "lamina/model/concept.hpp"
#include "lamina/model/predictor_core.hpp"
#include "lamina/network/lowering/op_graph_builder.hpp"
#include "lamina/network/lowering/signature.hpp"
#include "lamina/network/lowering/streaming.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

// Returns the number of elements that a range's type fixes, or `dynamic` if it fixes none.
template <class Range>
constexpr Index length_of() {
  if constexpr (concepts::Tensor<Range>) {
    return std::remove_cvref_t<Range>::Shape::size;
  } else {
    constexpr std::size_t extent = decltype(std::span{std::declval<Range&>()})::extent;
    return extent == std::dynamic_extent ? dynamic : static_cast<Index>(extent);
  }
}

// A SampleSpan points to exactly `Size` elements of a span, an array, a vector or a tensor. The
// size is checked at compile time if the range's type has one, and at run time too. `Size` is not a
// real size after a mistake in the network, and must then cause no further error.
template <concepts::ViewElement T, Index Size>
struct SampleSpan {
  template <class Range>
    requires std::constructible_from<std::span<T>, Range&>
  SampleSpan(Range&& elements)  // NOLINT(bugprone-forwarding-reference-overload): it is not a range
      : data(first_of(elements)) {
    static_assert(length_of<Range>() == dynamic || length_of<Range>() == Size || Size == dynamic,
                  "Predictor needs as many elements as one sample of the model's input or output");
    if (std::ssize(elements) != Size) {
      fail("Predictor needs ", Size, " elements here, not ", std::ssize(elements));
    }
  }

  static T* first_of(std::span<T> elements) { return elements.data(); }

  static constexpr std::size_t bytes = sizeof(T) * static_cast<std::size_t>(Size);

  T* data;
};

// TypedPredictor is the base of Predictor. Its call operator has one parameter for each of the
// model's inputs and outputs. `Outputs` are the SampleSpans of the outputs.
template <ModelScalar T, class Inputs, class... Outputs>
class TypedPredictor;

template <ModelScalar T, Field... In, class... Outputs>
class TypedPredictor<T, List<In...>, Outputs...> {
 public:
  TypedPredictor(GraphSource source, const auto& model, PlanMode mode)
      : core_(source, model, mode) {}

  void operator()(SampleSpan<const typename Typed<In, T>::Element, ShapeOf<In>::size>... inputs,
                  Outputs... outputs) {
    core_.run(std::array<const void*, sizeof...(In)>{inputs.data...});
    std::size_t i = 0;
    (Memory<Cpu>::copy(outputs.data, core_.output(i++), Outputs::bytes), ...);
  }

  void reset() { core_.reset(); }

 private:
  PredictorCore<T> core_;
};

// These give the TypedPredictor for a network's inputs and outputs. The second is for a network
// with a mistake, whose stand-in outputs have one element each and so get the size `dynamic`.
template <ModelScalar T, Field... In, Field... Out>
TypedPredictor<T, List<In...>, SampleSpan<typename Typed<Out, T>::Element, ShapeOf<Out>::size>...>
    typed_predictor(Values<In...>, Values<Out...>, auto);
template <ModelScalar T, Field... In, class... Mistake, class... Out>
TypedPredictor<T, List<In...>, SampleSpan<T, Out::size * dynamic>...> typed_predictor(
    Values<In...>, Unmet<Mistake...>, List<Out...>);

// PredictorSetup binds a model's network to a whole sample, or to one time step if it is streamed.
template <concepts::Model M, bool Streamed>
struct PredictorSetup {
  using Net = typename M::Network;
  using T = typename M::Scalar;

  // Returns the inputs of one call. This raises the compile error if Net cannot be streamed.
  static constexpr auto start() {
    using Whole = InputValuesOf<typename M::Input, T>;
    if constexpr (!Streamed || has_invalid_network<M>) {
      return Whole{};
    } else if constexpr (is_unmet<decltype(streaming_input<Net, Whole>())>) {
      require_met(streaming_input<Net, Whole>());
      return Whole{};
    } else {
      return streaming_input<Net, Whole>();
    }
  }

  using Start = decltype(start());
  using Base = decltype(typed_predictor<T>(Start{}, NetworkResult<Net, Start>{},
                                           FieldsIn<typename M::Output>{}));

  static constexpr PlanMode mode = Streamed ? PlanMode::streaming : PlanMode::frozen;

  // The network is lowered again, because a model on a GPU has only the GPU's kernels.
  static constexpr GraphSource source() {
    if constexpr (has_invalid_network<M>) {
      return nullptr;
    } else {
      return write_graph<Net, Start, Cpu, T>;
    }
  }
};

template <concepts::Model M, bool Streamed>
using PredictorBase = typename PredictorSetup<M, Streamed>::Base;

}  // namespace detail

/// This option makes a `Predictor` take one time step of a sequence in each call, and keep the
/// state of its recurrent layers for the next call.
struct Streaming {};

/// A `Predictor` is a frozen copy of a model that predicts one sample at a time, as in
/// `predictor(input, output)`. A call runs on the CPU, on the calling thread, and never allocates
/// or locks. Give each thread its own copy.
template <concepts::Model M, std::same_as<Streaming>... Mode>
class Predictor : private detail::PredictorBase<M, (sizeof...(Mode) > 0)> {
  using Setup = detail::PredictorSetup<M, (sizeof...(Mode) > 0)>;
  using Base = typename Setup::Base;

 public:
  /// Copies the model's parameters and buffers. Throws if the model was moved from.
  explicit Predictor(const M& model, Mode... /*mode*/)
      : Base(Setup::source(), detail::Access::core(model), Setup::mode) {}

  /// Reads one sample from each input, and writes each output. Each argument may be a span, an
  /// array, a vector or a tensor. Throws if one has the wrong size, or if a token is out of range.
  using Base::operator();

  /// Forgets the time steps that were streamed, so that the next call starts a new sequence. Random
  /// functions also start again: call number n draws what row n of `Model::predict` draws.
  using Base::reset;
};

}  // namespace lamina::inline LAMINA_ISA
