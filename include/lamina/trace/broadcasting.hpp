// Defines the compile-time rules by which the operands of an elementwise function combine.
//
// Operands of equal rank stretch extents of 1. An operand of lower rank is allowed only if the
// others already have the result's shape, and it has no batch axis. NumPy's rule would also turn
// (batch, 1) - (batch) into a (batch, batch) matrix, which is nearly always a mistake.
//
// The compiler cannot tell the batch from another dynamic extent, or compare two of those. So the
// terms check the rest when the model is constructed, or add a guard for each batch.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>

#include "lamina/trace/graph/elementwise.hpp"
#include "lamina/trace/value.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

struct Broadcast {
  AxisList<Index> shape{};
  bool fits = true;
};

// Broadcasts some shapes. A dynamic extent may equal a static one at run time, unless it is the
// batch axis of a traced value, so `is_traced` says which the operands are.
constexpr Broadcast broadcast_shapes(bool is_traced, std::initializer_list<Signature> operands) {
  Broadcast result;
  for (const Signature& operand : operands) {
    while (result.shape.rank < operand.rank()) result.shape.push_back(1);
  }
  for (const Signature& operand : operands) {
    for (int axis = 0; axis < operand.rank() && operand.rank() == result.shape.rank; ++axis) {
      Index& extent = result.shape[axis];
      const Index own = operand.shape[axis];
      if (own == 1 || own == extent) continue;
      const bool may_be_equal = (std::min)(own, extent) == dynamic && !(is_traced && axis == 0);
      result.fits = result.fits && (extent == 1 || may_be_equal);
      extent = extent == 1 ? own : (std::max)(own, extent);
    }
  }
  for (const Signature& operand : operands) {
    for (int axis = 1; axis <= operand.rank() && operand.rank() < result.shape.rank; ++axis) {
      const Index own = operand.extent(-axis);
      const Index extent = result.shape[result.shape.rank - axis];
      result.fits = result.fits && (own == 1 || own == extent || extent == dynamic);
    }
  }
  return result;
}

// Returns the element type of a result. A number never changes it, unless all operands are numbers.
constexpr ElementType promoted(std::initializer_list<Signature> operands) {
  bool any_array = false;
  for (const Signature& operand : operands) any_array = any_array || !operand.is_number;
  ElementType type = ElementType::boolean;
  for (const Signature& operand : operands) {
    if (operand.is_number != any_array) type = (std::max)(type, operand.type);
  }
  return type;
}

template <Operand... X>
inline constexpr ElementType common_type = promoted({signature_of<X>...});

// Converts an operand to its function's `common_type`. Only a number can have a wider type than
// that, and this throws if the type cannot hold it.
LAMINA_ONE_COPY inline Term as_common(Term x, ElementType type) {
  if (x.type() <= type) return cast(x, type);
  const std::int64_t number = x.data().with.number;
  const char* const problem = ", which the element type cannot hold";
  if (x.type() == ElementType::real) fail(x.graph->function, " got ", number_in(x), problem);
  const bool fits = type == ElementType::u8 ? number == static_cast<std::uint8_t>(number)
                                            : number == static_cast<std::int32_t>(number);
  if (!fits) fail(x.graph->function, " got ", number, problem);
  return full_of_integer(*x.graph, x.extents(), type, number);
}

// Returns whether the result's type can hold every number among the operands.
constexpr bool numbers_fit(std::initializer_list<Signature> operands) {
  const ElementType type = promoted(operands);
  bool fit = true;
  for (const Signature& operand : operands) {
    const ElementType least = operand.is_integer() ? ElementType::u8 : operand.type;
    fit = fit && (!operand.is_number || least <= type);
  }
  return fit;
}

// Returns the shape and the element type of an elementwise function's result.
constexpr Signature combined(std::initializer_list<Signature> operands) {
  return {broadcast_shapes(false, operands).shape, promoted(operands)};
}

template <Operand... X>
constexpr auto shapes_broadcast() {
  constexpr bool fits = broadcast_shapes(AnyTraced<X...>, {signature_of<X>...}).fits;
  return LAMINA_NEEDS(fits, "the shapes do not broadcast; to line up their axes, use unsqueeze");
}

template <Operand... X>
constexpr auto numbers_keep_type() {
  constexpr bool fit = numbers_fit({signature_of<X>...});
  return LAMINA_NEEDS(fit,
                      "a number never changes the element type; convert the integers or booleans "
                      "with cast<float>");
}

}  // namespace lamina::inline LAMINA_ISA::detail::trace
