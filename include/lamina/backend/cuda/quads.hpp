// Provides loads and stores of four adjacent elements of a row whose length and alignment are known
// only at run time, and copies to shared memory that run while the thread goes on.
#pragma once

#include "lamina/backend/cuda/indexing.hpp"
#include "lamina/core/element.hpp"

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

// Starts to copy N elements to shared memory, or to write zeros there if they do not exist. Both
// addresses must suit a `Pack`. Before compute capability 8.0, the thread waits for the elements.
template <int N, concepts::Scalar T>
LAMINA_DEVICE void start_copy(T* to, const T* from, bool exists) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  constexpr int bytes = N * sizeof(T);
  const auto place = static_cast<unsigned>(__cvta_generic_to_shared(to));
  if constexpr (bytes > widest_access) {
    start_copy<N / 2>(to, from, exists);
    start_copy<N / 2>(to + N / 2, from + N / 2, exists);
  } else if constexpr (bytes == widest_access) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(place), "l"(from),
                 "r"(exists ? bytes : 0));
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(place), "l"(from),
                 "n"(bytes), "r"(exists ? bytes : 0));
  }
#else
  (exists ? Pack<T, N>::load(from) : Pack<T, N>{}).store(to);
#endif
}

// Starts to copy four elements one by one, with zeros in place of those past `count`.
template <concepts::Scalar T>
LAMINA_DEVICE void start_unaligned_copy(T* to, const T* from, int count) {
  LAMINA_DEVICE_UNROLL
  for (int i = 0; i < 4; ++i) start_copy<1>(to + i, from + i, i < count);
}

// Waits for this thread's copies. Other threads see them only after a barrier.
LAMINA_DEVICE inline void finish_copies() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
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
