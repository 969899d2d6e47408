// Works out and checks the run-time extents of tensors and views. A tensor whose rows have a static
// shape needs only its number of rows. One with a dynamic extent on a later axis stores them all.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <limits>
#include <span>
#include <type_traits>

#include "lamina/core/error.hpp"
#include "lamina/core/shape.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Holds for a shape that has a dynamic extent after its leading axis.
template <class S>
concept HasDynamicRows = RowOf<S>::is_dynamic;

// `StoredExtents` is what a tensor or a view of shape `S` keeps besides its number of rows.
struct NoExtents {
  NoExtents() = default;
  template <std::size_t Rank>
  NoExtents(const std::array<Index, Rank>& /*extents*/) {}
};
template <concepts::Shape S>
using StoredExtents = std::conditional_t<HasDynamicRows<S>, ExtentsOf<S>, NoExtents>;

// Holds if there is one integer for each dynamic extent of `S`.
template <class S, class... Given>
concept OneForEachDynamicAxis =
    S::is_dynamic && sizeof...(Given) == dynamic_axes<S> && (std::integral<Given> && ...);

// Returns the extents of `S`, with the given numbers in place of the dynamic ones.
template <concepts::Shape S>
constexpr ExtentsOf<S> filled_extents(const std::array<Index, to_size(dynamic_axes<S>)>& given) {
  ExtentsOf<S> extents = S::extents;
  const Index* next = given.data();
  for (Index& extent : extents) {
    if (extent == dynamic) extent = *next++;
  }
  return extents;
}

// Returns the number of elements of `width` bytes in a tensor with these extents. Throws if they do
// not suit the `declared` shape, or are too many to address.
LAMINA_ONE_COPY inline Index checked_size(std::span<const Index> declared,
                                          std::span<const Index> extents, std::size_t width) {
  Index room = (std::numeric_limits<Index>::max)() / static_cast<Index>(width);
  Index size = 1;
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    const Index extent = extents[axis];
    if (extent < 0 && axis == 0) fail("a tensor cannot have ", extent, " rows");
    if (extent < 0 || extent > room || (declared[axis] != dynamic && declared[axis] != extent)) {
      fail("a tensor of shape ", declared, " cannot have the extents ", extents);
    }
    if (extent > 0) room /= extent;
    size *= extent;
  }
  return size;
}

// Returns the value that the only dynamic extent of `S` has if there are exactly `size` elements,
// or the leading extent of a static shape. Throws if there is no such value.
template <concepts::Shape S>
Index rows_for(Index size) {
  static_assert(dynamic_axes<S> <= 1, "only one dynamic extent follows from a number of elements");
  constexpr Index row = S::is_dynamic ? static_size<S> : RowOf<S>::size;
  if (S::is_dynamic && size % row != 0) {
    if (HasDynamicRows<S>) fail(size, " elements do not fill the shape ", S::extents);
    fail(size, " elements are not a whole number of rows of shape ", RowOf<S>::extents);
  }
  if (!S::is_dynamic && size != S::size) {
    fail("shape ", S::extents, " needs ", S::size, " elements, not ", size);
  }
  return size / row;
}

}  // namespace lamina::inline LAMINA_ISA::detail
