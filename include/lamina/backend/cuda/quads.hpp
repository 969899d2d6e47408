// Provides loads and stores of four adjacent elements of a row whose length and alignment are known
// only at run time, and copies to shared memory that run while the thread goes on.
#pragma once

#include "lamina/backend/cuda/indexing.hpp"

#if defined(__CUDACC__)
#include <cuda_pipeline_primitives.h>
#endif

namespace lamina::inline LAMINA_ISA::detail::cuda {

template <concepts::Scalar T>
using Quad = Pack<T, 4>;

// Loads four elements, with zeros in place of those past the `count` that are left in the row.
// `aligned` promises that the address suits a `Pack`, and that `count` is a multiple of four.
template <concepts::Scalar T>
LAMINA_DEVICE Quad<T> load_quad(const T* from, int count, bool aligned) {
  Quad<T> quad{};
  if (aligned) {
    if (count > 0) quad = Quad<T>::load(from);
    return quad;
  }
  LAMINA_DEVICE_UNROLL
  for (int i = 0; i < 4; ++i) {
    if (i < count) quad[i] = from[i];
  }
  return quad;
}

template <concepts::Scalar T>
LAMINA_DEVICE void store_quad(const Quad<T>& quad, T* to, int count, bool aligned) {
  if (aligned) {
    if (count > 0) quad.store(to);
    return;
  }
  LAMINA_DEVICE_UNROLL
  for (int i = 0; i < 4; ++i) {
    if (i < count) to[i] = quad[i];
  }
}

// Starts to copy what `load_quad` would return to shared memory.
template <concepts::Scalar T>
LAMINA_DEVICE void start_copy(T* to, const T* from, int count, bool aligned) {
#if defined(__CUDACC__)
  if (sizeof(Quad<T>) == widest_access && aligned && count > 0) {
    __pipeline_memcpy_async(to, from, widest_access);
    return;
  }
#endif
  load_quad(from, count, aligned).store(to);
}

// Waits for this thread's copies. Other threads see them only after a barrier.
LAMINA_DEVICE inline void finish_copies() {
#if defined(__CUDACC__)
  __pipeline_commit();
  __pipeline_wait_prior(0);
#endif
}

// Returns sum + a . b.
template <concepts::Scalar T>
LAMINA_DEVICE T add_dot(T sum, const Quad<T>& a, const Quad<T>& b) {
  LAMINA_DEVICE_UNROLL
  for (int i = 0; i < 4; ++i) sum += a.at[i] * b.at[i];
  return sum;
}

// Computes sums += factor * quad.
template <concepts::Scalar T>
LAMINA_DEVICE void add_scaled(Quad<T>& sums, T factor, const Quad<T>& quad) {
  LAMINA_DEVICE_UNROLL
  for (int i = 0; i < 4; ++i) sums.at[i] += factor * quad.at[i];
}

template <concepts::Scalar T>
LAMINA_DEVICE Quad<T> scaled(Quad<T> quad, T factor) {
  LAMINA_DEVICE_UNROLL
  for (T& element : quad.at) element *= factor;
  return quad;
}

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
