// Runs the same functors as the CPU does, with one element in each thread.
#pragma once

#include <cstddef>
#include <type_traits>
#include <utility>

#include "lamina/backend/cuda/launch.hpp"
#include "lamina/backend/reduction.hpp"

namespace lamina::inline LAMINA_ISA::detail {
namespace cuda {

// An element in a register, which goes back at the end of the expression if its array is not const.
template <concepts::ViewElement T>
struct Operand {
  LAMINA_DEVICE explicit Operand(T* element) : home(element), value(*element) {}
  LAMINA_DEVICE ~Operand() {
    if constexpr (!std::is_const_v<T>) *home = value;
  }
  Operand(const Operand&) = delete;
  Operand& operator=(const Operand&) = delete;

  LAMINA_DEVICE std::remove_const_t<T>& operator*() { return value; }

  T* home;
  std::remove_const_t<T> value;
};

template <std::size_t I, concepts::ViewElement T>
struct Array {
  T* data;
};

// Several arrays as plain data, which a kernel's argument has to be and a std::tuple is not.
template <class Numbers, concepts::ViewElement... T>
struct NumberedArrays;
template <std::size_t... I, concepts::ViewElement... T>
struct NumberedArrays<std::index_sequence<I...>, T...> : Array<I, T>... {
  explicit NumberedArrays(T*... arrays) : Array<I, T>{arrays}... {}

  // functor(element `at` of each array)
  template <class Functor>
  LAMINA_DEVICE auto call(const Functor& functor, Index at) const {
    return functor(*Operand<T>{Array<I, T>::data + at}...);
  }

  template <class R>
  LAMINA_DEVICE auto take(const R& reducer, Index position, Index at) const {
    return reducer.take(position, Array<I, T>::data[at]...);
  }
};
template <concepts::ViewElement... T>
using Arrays = NumberedArrays<std::index_sequence_for<T...>, T...>;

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
