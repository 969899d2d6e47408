// Defines the shapes of traced code as run-time data.
#pragma once

#include <array>
#include <initializer_list>
#include <string>

#include "lamina/backend/strided.hpp"
#include "lamina/core/sym_int.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

// An AxisList has one item for each axis of a tensor. It is a plain value that never allocates, and
// it works in constant expressions.
template <class T>
struct AxisList {
  int rank = 0;
  std::array<T, max_axes> items{};

  constexpr AxisList() = default;
  constexpr AxisList(std::initializer_list<T> list) {
    for (const T& item : list) push_back(item);
  }

  constexpr T& operator[](int axis) { return items[to_size(axis)]; }
  constexpr const T& operator[](int axis) const { return items[to_size(axis)]; }
  constexpr const T* begin() const { return items.data(); }
  constexpr const T* end() const { return items.data() + rank; }

  LAMINA_NOINLINE constexpr void insert(int axis, T item) {
    if (rank == max_axes) fail("a value can have ", max_axes, " axes at most");
    for (int i = rank++; i > axis; --i) (*this)[i] = (*this)[i - 1];
    (*this)[axis] = item;
  }
  constexpr void push_back(T item) { insert(rank, item); }
  LAMINA_NOINLINE constexpr void erase(int axis) {
    for (int i = axis; i + 1 < rank; ++i) (*this)[i] = (*this)[i + 1];
    (*this)[--rank] = T{};
  }

  LAMINA_NOINLINE constexpr bool operator==(const AxisList& other) const {
    for (int axis = 0; axis < rank; ++axis) {
      if (!((*this)[axis] == other[axis])) return false;
    }
    return rank == other.rank;
  }
};

using Extents = AxisList<SymInt>;
// An Order lists each axis of a tensor once. As a layout in memory, it starts with the outermost.
using Order = AxisList<int>;
// An AxisSet has a bit for each axis.
using AxisSet = unsigned;

constexpr AxisSet only_axis(int axis) { return 1U << static_cast<unsigned>(axis); }
constexpr AxisSet all_axes(int rank) { return only_axis(rank) - 1; }
constexpr bool contains(AxisSet axes, int axis) { return (axes & only_axis(axis)) != 0; }

constexpr Order plain_order(int rank) {
  Order order;
  for (int axis = 0; axis < rank; ++axis) order.push_back(axis);
  return order;
}

constexpr Order inverse(const Order& order) {
  Order result = order;
  for (int place = 0; place < order.rank; ++place) result[order[place]] = place;
  return result;
}

// Returns the list whose item i is item `order[i]` of `list`.
template <class T>
LAMINA_NOINLINE constexpr AxisList<T> permuted(const AxisList<T>& list, const Order& order) {
  AxisList<T> result;
  for (const int axis : order) result.push_back(list[axis]);
  return result;
}

// Returns the product of the extents of the axes from `begin` up to, but not including, `end`.
LAMINA_ONE_COPY inline SymInt product(const Extents& extents, int begin = 0, int end = max_axes) {
  SymInt size = 1;
  for (int axis = begin; axis < end && axis < extents.rank; ++axis) size = size * extents[axis];
  return size;
}

// Returns the axes whose extents depend on the batch size.
inline AxisSet batch_axes(const Extents& extents) {
  AxisSet axes = 0;
  for (int axis = 0; axis < extents.rank; ++axis) {
    if (extents[axis].has_batch()) axes |= only_axis(axis);
  }
  return axes;
}

// Returns whether two shapes can be equal, and refuses the batches for which they are not.
LAMINA_ONE_COPY inline bool require_equal(const Extents& a, const Extents& b,
                                          const char* function) {
  for (int axis = 0; axis < a.rank && a.rank == b.rank; ++axis) {
    if (!detail::require_equal(a[axis], b[axis], function)) return false;
  }
  return a.rank == b.rank;
}
using detail::require_equal;

// Returns text such as "2 batch", for an error message.
LAMINA_ONE_COPY inline std::string size_text(const SymInt& size) {
  if (size.has_symbols()) return size.rest->table->describe(size);
  std::string words;
  const Index factor = size.degree() == 2 ? size.quadratic : size.linear;
  if (factor > 1) append(words, text(factor, ' '));
  if (factor != 0) append(words, size.degree() == 2 ? "batch^2" : "batch");
  if (factor != 0 && size.constant != 0) append(words, " + ");
  if (factor == 0 || size.constant != 0) append(words, size.constant);
  return words;
}

// Returns text such as "[2 batch, 8]".
LAMINA_ONE_COPY inline std::string shape_text(const Extents& extents) {
  std::string words;
  for (const SymInt& extent : extents) {
    if (!words.empty()) append(words, ", ");
    append(words, size_text(extent));
  }
  return text('[', words, ']');
}

}  // namespace lamina::inline LAMINA_ISA::detail::trace
