// The tensors that the tests of operations share.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <numeric>
#include <type_traits>

#include "lamina/ops/ops.hpp"
#include "support/catch.hpp"
#include "support/device.hpp"
#include "support/elements.hpp"
#include "support/threads.hpp"

namespace support::operands {
using namespace lamina;

template <class T = float>
using Vector = Batch<Shape<>, Tested, T>;
using Integers = Vector<std::int64_t>;

// Values in braces, as a tensor on the tested device.
template <concepts::Shape S, class T = float>
Tensor<S, Tested, T> tensor_of(const Tensor<S, Cpu, std::type_identity_t<T>>& values) {
  return values.template to<Tested>();
}
template <class T = float>
Vector<T> vector_of(std::initializer_list<std::type_identity_t<T>> values) {
  return tensor_of<Shape<dynamic>, T>(values);
}

// A copy whose elements can be indexed.
template <concepts::Tensor X>
auto on_host(const X& x) {
  return x.template to<Cpu>();
}

// Two of the widest packets and a tail, so that a position is in a lane or in the tail.
inline constexpr Index lanes_and_tail = 35;

// Enough elements for an operation to use several threads.
inline constexpr Index many = 100'003;

template <class T>
inline constexpr T not_a_number = std::numeric_limits<T>::quiet_NaN();
template <class T>
inline constexpr T infinity = std::numeric_limits<T>::infinity();

// 0, 1, 2 and so on.
template <concepts::StaticShape S, class T = float>
Tensor<S, Tested, T> counting() {
  Tensor<S, Cpu, T> x;
  std::iota(x.begin(), x.end(), T{0});
  return x.template to<Tested>();
}

template <class T = float>
Vector<T> uniform(Index size, double low, double high, int seed = 1) {
  Vector<T> x(size);
  fill_uniform(x, Seed{seed}, low, high);
  return x;
}

}  // namespace support::operands
