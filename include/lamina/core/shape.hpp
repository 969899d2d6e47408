// Defines `Shape`, which holds a tensor's extents in its type, and small helpers for shapes and
// index ranges. Any extent may be left until run time, such as a batch size, a length or a height.
#pragma once

#include <array>
#include <cstddef>
#include <type_traits>

#include "lamina/core/platform/compiler.hpp"

namespace lamina {

/// `Index` is the type of every size and position. It is signed, and is the same type as
/// `Eigen::Index`.
using Index = std::ptrdiff_t;

/// Marks an extent that is known only at run time, as in `Shape<dynamic, 10>`.
inline constexpr Index dynamic = -1;

}  // namespace lamina

namespace lamina::inline LAMINA_ISA::detail {

constexpr bool is_valid_extent(Index extent) { return extent > 0 || extent == dynamic; }

}  // namespace lamina::inline LAMINA_ISA::detail

namespace lamina {

/// `Shape` holds the extents of a tensor, outermost first. `Shape<>` has rank 0 and one element.
template <Index... Extents>
struct Shape {
  static_assert((detail::is_valid_extent(Extents) && ...), "Shape needs positive extents");

  /// `rank` is the number of axes.
  static constexpr int rank = sizeof...(Extents);
  /// These are the lengths of the axes.
  static constexpr std::array<Index, sizeof...(Extents)> extents{Extents...};
  /// `is_dynamic` is true if an extent is `dynamic`.
  static constexpr bool is_dynamic = ((Extents == dynamic) || ...);
  /// `size` is the number of elements, or `dynamic` if an extent is.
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

/// This concept accepts any specialisation of `lamina::Shape`.
template <class S>
concept Shape = detail::is_shape<S>;

/// `StaticShape` accepts a shape whose extents are all known at compile time.
template <class S>
concept StaticShape = Shape<S> && !S::is_dynamic;

}  // namespace lamina::inline LAMINA_ISA::concepts

namespace lamina::inline LAMINA_ISA::detail {

// These functions are never defined. They serve only to compute types inside `decltype`.
template <Index First, Index... Rest>
Shape<First, Rest...> prepend(Shape<Rest...>);
template <Index First, Index... Rest>
Shape<Rest...> drop_first(Shape<First, Rest...>);
Shape<> drop_first(Shape<>);

// Names a `Shape` whose extents were computed, in a way that nvcc can compile. nvcc spells a type
// for the host compiler as it first met it, and cannot spell an array that is a template argument.
// This struct makes it meet the `Shape` with plain extents, and not through a `decltype`.
template <Index... Extents>
struct ShapeOfExtents {
  using type = Shape<Extents...>;
};

// `Batched` is `S` with a dynamic batch axis in front.
template <concepts::Shape S>
using Batched = decltype(prepend<dynamic>(S{}));

// `RowOf` is `S` without its leading axis. A "row" is one entry of that axis, such as one sample.
template <concepts::Shape S>
using RowOf = decltype(drop_first(S{}));

// `rows_of` is the leading extent of `S`, which may be `dynamic`, or 1 if `S` has rank 0.
template <concepts::Shape S>
inline constexpr Index rows_of = S::rank == 0 ? 1 : *S::extents.data();

// `dynamic_axes` is the number of dynamic extents of `S`, and `static_size` is the product of the
// others.
template <concepts::Shape S>
inline constexpr int dynamic_axes = 0;
template <Index... Extents>
inline constexpr int dynamic_axes<Shape<Extents...>> = (0 + ... + int{Extents == dynamic});
template <concepts::Shape S>
inline constexpr Index static_size = 1;
template <Index... Extents>
inline constexpr Index static_size<Shape<Extents...>> =
    (Index{1} * ... * (Extents == dynamic ? 1 : Extents));

// An ExtentsOf holds the actual extent of every axis of a tensor of shape `S`.
template <concepts::Shape S>
using ExtentsOf = std::array<Index, S::extents.size()>;

template <std::size_t Rank>
constexpr bool extents_fit(const std::array<Index, Rank>& from, const std::array<Index, Rank>& to) {
  for (std::size_t axis = 0; axis != Rank; ++axis) {
    if (from[axis] != to[axis] && to[axis] != dynamic) return false;
  }
  return true;
}

// Holds if every tensor of shape `From` also has shape `To`: the shapes are equal, or `To` only
// makes some extents dynamic.
template <class From, class To>
concept FitsShape =
    std::is_same_v<From, To> || (From::rank == To::rank && extents_fit(From::extents, To::extents));

constexpr std::size_t to_size(Index count) { return static_cast<std::size_t>(count); }
constexpr Index divide_up(Index count, Index unit) { return (count + unit - 1) / unit; }
constexpr Index round_up(Index count, Index unit) { return divide_up(count, unit) * unit; }

// `Range` is the half-open range of positions [begin, end).
struct Range {
  Index begin = 0;
  Index end = 0;

  constexpr Index size() const { return end - begin; }
  constexpr bool operator==(const Range&) const = default;
};

// Splits [0, count) into `parts` consecutive ranges whose sizes differ by at most one, and returns
// the range with index `part`.
constexpr Range share_of(Index count, Index part, Index parts) {
  return {.begin = count * part / parts, .end = count * (part + 1) / parts};
}

}  // namespace lamina::inline LAMINA_ISA::detail
