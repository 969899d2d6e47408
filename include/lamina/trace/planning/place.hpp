// A Place says where a term's elements are: in which array, from which offset, and with which
// strides. Views only compute a new Place, so they cost nothing when the plan runs. Offsets and
// strides count elements, and may depend on the batch size and on dynamic extents.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "lamina/trace/graph/term.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

enum class Base : std::uint8_t {
  // The term has not been computed.
  nowhere,
  // `index` is the slot of one of the plan's buffers.
  slot,
  // `index` is an offset in bytes in one of the model's three flat arrays.
  parameters,
  gradients,
  buffers,
  // The array starts at `address`.
  address,
  // There is no array, and each element is its own index.
  positions,
};

struct Place {
  Base base = Base::nowhere;
  std::size_t index = 0;
  const void* address = nullptr;
  DType type = DType::f32;
  SymInt offset{};
  Extents strides{};
};

// Returns the strides of a contiguous array whose axes are in this order in memory.
LAMINA_ONE_COPY inline Extents dense_strides(const Extents& extents, const Order& order) {
  Extents strides = extents;
  SymInt stride = 1;
  for (int place = order.rank; place-- > 0;) {
    strides[order[place]] = stride;
    stride = stride * extents[order[place]];
  }
  return strides;
}

// Returns whether the elements are contiguous, with their axes in this order.
LAMINA_ONE_COPY inline bool is_dense(const Place& place, const Extents& extents,
                                     const Order& order) {
  const Extents dense = dense_strides(extents, order);
  for (int axis = 0; axis < extents.rank; ++axis) {
    if (extents[axis] != 1 && place.strides[axis] != dense[axis]) return false;
  }
  return true;
}

// Returns whether some element is read at several positions.
LAMINA_ONE_COPY inline bool is_broadcast(const Place& place, const Extents& extents) {
  for (int axis = 0; axis < extents.rank; ++axis) {
    if (extents[axis] != 1 && place.strides[axis] == 0) return true;
  }
  return false;
}

// Returns the magnitude of a size for a large batch, by which sizes can be ordered.
inline double magnitude(const SymInt& size) { return std::abs(size.estimate()); }

// Returns the axes from the largest stride to the smallest. An axis of extent 1 stays where it is.
LAMINA_ONE_COPY inline Order order_in_memory(const Place& place, const Extents& extents) {
  Order order = plain_order(extents.rank);
  for (int outer = 0; outer < order.rank; ++outer) {
    for (int inner = outer + 1; inner < order.rank && extents[outer] != 1; ++inner) {
      if (extents[inner] != 1 &&
          magnitude(place.strides[order[inner]]) > magnitude(place.strides[order[outer]])) {
        std::swap(order[outer], order[inner]);
      }
    }
  }
  return order;
}

// Returns the place of the same elements with other extents. It is `nowhere` if no strides can
// describe that, as when a transposed matrix is flattened.
LAMINA_ONE_COPY inline Place reshaped(Place place, const Extents& from, const Extents& to) {
  const Extents old_strides = place.strides;
  place.strides = dense_strides(to, plain_order(to.rank));
  if (product(from) == 0) return place;
  // Only a guard makes the two sizes equal here (`require_equal`), so no axes can be matched.
  if (product(from) != product(to)) {
    return is_dense({.strides = old_strides}, from, plain_order(from.rank)) ? place : Place{};
  }
  int next = to.rank - 1;
  for (int axis = from.rank - 1; axis >= 0;) {
    if (from[axis] == 1) {
      --axis;
      continue;
    }
    // The old axes form runs that are evenly spaced in memory, and no new axis may span two runs.
    const SymInt stride = old_strides[axis];
    SymInt run = 1;
    while (axis >= 0 && (from[axis] == 1 || old_strides[axis] == stride * run)) {
      run = run * from[axis--];
    }
    for (SymInt covered = 1; covered != run; covered = covered * to[next--]) {
      if (next < 0 || magnitude(covered) > magnitude(run)) return {};
      place.strides[next] = stride * covered;
    }
  }
  return place;
}

// Returns the place of the positions that a slice reads, or that an insert writes.
LAMINA_ONE_COPY inline Place window_of(Place place, const Attributes& with) {
  place.offset = place.offset + with.start * place.strides[with.axis];
  place.strides[with.axis] = place.strides[with.axis] * with.step;
  return place;
}

// Returns the place of a view, given that of its operand. It is `nowhere` if `reshaped` is.
LAMINA_ONE_COPY inline Place place_of_view(const TermData& view, Place place, const Extents& from) {
  if (view.primitive == Primitive::reshape) return reshaped(place, from, view.extents);
  if (view.primitive == Primitive::slice) return window_of(place, view.with);
  if (view.primitive == Primitive::permute)
    place.strides = permuted(place.strides, view.with.order);
  if (view.primitive == Primitive::expand) {
    for (int axis = 0; axis < from.rank; ++axis) {
      if (from[axis] == 1) place.strides[axis] = 0;
    }
  }
  return place;
}

// Returns whether a GEMM can take the matrices of the last two axes with the axis `along`, which is
// one of those two, as the contiguous one.
LAMINA_ONE_COPY inline bool is_matrix(const Place& place, const Extents& extents, int along) {
  const int across = 2 * extents.rank - 3 - along;
  const SymInt gap = place.strides[across] - extents[along];
  return (extents[along] == 1 || place.strides[along] == 1) &&
         (extents[across] == 1 ||
          (gap.has_symbols() ? gap.estimate() >= 0 : gap.at(1) >= 0 && gap.linear >= 0));
}

}  // namespace lamina::inline LAMINA_ISA::detail::trace
