// Implements the GPU's elementwise loops. They run the same functors as the CPU's, with one thread
// for each element.
#pragma once

#include <cstddef>
#include <type_traits>
#include <utility>

#include "lamina/backend/cuda/launch.hpp"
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
  explicit IndexedArrays(T*... arrays) : Array<I, T>{arrays}... {}

  // Calls the functor with the element at `offset` of each array, and returns its result.
  template <class Functor>
  LAMINA_DEVICE auto call(const Functor& functor, Index offset) const {
    return functor(*Operand<T>{Array<I, T>::data + offset}...);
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
struct EachElement {
  Functor functor;
  Operands arrays;

  LAMINA_DEVICE void operator()(Index i) const { arrays.call(functor, i); }
};

}  // namespace cuda

template <>
struct Elementwise<Cuda> {
  template <class Functor, concepts::ViewElement... T>
  static void apply(Queue<Cuda> /*queue*/, Index count, const Functor& functor, T*... arrays) {
    using Operands = cuda::Arrays<T...>;
    cuda::for_each_index(count, cuda::EachElement<Functor, Operands>{functor, Operands{arrays...}});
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
