// Implements the GPU's elementwise loops. They run the same functors as the CPU's, and each thread
// takes as many adjacent elements as one instruction can load.
#pragma once

#include <algorithm>
#include <cstddef>
#include <type_traits>
#include <utility>

#include "lamina/backend/cuda/indexing.hpp"
#include "lamina/backend/reduction.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cuda {

// Holds a copy of an array element in a register. Unless the array is const, the destructor stores
// the copy back, which for a temporary happens at the end of the expression.
template <concepts::ViewElement T>
struct Operand {
  LAMINA_DEVICE explicit Operand(T* element) : address(element), value(*element) {}
  LAMINA_DEVICE ~Operand() {
    if constexpr (!std::is_const_v<T>) *address = value;
  }
  Operand(const Operand&) = delete;
  Operand& operator=(const Operand&) = delete;

  LAMINA_DEVICE std::remove_const_t<T>& operator*() { return value; }

  T* address;
  std::remove_const_t<T> value;
};

// Does what `Operand` does, for N adjacent elements at an address that is aligned for a `Pack`. The
// compiler removes the load if the functor only assigns.
template <concepts::ViewElement T, int N>
struct PackOperand {
  using Values = Pack<std::remove_const_t<T>, N>;

  LAMINA_DEVICE explicit PackOperand(T* first) : address(first), values(Values::load(first)) {}
  LAMINA_DEVICE ~PackOperand() {
    if constexpr (!std::is_const_v<T>) values.store(address);
  }
  PackOperand(const PackOperand&) = delete;
  PackOperand& operator=(const PackOperand&) = delete;

  T* address;
  Values values;
};

template <int N, class Functor, concepts::ViewElement... T>
LAMINA_DEVICE void call_on_each(const Functor& functor, PackOperand<T, N>&&... operands) {
  LAMINA_DEVICE_UNROLL
  for (int i = 0; i < N; ++i) functor(operands.values.at[i]...);
}

template <std::size_t I, concepts::ViewElement T>
struct Array {
  T* data;
};

// A tuple of array pointers. A kernel's arguments must be trivially copyable, and std::tuple is
// not.
template <class Indices, concepts::ViewElement... T>
struct IndexedArrays;
template <std::size_t... I, concepts::ViewElement... T>
struct IndexedArrays<std::index_sequence<I...>, T...> : Array<I, T>... {
  // `call_on_pack` takes this many elements of each array.
  static constexpr int width = widest_access / (std::max)({sizeof(float), sizeof(T)...});

  explicit IndexedArrays(T*... arrays) : Array<I, T>{arrays}... {}

  // Calls the functor with the element at `offset` of each array, and returns its result.
  template <class Functor>
  LAMINA_DEVICE auto call(const Functor& functor, Index offset) const {
    return functor(*Operand<T>{Array<I, T>::data + offset}...);
  }

  // Calls the functor for `width` elements from `offset` on, or for those that are `left` if there
  // are fewer. `aligned` says that every array's address at `offset` suits a pack of that width.
  template <class Functor>
  LAMINA_DEVICE void call_on_pack(const Functor& functor, Index offset, Index left,
                                  bool aligned) const {
    if (aligned && left >= width) {
      call_on_each<width>(functor, PackOperand<T, width>{Array<I, T>::data + offset}...);
    } else {
      LAMINA_DEVICE_LOOP
      for (int i = 0; i < width && i < left; ++i) call(functor, offset + i);
    }
  }

  // Returns the reducer's state for the element at `offset` of each array.
  template <class R>
  LAMINA_DEVICE auto take(const R& reducer, Index position, Index offset) const {
    return reducer.take(position, Array<I, T>::data[offset]...);
  }
};
template <concepts::ViewElement... T>
using Arrays = IndexedArrays<std::index_sequence_for<T...>, T...>;

template <class Functor, class Operands>
struct EachPack {
  Functor functor;
  Operands arrays;
  Index count;
  bool aligned;

  LAMINA_DEVICE void operator()(Index i) const {
    const Index first = i * Operands::width;
    arrays.call_on_pack(functor, first, count - first, aligned);
  }
};

}  // namespace cuda

template <>
struct Elementwise<Cuda> {
  template <class Functor, concepts::ViewElement... T>
  static void apply(Queue<Cuda> /*queue*/, Index count, const Functor& functor, T*... arrays) {
    using Operands = cuda::Arrays<T...>;
    cuda::for_each_index(divide_up(count, Operands::width),
                         cuda::EachPack<Functor, Operands>{functor, Operands{arrays...}, count,
                                                           cuda::are_aligned(arrays...)});
  }
};

template <>
struct Positionwise<Cuda> {
  template <std::invocable<Index> Functor>
  static void apply(Queue<Cuda> /*queue*/, Index count, const Functor& functor) {
    cuda::for_each_index(count, functor);
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
