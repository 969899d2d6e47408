#pragma once

#include <array>
#include <cstddef>
#include <initializer_list>
#include <type_traits>
#include <utility>

#include "lamina/core/platform/compiler.hpp"

namespace lamina {

/// The type of every size and position. It is signed, and the same as Eigen's.
using Index = std::ptrdiff_t;

/// A leading extent that is known only at run time.
inline constexpr Index dynamic = -1;

}  // namespace lamina

namespace lamina::inline LAMINA_ISA::detail {

constexpr bool valid_extents(std::initializer_list<Index> extents) {
  bool leading = true;
  for (const Index extent : extents) {
    if (extent <= 0 && !(leading && extent == dynamic)) return false;
    leading = false;
  }
  return true;
}

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina {

/// The extents of a tensor, outermost first. `Shape<>` is one element.
template <Index... Extents>
struct Shape {
  static_assert(detail::valid_extents({Extents...}),
                "Shape needs positive extents, and only the first may be dynamic");

  /// The number of axes.
  static constexpr int rank = sizeof...(Extents);
  /// The length of each axis.
  static constexpr std::array<Index, sizeof...(Extents)> extents{Extents...};
  /// Whether the first is `dynamic`.
  static constexpr bool is_dynamic = ((Extents == dynamic) || ...);
  /// The number of elements, or `dynamic`.
  static constexpr Index size = is_dynamic ? dynamic : (Index{1} * ... * Extents);
};

}  // namespace lamina

namespace lamina::inline LAMINA_ISA::detail {

template <class T>
inline constexpr bool is_shape = false;
template <Index... Extents>
inline constexpr bool is_shape<Shape<Extents...>> = true;

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina::inline LAMINA_ISA::concepts {

/// A `lamina::Shape`.
template <class S>
concept Shape = detail::is_shape<S>;

/// A shape whose extents are all known at compile time, as a sample's are.
template <class S>
concept StaticShape = Shape<S> && !S::is_dynamic;

}  // namespace lamina::inline LAMINA_ISA::concepts

namespace lamina::inline LAMINA_ISA::detail {

template <Index First, Index... Rest>
Shape<First, Rest...> prepend(Shape<Rest...>);
template <Index First, Index... Rest>
Shape<Rest...> drop_first(Shape<First, Rest...>);
Shape<> drop_first(Shape<>);

// nvcc writes a type out for the host compiler as it first met it, and cannot write an array that
// is a template argument. So a Shape is named only by plain extents, and never through decltype.
template <Index... Extents>
struct ShapeOfExtents {
  using type = Shape<Extents...>;
};

// S under a leading axis of run-time length.
template <concepts::Shape S>
using Batched = decltype(prepend<dynamic>(S{}));

// One entry of the leading axis of S.
template <concepts::Shape S>
using RowOf = decltype(drop_first(S{}));

// The leading extent, or 1 for a single element.
template <concepts::Shape S>
inline constexpr Index rows_of = S::rank == 0 ? 1 : *S::extents.data();

// Whether every tensor of shape From also has shape To.
template <class From, class To>
concept FitsShape =
    std::is_same_v<From, To> || (From::rank > 0 && std::is_same_v<Batched<RowOf<From>>, To>);

constexpr std::size_t to_size(Index count) { return static_cast<std::size_t>(count); }
constexpr Index divide_up(Index count, Index unit) { return (count + unit - 1) / unit; }
constexpr Index round_up(Index count, Index unit) { return divide_up(count, unit) * unit; }

// Positions [begin, end).
struct Range {
  Index begin = 0;
  Index end = 0;

  constexpr Index size() const { return end - begin; }
};

// One of `parts` consecutive ranges that cover [0, count) and differ in size by one at most.
constexpr Range share_of(Index count, Index part, Index parts) {
  return {.begin = count * part / parts, .end = count * (part + 1) / parts};
}

}  // namespace lamina::inline LAMINA_ISA::detail
