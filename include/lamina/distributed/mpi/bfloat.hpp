// Converts numbers to and from bfloat16, in which `MpiAverage` sends gradients if `compress` is
// set.
//
// The ranks send sums over their samples that have not yet been divided by the batch size. Such
// sums need the range of a float, which bfloat16 has and IEEE half precision lacks.
#pragma once

#include <bit>
#include <cstdint>

#include "lamina/distributed/mpi/session.hpp"

namespace lamina::inline LAMINA_ISA::detail::mpi {

// Rounds to the nearest bfloat16, with ties to even. A NaN stays a NaN.
inline std::uint16_t to_bfloat(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t rounded = bits + 0x7FFFU + (bits >> 16U & 1U);
  return static_cast<std::uint16_t>(((bits & 0x7FFFFFFFU) > 0x7F800000U ? 0x7FC00000U : rounded) >>
                                    16U);
}

inline float from_bfloat(std::uint16_t bits) {
  return std::bit_cast<float>(std::uint32_t{bits} << 16U);
}

// NOLINTNEXTLINE(readability-non-const-parameter): MPI's signature
inline void add_bfloats(void* terms, void* sums, int* count, MPI_Datatype* /*type*/) {
  const auto* term = static_cast<const std::uint16_t*>(terms);
  auto* sum = static_cast<std::uint16_t*>(sums);
  for (int i = 0, end = *count; i < end; ++i) {
    sum[i] = to_bfloat(from_bfloat(sum[i]) + from_bfloat(term[i]));
  }
}

// Returns the MPI reduction that adds bfloat16 values. It is created once and never freed.
inline MPI_Op bfloat_sum() {
  static MPI_Op operation = [] {
    MPI_Op made = MPI_OP_NULL;
    MPI_Op_create(add_bfloats, /*commute=*/1, &made);
    return made;
  }();
  return operation;
}

}  // namespace lamina::inline LAMINA_ISA::detail::mpi
