// What happens to the sums of a product or a convolution on their way to memory.
#pragma once

#include <concepts>

#include "lamina/backend/cpu/simd/packet.hpp"
#include "lamina/backend/operations.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

template <concepts::Scalar T>
LAMINA_INLINE Epilogue<T> from_column(const Epilogue<T>& epilogue, Index column) {
  return {epilogue.bias != nullptr ? epilogue.bias + column : nullptr, epilogue.activation,
          epilogue.accumulate};
}

// c = activation(sum + c if accumulating)
template <concepts::Scalar T, std::convertible_to<Activation> Kind>
LAMINA_INLINE void finish_packet(Packet<T> sum, Kind activation, bool accumulate, T* c,
                                 auto lanes) {
  if (accumulate) sum += Packet<T>::load(c, lanes);
  activate(activation, sum).store(c, lanes);
}

// c = epilogue(sums), where the rows of `sums` can be read in whole packets.
template <concepts::Scalar T>
LAMINA_ONE_COPY void finish_sums(const T* sums, Index sums_stride, const Matrix<T>& c,
                                 const Epilogue<T>& epilogue) {
  // A packet store may alias anything, so whatever the loops read is copied first.
  T* const first = c.data;
  const Index rows = c.rows;
  const Index stride = c.row_stride;
  const Activation activation = epilogue.activation;
  const bool accumulate = epilogue.accumulate;
  for_each_packet<T>(c.columns, [&](Index column, auto lanes) {
    const Packet<T> bias = load_or(0, epilogue.bias, column, lanes);
    for (Index row = 0; row < rows; ++row) {
      finish_packet(Packet<T>::load(sums + row * sums_stride + column) + bias, activation,
                    accumulate, first + row * stride + column, lanes);
    }
  });
}

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
