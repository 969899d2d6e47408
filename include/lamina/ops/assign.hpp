// Defines `fill`, `copy` and `cast`, which set, copy and convert the elements of tensors.
#pragma once

#include <concepts>
#include <type_traits>

#include "lamina/ops/apply.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail::ops {

template <concepts::Element T>
struct Fill {
  T value;

  template <Lanes V>
  LAMINA_HOST_DEVICE void operator()(V& y) const {
    y = V(value);
  }
};

struct Convert {
  template <Lanes To, Lanes From>
  LAMINA_HOST_DEVICE void operator()(To& y, From x) const {
    if constexpr (std::same_as<To, bool>) {
      y = x != From{};
    } else if constexpr (std::integral<To> && FixedPoint<From>) {
      (*this)(y, static_cast<double>(x));
    } else if constexpr (std::integral<To> && std::floating_point<From>) {
      y = saturated<To>(x);
    } else {
      y = static_cast<To>(x);
    }
  }
};

}  // namespace detail::ops

/// Sets every element of `x` to `value`. Throws if the elements are integers or `Fixed` numbers,
/// and `value` is out of their range.
template <concepts::Tensor X, detail::ops::Number N>
void fill(X&& x, N value) {
  using T = detail::ops::ElementOf<X>;
  if constexpr (detail::ops::check_writable<X>()) {
    const detail::ops::Fill<T> function{detail::ops::as_element<T>("fill", value)};
    detail::for_each(detail::Queue<detail::ops::DeviceOf<X>>::current(),
                     detail::ops::count_elements(x), function, x.data());
  }
}

/// Copies the elements of `from` into `to`. The two may overlap. Throws if the shapes differ.
template <concepts::Tensor From, concepts::Tensor To>
void copy(const From& from, To&& to) {
  if constexpr (!detail::ops::check_writable<To>()) {
    return;
  } else if constexpr (detail::ops::check_alike<From, std::remove_cvref_t<To>>()) {
    using Memory = detail::Memory<typename From::Device>;
    const Index count = detail::ops::count_elements("copy", from, to);
    const std::size_t bytes = sizeof(typename From::Element) * detail::to_size(count);
    if (detail::ops::partly_overlap(from.data(), to.data(), count)) {
      Memory::copy(to.data(), detail::ops::Like<From>(from).data(), bytes);
    } else if (from.data() != to.data()) {
      Memory::copy(to.data(), from.data(), bytes);
    }
  }
}

/// Returns a copy of `x` with elements of type `T`. A conversion between integer types wraps
/// around. A real number is truncated towards zero to become an integer: a value that is out of
/// range becomes the nearest limit, and NaN becomes 0. A conversion to `Fixed` rounds and
/// saturates, and `bool` is true for anything but zero.
template <concepts::Element T, concepts::Tensor X>
detail::ops::Like<X, typename X::Shape, T> cast(const X& x) {
  using Result = detail::ops::Like<X, typename X::Shape, T>;
  auto y = detail::ops::allocate_like<Result>(x);
  detail::for_each(detail::ops::queue_for<typename X::Device, T>(), y.size(),
                   detail::ops::Convert{}, y.data(), x.data());
  return y;
}

}  // namespace lamina::inline LAMINA_ISA
