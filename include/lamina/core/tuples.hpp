// Defines helpers that treat one tensor and a `std::tuple` of tensors alike. Models with several
// inputs or outputs pass tuples, and all other models pass a single tensor.
#pragma once

#include <array>
#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>

#include "lamina/core/tensor.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

template <class T>
inline constexpr bool is_tensor_tuple = false;
template <concepts::Tensor... X>
inline constexpr bool is_tensor_tuple<std::tuple<X...>> = true;

}  // namespace detail

namespace concepts {

/// `Tensors` accepts a tensor, or a tuple of tensors for a model with several inputs or outputs.
template <class X>
concept Tensors = Tensor<X> || detail::is_tensor_tuple<std::remove_cvref_t<X>>;

}  // namespace concepts

namespace detail {

// Calls `function` with `x` if that is a tensor, or with each element as an argument if it is a
// tuple.
template <concepts::Tensors X, class Function>
constexpr decltype(auto) unpack(X& x, const Function& function) {
  if constexpr (concepts::Tensor<X>) {
    return function(x);
  } else {
    return std::apply(function, x);
  }
}

// Returns a single tensor as it is, and several tensors as a tuple. This is the reverse of
// `unpack`.
template <concepts::Tensor X, concepts::Tensor... More>
auto pack(X first, More... more) {
  if constexpr (sizeof...(More) == 0) {
    return first;
  } else {
    return std::tuple<X, More...>{std::move(first), std::move(more)...};
  }
}

// This overload is for the targets of a data set that has none.
constexpr std::tuple<> pack() { return {}; }

// Calls function(a, b) on two tensors, or on each pair of corresponding elements of two tuples.
template <concepts::Tensors A, concepts::Tensors B>
void for_each_pair(A&& a, B&& b, const auto& function) {
  unpack(a, [&](auto&... first) {
    unpack(b, [&](auto&... second) { (function(first, second), ...); });
  });
}

// `FirstDeviceOf<X>` is the device of a tensor, or of the first tensor of a tuple.
template <concepts::Tensor X>
typename X::Device device_of(const X&);
template <concepts::Tensor X, concepts::Tensor... More>
typename std::remove_cvref_t<X>::Device device_of(const std::tuple<X, More...>&);
template <concepts::Tensors X>
using FirstDeviceOf = decltype(device_of(std::declval<X>()));

// `all_on` is true if the tensor `X`, or every tensor of the tuple `X`, is on the device `D`.
template <class X, class D>
inline constexpr bool all_on = std::is_same_v<typename X::Device, D>;
template <class... X, class D>
inline constexpr bool all_on<std::tuple<X...>, D> =
    (std::size_t{all_on<std::remove_cvref_t<X>, D>} + ... + 0) == sizeof...(X);

// `is_usable_on` is true if a model on the device `D` accepts `X`. The tensors must all be on `D`,
// or all on the host, from where the model uploads them.
template <class X, class D>
inline constexpr bool is_usable_on = all_on<X, std::conditional_t<all_on<X, Cpu>, Cpu, D>>;

// Returns the length of the leading axis. Throws if the tensors of a tuple have different lengths.
template <concepts::Tensors X>
Index count_samples(const X& x) {
  return unpack(x, [](const auto& first, const auto&... rest) {
    const Index count = first.extent(0);
    if (((rest.extent(0) != count) || ...)) {
      fail("the inputs hold different numbers of samples: ", std::array{count, rest.extent(0)...});
    }
    return count;
  });
}

// Returns a view of a range of the samples of a tensor, or a tuple of such views for a tuple.
template <concepts::Tensors X>
auto slice_samples(X& x, Range samples) {
  return unpack(
      x, [&](auto&... tensors) { return pack(tensors.slice(samples.begin, samples.end)...); });
}

}  // namespace detail
}  // namespace lamina::inline LAMINA_ISA
