// Applies the epilogue of a GEMM or a convolution, which is the work that is fused into the store
// of its sums: adding a bias, adding the old contents of C, and applying an activation.
#pragma once

#include <concepts>

#include "lamina/backend/cpu/simd/packet.hpp"
#include "lamina/backend/operations.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// Returns the epilogue for the part of C that starts at this column.
template <concepts::Scalar T>
LAMINA_INLINE Epilogue<T> epilogue_from_column(const Epilogue<T>& epilogue, Index column) {
  return {epilogue.bias != nullptr ? epilogue.bias + column : nullptr, epilogue.activation,
          epilogue.accumulate};
}

// Stores activation(sum) to c, or activation(sum + c) if `accumulate` is set.
template <concepts::Scalar T, std::convertible_to<Activation> Kind>
LAMINA_INLINE void store_with_epilogue(Packet<T> sum, Kind activation, bool accumulate, T* c,
                                       auto lanes) {
  if (accumulate) sum += Packet<T>::load(c, lanes);
  activate(activation, sum).store(c, lanes);
}

// Applies the epilogue to a matrix of sums, and stores the result in c. The rows of `sums` must be
// readable in whole SIMD vectors.
template <concepts::Scalar T>
LAMINA_ONE_COPY void apply_epilogue(const T* sums, Index sums_stride, const Matrix<T>& c,
                                    const Epilogue<T>& epilogue) {
  // The compiler must assume that a SIMD store can alias anything, so the values that the loops
  // read are copied first.
  T* const first = c.data;
  const Index rows = c.rows;
  const Index stride = c.row_stride;
  const Activation activation = epilogue.activation;
  const bool accumulate = epilogue.accumulate;
  for_each_packet<T>(c.columns, [&](Index column, auto lanes) {
    const Packet<T> bias = load_or(0, epilogue.bias, column, lanes);
    for (Index row = 0; row < rows; ++row) {
      store_with_epilogue(Packet<T>::load(sums + row * sums_stride + column) + bias, activation,
                          accumulate, first + row * stride + column, lanes);
    }
  });
}

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
