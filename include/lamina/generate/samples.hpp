// Defines the arguments and the results of a Predictor and a Generator, which are single samples on
// the host.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

#include "lamina/plan/executor.hpp"

namespace lamina::inline LAMINA_ISA::detail {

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

// A SampleSpan points to one sample of shape S in a span, an array, a vector or a tensor. A static
// size is checked at compile time if the range's type has one, and at run time too.
template <concepts::ViewElement T, concepts::Shape S>
struct SampleSpan {
  template <class Range>
    requires std::constructible_from<std::span<T>, Range&>
  SampleSpan(Range&& elements)  // NOLINT(bugprone-forwarding-reference-overload): it is not a range
      : data(first_of(elements)), size(std::ssize(elements)) {
    static_assert(length_of<Range>() == dynamic || length_of<Range>() == S::size || S::is_dynamic,
                  "Predictor needs as many elements as one sample of the model's input or output");
    if (!S::is_dynamic && size != S::size)
      fail("Predictor needs ", S::size, " elements here, not ", size);
    if constexpr (S::is_dynamic && concepts::Tensor<Range>) {
      take_extents(elements.extents());
    } else if constexpr (S::is_dynamic) {
      take_extents(std::array{size});
    }
  }

  // Appends the sample's dynamic extents to a list. Throws if they do not follow from its type.
  void list_lengths(Index*& next) const {
    for (std::size_t axis = 0; axis != extents.size(); ++axis) {
      if (S::extents[axis] != dynamic) continue;
      if (extents[axis] == dynamic)
        fail("a sample of shape ", S::extents, " needs a tensor or a view of that shape");
      *next++ = extents[axis];
    }
  }

  // Throws unless the sample can hold an output of this type.
  void check_room([[maybe_unused]] const ValueType& type,
                  [[maybe_unused]] const Sizes& sizes) const {
    if constexpr (S::is_dynamic) {
      bool fits = size == type.size.at(sizes);
      ExtentsOf<S> wanted{};
      for (std::size_t axis = 0; axis < wanted.size(); ++axis) {
        wanted[axis] = type.extent(axis).at(sizes);
        fits = fits && (extents[axis] == dynamic || extents[axis] == wanted[axis]);
      }
      if (!fits)
        fail("Predictor needs room for exactly an output of shape ", wanted, ", but got ", size,
             " elements of shape ", extents);
    }
  }

  T* data;
  Index size;
  // An extent stays `dynamic` if a flat range leaves it open.
  ExtentsOf<S> extents = S::extents;

 private:
  static T* first_of(std::span<T> elements) { return elements.data(); }

  // The elements are a list, or one sample, or a batch of one sample.
  template <std::size_t Rank>
  void take_extents(const std::array<Index, Rank>& given) {
    constexpr std::size_t rank = S::extents.size();
    if constexpr (Rank == rank || Rank == rank + 1) {
      for (std::size_t axis = 0; axis < rank; ++axis) extents[axis] = given[axis + Rank - rank];
      if (extents_fit(extents, S::extents) && (Rank == rank || given[0] == 1)) return;
    } else if constexpr (Rank == 1) {
      if constexpr (dynamic_axes<S> == 1) extents = filled_extents<S>({rows_for<S>(size)});
      return;
    }
    fail("one sample of shape ", S::extents, " is needed here, not a tensor of shape ", given);
  }
};

// These are the arguments for one sample of the field F, in a model whose scalar type is T.
template <Field F, ModelScalar T>
using InputSample = SampleSpan<const typename Typed<F, T>::Element, ShapeOf<F>>;
template <Field F, ModelScalar T>
using OutputSample = SampleSpan<typename Typed<F, T>::Element, ShapeOf<F>>;

// Returns a tensor on the host for one sample of the field F, with the extents of `type` except
// for the axis `dropped`.
template <Field F, ModelScalar T>
auto allocate_sample(const ValueType& type, const Sizes& sizes, std::size_t dropped = no_value) {
  ExtentsOf<ShapeOf<F>> extents{};
  for (std::size_t axis = 0; axis != extents.size(); ++axis) {
    extents[axis] = type.extent(axis < dropped ? axis : axis + 1).at(sizes);
  }
  return Tensor<ShapeOf<F>, Cpu, typename Typed<F, T>::Element>(extents);
}

// Returns the `InputExtents::lengths` of some samples.
template <class... E, class... S>
auto lengths_of_samples(const SampleSpan<E, S>&... samples) {
  std::array<Index, to_size((0 + ... + dynamic_axes<S>))> lengths{};
  [[maybe_unused]] Index* next = lengths.data();
  (samples.list_lengths(next), ...);
  return lengths;
}

}  // namespace lamina::inline LAMINA_ISA::detail
